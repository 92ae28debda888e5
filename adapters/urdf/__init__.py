"""URDF files. MuJoCo parses the tree, and these modules supply what the specification says and MuJoCo does not."""

"""Height fields and static triangle meshes, at a cost that follows the triangles touched."""

"""MuJoCo in and out. Its compiler reads an MJCF, and `convert` builds a model from the arrays."""

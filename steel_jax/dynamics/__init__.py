"""Motion without constraints: kinematics, forces, the factored mass matrix and integration."""

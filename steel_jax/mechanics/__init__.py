"""What a controller or a planner asks of a model: inertia, Jacobians, momentum, and inverse dynamics and kinematics."""

"""The constraint families. Each builds padded `Rows`: Jacobians, biases and a law for the solver."""

"""Newton's models, states and solver interface, in and out."""

"""Differentiable collision detection: a fixed list of candidate points, and the choice among them."""

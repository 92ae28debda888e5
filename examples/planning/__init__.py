"""Trajectory optimisation on `linearize`: `python -m examples.planning.go2 FILE`."""

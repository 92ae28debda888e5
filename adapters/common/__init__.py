"""What the adapters share: poses, hulls, start states, capacities and checks."""

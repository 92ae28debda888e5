"""Projected Gauss-Seidel over `Rows`, and its derivatives."""

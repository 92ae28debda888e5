"""Projected Gauss-Seidel (PGS) over `Rows`, and its derivatives."""

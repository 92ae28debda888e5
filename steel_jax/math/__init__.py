"""Vectors, rotations, spatial algebra and indexing. Nothing uses a matrix product, so no GPU drops to TF32."""

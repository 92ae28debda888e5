"""Small differentiable maths. Nothing here uses a matrix product, so nothing drops to TF32 on a GPU."""

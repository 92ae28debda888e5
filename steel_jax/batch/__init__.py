"""Many steps and many worlds: rollouts, batches, linearisation and the gradient check."""

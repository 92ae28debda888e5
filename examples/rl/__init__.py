"""The trainers of `steel_jax.rl` as a command: `python -m examples.rl.train`."""

"""The peak memory of differentiating a long rollout of many humanoids."""

import argparse
import os
import time

import jax
import jax.numpy as jnp

import steel_jax as sj
from benchmarks.workers import peak_bytes
from steel_jax.adapters import example_path, load_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=1000)
    arguments = parser.parse_args()
    os.environ["STEEL_JAX_CACHE"] = os.devnull  # so that compiling counts too
    model = load_model(example_path("nv_humanoid.xml"), ground=True, self_collisions=False)

    def loss(actions: jax.Array) -> jax.Array:
        return sj.rollout(model, model.state(), model.control().replace(ctrl=actions), 1 / 240)[0].joint_q[0]

    actions = jax.random.uniform(jax.random.key(0), (arguments.worlds, arguments.steps, 21), minval=-0.2, maxval=0.2)
    compiled = jax.jit(jax.vmap(jax.grad(loss))).lower(actions).compile()
    sizes = compiled.memory_analysis()
    assert sizes is not None
    arrays = sizes.temp_size_in_bytes + sizes.argument_size_in_bytes + sizes.output_size_in_bytes

    compiling, began = peak_bytes() / 1e9, time.perf_counter()
    finite = float(jnp.isfinite(compiled(actions)).all((1, 2)).mean())
    print(f"{time.perf_counter() - began:.0f} s; arrays {arrays / 1e9:.2f} GB; {finite:.0%} of gradients finite")
    print(f"process peak {peak_bytes() / 1e9:.2f} GB, and {compiling:.2f} GB by the end of compilation")


if __name__ == "__main__":
    main()

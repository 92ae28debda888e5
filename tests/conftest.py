import os

# Tests spend their time compiling, and unrolled loops double that. It changes no result.
os.environ["XLA_FLAGS"] = "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling " + os.environ.get("XLA_FLAGS", "")

import jax
import pytest
import warp

jax.config.update("jax_num_cpu_devices", 2)
warp.config.log_level = warp.LOG_WARNING


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield

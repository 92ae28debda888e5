import gc
import itertools
import os
from pathlib import Path

import jax
import pytest
import warp

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the processes share any GPU
jax.config.update("jax_num_cpu_devices", 2)
# Tracing makes millions of objects, each with a traceback. These two save 8% of the time.
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(200_000, 20, 100)
warp.config.log_level = warp.LOG_WARNING
warp.config.enable_backward = False  # adjoints would be most of the code that Warp compiles
# The bounds on parity were measured against SolverSteel there.
warp.set_device("cpu")


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture(scope="session", autouse=True)
def _shared_compilation_cache(tmp_path_factory):
    """It starts empty, so that every run compiles, and leaves the user's own alone. CI's runs share one."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    folder = Path(os.environ.get("STEEL_JAX_TEST_CACHE", folder))
    os.environ["STEEL_JAX_CACHE"] = str(folder / "steel_jax")
    # Most of XLA's time goes to small programs, which it would not keep. The environment is for child processes.
    settings = {"jax_compilation_cache_dir": str(folder / "jax"), "jax_persistent_cache_min_compile_time_secs": 0}
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


def pytest_collection_finish():
    gc.freeze()  # the libraries' objects need not be searched for garbage again


@pytest.fixture(scope="module", autouse=True)
def _bounded_memory(finished=itertools.count(1)):  # noqa: B008
    """Not after each module, since the next would trace the same things again."""
    yield
    if next(finished) % 6 == 0:
        jax.clear_caches()
        gc.collect()
        gc.freeze()

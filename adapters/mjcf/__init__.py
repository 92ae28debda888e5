"""MuJoCo in and out. Its compiler reads an MJCF, and `convert` builds a model from the arrays."""

import mujoco

# pyproject.toml cannot ask for this: pip's own upgrade from MuJoCo 3 to 4 deletes files that it has just installed.
if tuple(map(int, mujoco.__version__.split(".")[:2])) < (3, 11):
    raise ImportError(
        f"steel_jax needs MuJoCo 3.11 or later, and this is {mujoco.__version__}. Run `pip uninstall mujoco` and then "
        "`pip install mujoco`, since an upgrade in one step breaks it"
    )

"""The `Options` under which a step is MuJoCo's."""

from typing import Any

import mujoco

from steel_jax.adapters.mjcf.effective import Off, is_off
from steel_jax.data.options import Options

Integrator = mujoco.mjtIntegrator
SWEEPS_PER_ITERATION = 4
"""A file that asks for few of Newton's iterations wants speed. With so many sweeps for each, ours are as exact."""
EXPLICIT: dict[str, Any] = {"implicit_forces": "none", "energy_projection": False, "enable_drive_bounds": False}
"""With these, a step's change of velocity is the acceleration at its start."""


def options_from_mujoco(m: Any, **changes: Any) -> Options:
    """The settings that step a model as MuJoCo does, if it was loaded with `softness="mujoco"`.

    They follow the file's integrator. For RK4 and the discrete one they take our own, which keeps the energy too.

    Args:
        m: A `mujoco.MjModel`.
        **changes: Fields of `Options` to change from those.
    """
    implicit = {
        Integrator.mjINT_EULER: "none" if is_off(m, Off.mjDSBL_EULERDAMP) else "joint_damping",
        Integrator.mjINT_IMPLICIT: "damping",
        Integrator.mjINT_IMPLICITFAST: "damping",
    }.get(Integrator(m.opt.integrator))
    own: dict[str, Any] = {} if implicit is None else EXPLICIT | {"implicit_forces": implicit}
    # A soft contact acts only once it is closed.
    own |= {"time_of_impact": False, "swept_contacts": False}
    own["iterations"] = min(SWEEPS_PER_ITERATION * m.opt.iterations, Options.iterations)
    return Options(**own | changes)

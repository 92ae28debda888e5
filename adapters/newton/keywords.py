"""SolverSteel's keywords, sorted by what they mean here."""

import dataclasses
import difflib
import warnings
from typing import Any

import newton

from steel_jax.data.options import Options

SHORTCUTS: dict[str, Any] = {
    "articulated_contact_response": "immediate",
    "solve_mode": "serial",
    "update_mass_matrix_interval": 1,
}
"""Steel's ways to save time. Our usual solve runs in their place, and converges to the same answer."""

_CHOICES = {
    "articulated_contact_response": ("immediate", "propagation", "propagation_colored"),
    "solve_mode": ("serial", "colored", "matrix_free", "split"),
    "propagation_color_order": ("contact", "longest_first"),
}

LAUNCH_ONLY: dict[str, Any] = {
    "articulation_constraint_max": None,
    "contact_torsion_device": False,
    "deterministic": None,
    "double_buffer": False,
    "free_body_constraint_max": 512,
    "parallel_tree": False,
    "reuse_kinematics": False,
    "row_watermark": False,
    "use_parallel_streams": False,
    "warn_constraint_overflow": True,
    "propagation_cached_response": True,
    "propagation_cached_response_body_max": 8,
    "propagation_color_order": "contact",
    "propagation_constraint_max": None,
    "propagation_same_articulation_rows": False,
    "sleep_skip_constraints": True,
}
"""They size Steel's buffers or steer its launches. Any value is accepted, and no result changes."""

_OURS = (
    "articulated_angular_friction",
    "contact_matching",
    "contact_smoothing",
    "contact_tolerance",
    "enable_drive_bounds",
    "energy_projection",
    "implicit_forces",
    "extensions",
    "extra_iterations",
    "steady_friction",
    "steel_preelimination_limits",
    "cpu_kernels",
    "gpu_kernels",
    "swept_contacts",
    "switched_off",
    "time_of_impact",
)
AS_OPTIONS = {name: value for name, value in dataclasses.asdict(Options.steel()).items() if name not in _OURS}

DEFAULTS = SHORTCUTS | LAUNCH_ONLY | AS_OPTIONS | {"friction_anchor_beta": None}

SETTABLE = (
    "baumgarte",
    "contact_friction_gap_max",
    "contact_gap_gate",
    "contact_speculative_scale",
    "contact_warmstart_decay",
    "relaxation",
    "restitution_velocity_threshold",
    "velocity_drive_mode",
    "warn_constraint_overflow",
)
"""Those that Steel reads at every step."""


def to_options(keywords: dict[str, Any]) -> Options:
    """The `Options` that SolverSteel's `keywords` stand for."""
    for name, value in keywords.items():
        if name not in DEFAULTS:
            near = difflib.get_close_matches(name, DEFAULTS, 3, 0)
            raise TypeError(f"SolverSteel has no keyword {name!r}; near it: {near}")
        if value not in _CHOICES.get(name, [value]):
            raise ValueError(f"{name} must be one of {_CHOICES[name]}, not {value!r}")
        if name.endswith(("_constraint_max", "_body_max", "_interval")) and value is not None and value < 1:
            raise ValueError(f"{name} must be at least 1, not {value!r}")
    chosen = {name: value for name, value in keywords.items() if name in AS_OPTIONS}
    if chosen.get("friction_anchor_beta") is None:
        at_points = chosen.get("contact_compliance") or chosen.get("friction_mode", "fixed_normal") != "fixed_normal"
        chosen["friction_anchor_beta"] = 0.0 if at_points else Options.friction_anchor_beta
    return Options.steel(**chosen)


def warn_of_shortcuts(keywords: dict[str, Any]) -> None:
    """Give one warning that names each of the `SHORTCUTS` that `keywords` asks for."""
    if asked := [
        f"{name}={keywords[name]!r}" for name, usual in SHORTCUTS.items() if keywords.get(name, usual) != usual
    ]:
        warnings.warn(
            f"SolverSteelJax runs its usual solve in place of {', '.join(asked)}. It converges to the same "
            "answer, and differs from Steel's where that has not converged or uses an old mass matrix.",
            newton.NewtonWarning,
            stacklevel=3,
        )

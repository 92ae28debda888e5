"""Solver settings, under Steel's names."""

import math
import numbers
import sys
from typing import Any, Literal, Self, get_args, get_origin

from steel_jax.data.record import Record, static

_RANGES: dict[str, tuple[float, float, str]] = {
    "joint_limit_activation_gap": (0, math.inf, "a number from 0"),
    "velocity_limit_activation_fraction": (0, math.inf, "a number from 0"),
    "contact_friction_gap_max": (-math.inf, math.inf, "a number or None"),
    "contact_tolerance": (sys.float_info.min, math.inf, "a number above 0"),
    "contact_regularization": (0, 1e6, "a number from 0 to 1e6"),
    **dict.fromkeys(
        ("sleep_linear_threshold", "sleep_angular_threshold", "sleep_quiet_time"),
        (sys.float_info.min, sys.float_info.max, "a finite number above 0"),
    ),
}

_OFF = {
    "friction_anchor_beta": 0.0,
    "contact_regularization": 0.0,
    "contact_smoothing": 0.0,
    "contact_tolerance": math.inf,
    "velocity_limit_activation_fraction": math.inf,
}
"""Given as plain numbers, these values leave a feature's code out."""


def _is_off(name: str, value: Any) -> bool:
    return isinstance(value, numbers.Real) and value == _OFF[name]


class Options(Record, eq=True, kw_only=True):
    """`Options()` enforces all that a model authors. `Options.steel()` is Steel's defaults.

    The float fields are pytree leaves, which can change without compiling again, and have derivatives.
    docs/options.md describes every field.
    """

    iterations: int = static(default=12)
    extra_iterations: int = static(default=400)
    contact_tolerance: float = 1.2e-3
    baumgarte: float = 0.2
    cfm: float = 1e-6
    relaxation: float = 1.0
    row_schedule: Literal["interleaved", "contact_then_internal", "phased"] = static(default="interleaved")
    velocity_iterations: int = static(default=0)
    nesterov_momentum: bool = static(default=False)
    energy_projection: bool = static(default=True)

    enable_joint_limits: bool = static(default=True)
    joint_limit_activation_gap: float = math.inf
    enable_joint_velocity_limits: bool = static(default=True)
    velocity_limit_activation_fraction: float = 0.0
    fuse_joint_velocity_limits: bool = static(default=True)
    enable_joint_friction: bool = static(default=True)
    enable_drive_bounds: bool = static(default=True)
    drive_mode: Literal["augmented", "rows"] = static(default="augmented")
    velocity_drive_mode: Literal["freeze", "active"] = static(default="freeze")

    enable_bilateral_preelimination: Literal[None, False, True] = static(default=None)
    bilateral_preelimination_include_mimics: bool = static(default=True)
    steel_preelimination_limits: bool = static(default=False)

    friction_anchor_beta: float = 0.2
    steady_friction: bool = static(default=True)
    friction_mode: Literal["fixed_normal", "bisection", "bisection_desaxce", "coulomb_newton"] = static(
        default="fixed_normal"
    )
    contact_friction_scale: float = 1.0
    contact_friction_gap_max: float | None = None
    contact_friction_position_iterations: int = static(default=-1)
    contact_friction_shared_anchor: bool = static(default=False)
    articulated_angular_friction: bool = static(default=True)
    enable_restitution: bool = static(default=True)
    restitution_velocity_threshold: float = 0.5
    time_of_impact: bool = static(default=True)
    swept_contacts: bool = static(default=True)
    contact_speculative_scale: float = 1.0
    contact_gap_gate: float | None = None
    contact_shared_anchor: bool = static(default=False)
    contact_regularization: float = 0.0
    contact_compliance: bool = static(default=False)
    contact_warmstart: bool = static(default=False)
    contact_warmstart_decay: float = 0.6
    contact_matching: Literal["latest", "sticky"] = static(default="latest")
    contact_smoothing: float = 0.0

    enable_sleeping: bool = static(default=False)
    sleep_linear_threshold: float = 0.05
    sleep_angular_threshold: float = 0.15
    sleep_quiet_time: float = 0.5

    cpu_kernels: bool = static(default=True)
    gpu_kernels: Literal[False, True, "interpret"] = static(default=False)

    switched_off: tuple[str, ...] | None = static(default=None, repr=False)
    """Set on construction: which fields were given their value of `_OFF`. Under `jit` the values no longer tell."""

    @classmethod
    def steel(cls, **changes: Any) -> "Options":
        """The defaults of `newton.solvers.SolverSteel`, with `changes`."""
        steel: dict[str, Any] = {
            "contact_tolerance": math.inf,
            "energy_projection": False,
            "enable_drive_bounds": False,
            "enable_joint_limits": False,
            "enable_joint_velocity_limits": False,
            "enable_joint_friction": False,
            "enable_bilateral_preelimination": False,
            "articulated_angular_friction": False,
            "steady_friction": False,
            "contact_warmstart_decay": 1.0,
            "time_of_impact": False,
            "swept_contacts": False,
            "steel_preelimination_limits": True,
        }
        return cls(**steel | changes)

    def replace(self, **changes: Any) -> Self:
        off = [name for name in _OFF if (_is_off(name, changes[name]) if name in changes else not self.uses(name))]
        return super().replace(**changes, switched_off=tuple(off))

    def uses(self, name: str) -> bool:
        """Whether the feature that a float field sets is on."""
        return name not in (self.switched_off or ())

    @property
    def velocity_limits_fused(self) -> bool:
        """Whether driven joints get their velocity limit as a clamp after each sweep."""
        return (
            self.fuse_joint_velocity_limits
            and self.drive_mode == "rows"
            and self.enable_joint_velocity_limits
            and self.uses("velocity_limit_activation_fraction")
        )

    def __post_init__(self) -> None:
        values = {name: getattr(self, name) for name in _OFF}
        judged = [name for name in _OFF if self.switched_off is None or isinstance(values[name], float)]
        off = [name for name in _OFF if (_is_off(name, values[name]) if name in judged else not self.uses(name))]
        object.__setattr__(self, "switched_off", tuple(off))
        for name, kind in Options.__annotations__.items():
            value = getattr(self, name)
            if get_origin(kind) is Literal and value not in get_args(kind):
                raise ValueError(f"{name} must be one of {get_args(kind)}, not {value!r}")
            if kind is bool and value not in (True, False):
                raise ValueError(f"{name} must be True or False, not {value!r}")
            least = -1 if name == "contact_friction_position_iterations" else 0
            if kind is int and not (isinstance(value, numbers.Integral) and int(value) >= least):
                raise ValueError(f"{name} must be a whole number from {least}, not {value!r}")
            # JAX also rebuilds a pytree around tracers and placeholders; those are not judged.
            if kind in (float, float | None) and isinstance(value, numbers.Real | str):
                low, high, wanted = _RANGES.get(name, (0, sys.float_info.max, "a finite number from 0"))
                if isinstance(value, str) or not low <= float(value) <= high:
                    raise ValueError(f"{name} must be {wanted}, not {value!r}")
        if self.friction_mode != "fixed_normal" and self.uses("friction_anchor_beta"):
            raise ValueError(f"friction_mode={self.friction_mode!r} has no patches; set friction_anchor_beta=0")
        if self.contact_compliance and self.velocity_iterations:
            raise ValueError("velocity iterations would undo contact_compliance; set velocity_iterations=0")
        if self.contact_matching == "sticky" and not self.contact_warmstart:
            raise ValueError('contact_matching="sticky" needs contact_warmstart=True')
        fraction = self.velocity_limit_activation_fraction
        if isinstance(fraction, float | int) and 1 < fraction < math.inf:
            raise ValueError("velocity_limit_activation_fraction must be in [0, 1], or inf for never")

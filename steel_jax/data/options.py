"""Solver settings, under Steel's names."""

import math
import numbers
import sys
from typing import Any, Literal, Self, TypeVar, get_args, get_origin

from steel_jax.data.extensions import Extension
from steel_jax.data.record import Record, static

E = TypeVar("E", bound=Extension)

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
    """The solver's settings, as keywords. `Options()` enforces all that a model authors.

    `Options.steel()` has Steel's defaults. The float fields are pytree leaves: they have derivatives, and change
    without compiling again, unless the change switches a feature on or off. Any other change compiles again. A sweep is
    one iteration of projected Gauss-Seidel, and a row is one scalar constraint. docs/options.md has the detail.

    Attributes:
        iterations: The sweeps that a step may spend on an error far below `contact_tolerance`. It stops sooner when
            it can. With an infinite tolerance, it takes exactly so many. Default 12.
        extra_iterations: The most sweeps that are added while `contact_tolerance` is exceeded. With 0, no step is
            solved again or cut into substeps. Default 400.
        contact_tolerance: How far a row may give way, in rad, or in m for bodies of 10 cm radius; it follows their
            size. Infinity gives Steel's fixed sweeps, with no `Status.unheld`. Default 1.2e-3.
        baumgarte: The fraction of a position error that one step removes. Default 0.2.
        cfm: Constraint force mixing, which is added to each row's inverse effective mass. It damps the sweeps, and
            does not change the converged result. Default 1e-6.
        relaxation: A factor on each row's update. Default 1.
        row_schedule: "interleaved" and "phased" solve joint rows and contacts in every sweep. "contact_then_internal"
            finishes the contacts first. Default "interleaved".
        velocity_iterations: Further sweeps without Baumgarte stabilisation, which change only the velocity. Default 0.
        nesterov_momentum: Extrapolate the impulses between sweeps. Default False.
        energy_projection: Correct each tree's momentum and energy to what the step's forces account for, and keep
            springs stable at any stiffness. Default True.
        implicit_forces: Which forces follow the change of motion within a step, and so stay stable at any gain. "all"
            takes all damping, and the stiffness of drives and servos. "damping" leaves that stiffness out. With
            "joint_damping" and "none", drives, actuators and tendons are explicit. Default "all".
        enable_joint_limits: Enforce the position limits of joints and tendons. Default True.
        joint_limit_activation_gap: A limit farther away than this, in m or rad, is left out. Default infinity.
        enable_joint_velocity_limits: Enforce `Model.joint_velocity_limit`. Default True.
        velocity_limit_activation_fraction: Only joints that start the step above this fraction of their velocity
            limit are clamped. Infinity means none. Default 0.
        fuse_joint_velocity_limits: With `drive_mode="rows"`, always clamp the speed of a driven joint, and never
            scale it before the step. Default True.
        enable_joint_friction: Apply dry friction in joints and tendons. Default True.
        enable_drive_bounds: An effort limit bounds the total of a joint's drive and actuators. Default True.
        drive_mode: "augmented" makes PD drives implicit through the mass matrix, and "rows" solves them with the
            contacts. Default "augmented".
        velocity_drive_mode: "active" solves the drives' rows in the velocity iterations too. Default "freeze".
        enable_bilateral_preelimination: Solve mimic joints and loop closures directly, before the sweeps. Default
            None, which is on unless the model has many articulations and no closure.
        bilateral_preelimination_include_mimics: Pre-eliminate mimic joints as well as loop closures. Default True.
        steel_preelimination_limits: Skip pre-elimination, with a warning, wherever Steel does. Default False.
        friction_anchor_beta: The fraction of a friction anchor's creep that one step undoes. 0 gives each contact its
            own friction, with no anchors. Default 0.2.
        steady_friction: Give each contact its own anchor, and keep the sweeps from cycling where friction lifts a foot.
            False uses Steel's friction patches. Default True.
        friction_mode: "fixed_normal" solves a contact's normal force and then its friction. The other three solve
            both together, and need `friction_anchor_beta=0`. Default "fixed_normal".
        contact_friction_scale: A factor on every friction coefficient. Default 1.
        contact_friction_gap_max: A contact whose gap is wider than this, in m, has no friction. Default None.
        contact_friction_position_iterations: If 0 or more, friction acts only in this many last sweeps. Default -1.
        contact_friction_shared_anchor: Friction acts on both bodies at the point midway between them. Default False.
        articulated_angular_friction: Torsional and rolling friction act on the links of trees, as well as on free
            bodies. Default True.
        enable_restitution: Contacts can bounce. Default True.
        restitution_velocity_threshold: Slower contacts do not bounce. Default 0.5 m/s.
        time_of_impact: Resolve bounces and landings at their time within the step. Default True.
        swept_contacts: Look for contacts as far as the shapes can move in the step, and not only as far as
            `Model.shape_gap`. Default True.
        contact_speculative_scale: The fraction of its gap that an open contact may close in one step. Default 1.
        contact_gap_gate: A contact whose gap is wider than this, in m, is left out. Default None.
        contact_shared_anchor: A whole contact acts on both bodies at the point midway between them. Default False.
        contact_regularization: A touching contact's compliance, as a fraction of its inverse effective mass.
            Default 0.
        contact_compliance: Make each contact point a spring and a damper, from `Model.shape_material_ke` and
            `Model.shape_material_kd`. It needs `velocity_iterations=0`. Default False.
        contact_warmstart: Start the solver from the last step's contact impulses. Default True.
        contact_warmstart_decay: A factor on those impulses. With a finite `contact_tolerance`, 1 - `baumgarte` is
            another, or for a model with `softness="mujoco"` 1.25, up to a product of 1. Default 0.8.
        contact_matching: How a warm start finds a contact again. "nearest" takes the nearest of the same two shapes.
            "latest" takes it only within 0.5 mm. "sticky" also keeps its points and normal. Default "nearest".
        contact_smoothing: Open contacts get a gradient up to this gap. The motion does not change. Default 0 m.
        enable_sleeping: Hold an island of touching bodies exactly still once it has come to rest. Default False.
        sleep_linear_threshold: The speed that all the island's bodies must stay below. Default 0.05 m/s.
        sleep_angular_threshold: The same for their angular speed. Default 0.15 rad/s.
        sleep_quiet_time: For how long they must. Default 0.5 s.
        extensions: Your own force laws, families of rows and pairs of shapes; see `sj.extensions`. Default ().
        cpu_kernels: On a CPU, run a step as code from our own compiler. False runs plain JAX. Default True.
        gpu_kernels: The same on NVIDIA GPUs. "interpret" runs the GPU's code on a CPU, for tests. Default True.
        switched_off: Not an option. Construction records here which float fields switch their feature off, since
            their values cannot be read under `jit`. See `uses`.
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
    implicit_forces: Literal["all", "damping", "joint_damping", "none"] = static(default="all")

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
    contact_warmstart: bool = static(default=True)
    contact_warmstart_decay: float = 0.8
    contact_matching: Literal["nearest", "latest", "sticky"] = static(default="nearest")
    contact_smoothing: float = 0.0

    enable_sleeping: bool = static(default=False)
    sleep_linear_threshold: float = 0.05
    sleep_angular_threshold: float = 0.15
    sleep_quiet_time: float = 0.5

    extensions: tuple[Extension, ...] = ()

    cpu_kernels: bool = static(default=True)
    gpu_kernels: Literal[False, True, "interpret"] = static(default=True)

    switched_off: tuple[str, ...] | None = static(default=None, repr=False)

    @classmethod
    def steel(cls, **changes: Any) -> "Options":
        """The defaults of `newton.solvers.SolverSteel`, except for the options that are given as keywords."""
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
            "contact_warmstart": False,
            "contact_warmstart_decay": 1.0,
            "contact_matching": "latest",
            "time_of_impact": False,
            "swept_contacts": False,
            "steel_preelimination_limits": True,
        }
        return cls(**steel | changes)

    def replace(self, **changes: Any) -> Self:
        """A copy with the named options changed."""
        off = [name for name in _OFF if (_is_off(name, changes[name]) if name in changes else not self.uses(name))]
        return super().replace(**changes, switched_off=tuple(off))

    def uses(self, name: str) -> bool:
        """Whether the feature that the float field `name` sets is on. It works under `jit`."""
        return name not in (self.switched_off or ())

    def extensions_of(self, kind: type[E]) -> list[E]:
        """Those of the `extensions` that are of one kind."""
        return [extension for extension in self.extensions if isinstance(extension, kind)]

    @property
    def converges(self) -> bool:
        """Whether the sweeps run until their residual is small. If not, they are Steel's: a fixed number."""
        return self.uses("contact_tolerance")

    @property
    def has_steel_schedule(self) -> bool:
        """Whether an option sets what happens between the first `iterations` sweeps, so that all of them are run."""
        delays_friction = self.contact_friction_position_iterations >= 0
        return self.nesterov_momentum or delays_friction or self.row_schedule == "contact_then_internal"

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
        if isinstance(self.extensions, list):
            object.__setattr__(self, "extensions", tuple(self.extensions))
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
        if self.implicit_forces != "all" and (
            self.energy_projection or self.enable_drive_bounds or self.drive_mode == "rows"
        ):
            raise ValueError(
                f"implicit_forces={self.implicit_forces!r} needs energy_projection=False, enable_drive_bounds=False "
                'and drive_mode="augmented", since those features are implicit'
            )
        if self.contact_matching == "sticky" and not self.contact_warmstart:
            raise ValueError('contact_matching="sticky" needs contact_warmstart=True')
        fraction = self.velocity_limit_activation_fraction
        if isinstance(fraction, float | int) and 1 < fraction < math.inf:
            raise ValueError("velocity_limit_activation_fraction must be in [0, 1], or inf for never")

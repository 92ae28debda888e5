"""What a sensor is, and the world that it reads."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Control, State
from steel_jax.sensing.observe import Observation, observe
from steel_jax.sensing.poses import Bodies, forward_kinematics

NextStep = tuple[Model, Control, float | Array, Options | None]
T = TypeVar("T")


class Snapshot:
    """One world at one time. What several sensors need is computed once, and only if one of them asks.

    Forces and accelerations are those of the step that would follow, as after MuJoCo's `mj_forward`.

    Args:
        model: The world's model.
        state: Its state.
        next_step: Gives the model, control, `dt` and options of that step.
    """

    def __init__(self, model: Model, state: State, next_step: Callable[[], NextStep] | None = None) -> None:
        self.model, self.state, self._next_step = model, state, next_step
        self._results: dict[Any, Any] = {}

    @functools.cached_property
    def bodies(self) -> Bodies:
        """The poses and velocities of bodies, sites and shapes."""
        return forward_kinematics(self.model, self.state)

    @property
    def observation(self) -> Observation:
        """The forces and accelerations in the next step."""
        return self.ahead(observe)[1]

    def shared(self, function: Callable[[Model, State], T]) -> T:
        """The result of a `function` of the model and the state."""
        if function not in self._results:
            self._results[function] = function(self.model, self.state)
        return self._results[function]

    def ahead(self, function: Callable[..., T]) -> T:
        """The result of a `function` that takes the arguments of `step`, for the next step."""
        if self._next_step is None:
            raise ValueError("this sensor measures a force or an acceleration, so it needs the next step: give dt")
        if function not in self._results:
            model, control, dt, options = self._next_step()
            self._results[function] = function(model, self.state, control, dt, options)
        return self._results[function]


@dataclasses.dataclass(frozen=True)
class Sensor:
    """A differentiable reading of one world.

    Attributes:
        measure: Gives the reading [channel] of a `Snapshot`.
    """

    measure: Callable[[Snapshot], Array]

    def __call__(
        self,
        model: Model,
        state: State,
        control: Control | None = None,
        dt: float | Array | None = None,
        options: Options | None = None,
    ) -> Array:
        """The reading [channel]. The arguments are those of `read`."""
        return read(self, model, state, control, dt, options)


def read(
    sensors: Any,
    model: Model,
    state: State,
    control: Control | None = None,
    dt: float | Array | None = None,
    options: Options | None = None,
) -> Any:
    """Read several sensors of one world, which then share their work.

    Args:
        sensors: A dict, list or other pytree of `Sensor`s.
        model: The world's model.
        state: Its state.
        control: That of the next step. By default `model.control()`.
        dt: The length [s] of the next step. Only sensors of forces and accelerations need it.
        options: Those of the next step.

    Returns:
        The same pytree, with each sensor's reading [channel].
    """
    if control is None:
        control = model.control().replace(mocap_q=state.mocap_q)
    now = Snapshot(model, state, None if dt is None else lambda: (model, control, dt, options))
    return jax.tree.map(lambda sensor: sensor.measure(now), sensors)

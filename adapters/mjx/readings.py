"""`sensordata`, from our sensors."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.adapters.mjx.instant import Instant, has_sensor
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Control, State
from steel_jax.math import quaternions
from steel_jax.mechanics.inverse_dynamics import body_accelerations
from steel_jax.pipeline.stages import Inputs
from steel_jax.sensing import sensors
from steel_jax.sensing.observe import Observation, means, observe
from steel_jax.sensing.sensors.contacts import Touching, touching
from steel_jax.sensing.sensors.touch import normal_forces
from steel_jax.sensing.totals import Totals


def needs_geometry(m: Any) -> np.ndarray:
    """[sensor]: see `Instant.ranges`."""
    return has_sensor(m, "RANGEFINDER", "GEOMDIST", "GEOMNORMAL", "GEOMFROMTO")


def read(m: Any, now: sensors.Snapshot, chosen: np.ndarray) -> list[Array]:
    """The readings of the sensors in the mask `chosen`, with quaternions in MuJoCo's order."""
    every, turns = sensors.from_file(now.model).values(), has_sensor(m, "FRAMEQUAT", "BALLQUAT")
    readings = [(sensor.measure(now), turn) for sensor, turn, wanted in zip(every, turns, chosen) if wanted]
    return [quaternions.to_wxyz(x) if turn else x for x, turn in readings]


class Recorded(sensors.Snapshot):
    """A snapshot whose next step has been taken already. `motor_f` gives the actuators' joint forces."""

    def __init__(
        self,
        model: Model,
        state: State,
        control: Control,
        options: Options,
        instant: Instant,
        qdd: Array,
        motor_f: Callable[[], Array],
    ) -> None:
        super().__init__(model, state, lambda: (model, control, instant.dt, options))
        tallies = instant.tallies

        def observed(model: Model, state: State) -> tuple[None, Observation]:
            inputs, after = (
                Inputs(model.posed(None), control, instant.dt, options, None),
                state.joint_qd + instant.dt * qdd,
            )
            found = Observation(*[None] * 5)  # type: ignore[arg-type]
            if isinstance(tallies.totals, Totals):
                found = means(inputs, state, state.replace(joint_qd=after), tallies.totals)
            return None, found.replace(body_qdd=body_accelerations(model, state, qdd), joint_motor_f=motor_f())

        self._recorded: dict[Any, Any] = {
            observe: observed,
            touching: lambda *_: tallies.touching or Touching.remembered(model, state.memory.replace(**instant.memory)),
            normal_forces: lambda *_: tallies.loads and tallies.loads.on_shapes / instant.dt,
        }

    def ahead(self, function: Callable[..., Any]) -> Any:
        """See `Snapshot`."""
        return self.shared(self._recorded[function]) if function in self._recorded else super().ahead(function)


def sensordata(m: Any, now: Recorded, ranges: Array) -> Array:
    """All readings, in the file's order."""
    early = needs_geometry(m)
    parts = iter(read(m, now, ~early)), iter(jnp.split(ranges, np.cumsum(m.sensor_dim[early])))
    return jnp.concatenate([ranges[:0], *(next(parts[int(x)]) for x in early)])

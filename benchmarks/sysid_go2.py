"""Identify the Go2 of examples/walking_logs here and with mujoco.sysid, from the same log."""

import time
from typing import Any

import mujoco
import numpy as np
from mujoco import sysid as theirs
from mujoco.sysid._src.trajectory import sysid_rollout

from examples.walking_logs import identify, robot
from examples.walking_logs.robot import DT, NOISE, Log, Truth

PIECE = 250
"""Samples. The peer runs pieces of this length from their exact states, since a replayed gait soon falls."""
GUESS = Truth(np.array([0.7, 0.02, 0, 0]), np.ones(12), np.full(12, 0.2), 0.025)
LOW, HIGH = (np.repeat(x, [1, 3, 12, 12, 1]) for x in ([0.1, -0.3, 0.5, 0.01, 0], [15, 0.3, 2, 2, 0.05]))


def with_mujoco(spec: Any, log: Log, seconds: float, optimizer: str) -> np.ndarray:
    """The 29 numbers, from the log's first `seconds`."""
    spec = spec.copy()
    for kind in (mujoco.mjtSensor.mjSENS_JOINTPOS, mujoco.mjtSensor.mjSENS_JOINTVEL):
        for name in robot.joint_names(spec):
            spec.add_sensor(name=f"{kind.name}_{name}", type=kind, objtype=mujoco.mjtObj.mjOBJ_JOINT, objname=name)
    robot.give(spec, GUESS)
    model, names, times = spec.compile(), ("gyro", "accelerometer", "angles", "speeds"), DT * np.arange(PIECE + 1)
    readings = np.hstack([getattr(log, name) for name in names])
    noise = np.repeat([NOISE[name] for name in names], [3, 3, 12, 12])
    ctrl, firsts = (
        np.repeat(log.targets, round(robot.COMMAND_TIME / DT), 0),
        range(PIECE, int(seconds / DT) - PIECE, PIECE),
    )
    starts = [theirs.create_initial_state(model, *np.split(log.states[i], [19]), np.zeros(0)) for i in firsts]
    pieces = {x.tobytes(): i for x, i in zip(starts, firsts)}

    def late(models: Any, datas: Any, control_signal: Any, initial_states: Any, param_dicts: Any, **maps: Any) -> Any:
        for index, (series, start) in enumerate(zip(control_signal, initial_states)):
            rows = pieces[start.tobytes()] + (series.times - param_dicts[index]["all"].value[-1]) / DT
            before, part = rows.astype(int), rows[:, None] % 1
            moved = (1 - part) * ctrl[before] + part * ctrl[before + 1]
            control_signal[index] = theirs.TimeSeries(series.times, moved, series.signal_mapping)
        return sysid_rollout(models, datas, control_signal, initial_states, **maps)

    def residual(_: Any, predicted: Any, measured: Any, *__: Any, **___: Any) -> Any:
        return (predicted.data[: PIECE - 1] - measured.data[: PIECE - 1]) / noise, predicted, predicted

    def modifier(spec: Any, parameter: Any) -> None:
        payload, strengths, frictions, _ = np.split(parameter.value, [4, 16, 28])
        robot.give(spec, Truth(payload, strengths, frictions, 0))

    parameters = theirs.ParameterDict()
    parameters.add(theirs.Parameter("all", np.hstack(GUESS), LOW, HIGH, modifier=modifier))
    controls = [theirs.TimeSeries(times, ctrl[i : i + PIECE + 1]) for i in firsts]
    measured = [theirs.TimeSeries.from_names(times + DT, readings[i : i + PIECE + 1], model) for i in firsts]
    runs = theirs.ModelSequences("go2", spec, list(map(str, firsts)), starts, controls, measured)
    errors = theirs.build_residual_fn(models_sequences=[runs], custom_rollout=late, modify_residual=residual)
    return theirs.optimize(parameters, errors, optimizer, verbose=False, x_scale=HIGH - LOW, max_iters=15)[
        0
    ].as_vector()


def main() -> None:
    arguments = identify.parsed(__doc__)
    spec, truth = robot.nominal(arguments.robot, not arguments.file_friction), robot.hidden_truth(arguments.seed)
    log = robot.walk(spec, truth, arguments.seconds, arguments.seed)
    ways = {
        "steel_jax": lambda: [x.value for x in identify.identify(spec, log).estimates.values()],
        "mujoco.sysid, the first 10 s": lambda: with_mujoco(spec, log, 10, "scipy_parallel_fd"),
        "mujoco.sysid": lambda: with_mujoco(spec, log, arguments.seconds, "scipy_parallel_fd"),
    }
    for name, way in ways.items():
        began, errors = time.perf_counter(), identify.worst_errors(way(), truth)
        worst = ", ".join(f"{part} {error:.1f}%" for part, error in errors.items())
        print(f"{name}: {time.perf_counter() - began:.0f} s; {worst}", flush=True)


if __name__ == "__main__":
    main()

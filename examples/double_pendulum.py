"""Identify a real double pendulum from its logs, and write the result back into its URDF.

The data are those of the DFKI RIC Underactuated Robotics Lab (BSD-3), from
https://github.com/dfki-ric-underactuated-lab/double_pendulum. FOLDER holds acrobot.urdf and a CSV file for each run.
"""

import argparse
from pathlib import Path

import numpy as np

import steel_jax as sj
from steel_jax import adapters, sysid

DT, HORIZON, EVERY = 0.002, 2.0, 0.25


def read_run(path: Path) -> sysid.Trajectory:
    log = sysid.read_log(path)
    return sysid.Trajectory(
        {"angles": log["pos_meas1", "pos_meas2"]}, inputs={"joint_f": log["tau_meas1", "tau_meas2"]}
    )


def problem_of(model: sj.Model, runs: list[sysid.Trajectory], *joint_fields: str) -> sysid.Problem:
    # The links swing about x, so their other moments never show.
    parameters = [sysid.inertia(link, "mass", "y", "z", "ixx") for link in ("Link1", "Link2")]
    parameters += [sysid.parameter(f"joint_{x}", "Joint1", "Joint2") for x in ("damping", "friction", *joint_fields)]
    return sysid.Problem(model, parameters, {"angles": sysid.joint_positions(noise=1e-3)}, runs, DT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("out"))
    arguments = parser.parse_args()
    urdf, files, out = arguments.folder / "acrobot.urdf", sorted(arguments.folder.glob("*.csv")), arguments.out
    if len(files) < 2:
        parser.error(f"{arguments.folder} needs the CSV files of two runs or more")
    model, runs = adapters.load_model(urdf), [read_run(file) for file in files]

    problem = problem_of(model, runs, "armature")
    print(fit := sysid.fit(problem, progress=False))
    out.mkdir(parents=True, exist_ok=True)
    sj.save(out / "fitted.npz", fit.model)
    # A URDF has no armature, so its links must make up for the rotors as well as they can.
    sysid.fit(problem_of(model, runs), progress=False).write(urdf, out / "fitted.urdf")

    for file, unseen in zip(files, sysid.cross_validate(problem, horizon=HORIZON, every=EVERY, progress=False)):
        after, before = np.degrees([unseen.errors["angles"], unseen.guess_errors["angles"]])
        print(f"{file.name}, left out: {after:.2f}° over {HORIZON:g} s, and {before:.1f}° before the fit")
    unseen.plot().savefig(out / "left_out.png")


if __name__ == "__main__":
    main()

"""Hold and drive every scene of four packages' wheels, beside MuJoCo. See `steel_jax.adapters.census`.

It reads only their files: pip install --no-deps playground gymnasium-robotics metaworld robosuite
"""

import argparse
import collections
import importlib.util
import multiprocessing
from pathlib import Path

from steel_jax.adapters import census

PACKAGES = "mujoco_playground", "gymnasium_robotics", "metaworld", "robosuite"


def folder(package: str) -> Path | None:
    """Where a package is, without importing it."""
    found = importlib.util.find_spec(package)
    return Path(found.origin).parent if found and found.origin else None


def _examined(file: tuple[str, Path]) -> tuple[str, census.Entry]:
    return file[0], census.examine(file[1], contacts=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[""], help="only the files whose paths have one of these")
    parts, files = parser.parse_args().parts, []
    for package in PACKAGES:
        if (root := folder(package)) is None:
            parser.error(f"{package} is not installed")
        files += [(str(path.relative_to(root.parent)), path) for path in census.mjcf_files([root])]
    tally: collections.Counter[str] = collections.Counter()
    with multiprocessing.get_context("spawn").Pool(maxtasksperchild=25) as pool:
        for name, (outcome, detail, figures) in pool.imap_unordered(
            _examined, [x for x in files if any(p in x[0] for p in parts)]
        ):
            tally[outcome] += 1
            if outcome != "no robot":
                print(f"{outcome:9}{name}", *(f"drift {1e3 * x:.1f} mm" for x in figures.values()), detail, flush=True)
    print(", ".join(f"{outcome}: {count}" for outcome, count in tally.most_common()))


if __name__ == "__main__":
    main()

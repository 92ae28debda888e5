"""Compare MJCF files, as steel_jax loads them, with MuJoCo: `python -m steel_jax.adapters.census FOLDER...`.

The exit status is 1 if any file loads and differs, or with `--contacts` is flagged where MuJoCo runs quietly.
"""

import argparse
import collections
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import jax

from steel_jax.adapters.loading import file_format, load_model
from steel_jax.adapters.mjcf import agreement, compiling, driving


class Entry(NamedTuple):
    """What the census found for one file."""

    outcome: Literal["agrees", "runs", "differs", "refused", "warned", "flagged", "no robot"]
    """With "no robot", MuJoCo refuses the file too, or nothing in it moves. With "warned", it differs and says so."""
    detail: str
    figures: dict[str, float]


def examine(path: Path, *, contacts: bool = False) -> Entry:
    """Load one MJCF, and compare it with MuJoCo. With `contacts`, its scene is run as it loads by default instead."""
    try:
        with warnings.catch_warnings(action="ignore"):
            m = agreement.reference(compiling.copied(compiling.read_spec(path)))
    except (ValueError, FileNotFoundError) as error:
        return Entry("no robot", str(error), {})
    if not m.nv:
        return Entry("no robot", "nothing moves", {})
    try:
        with warnings.catch_warnings(record=True, action="always") as said:
            model = load_model(path, softness="auto" if contacts else "rigid")
    except (NotImplementedError, ValueError) as error:
        return Entry("refused", " ".join(str(error).split()), {})
    if contacts:
        with compiling.collected_warnings():
            flags, drift = driving.drive(model, m)
        jax.clear_caches()
        return Entry(
            "flagged" if flags else "runs", ", ".join(f"{x} in {n}" for x, n in flags.items()), {"drift": drift}
        )
    with compiling.collected_warnings():
        figures = agreement.compare(model, m)
    jax.clear_caches()
    if not (wrong := agreement.exceeded(figures)):
        return Entry("agrees", "", figures)
    doubts = [str(x.message) for x in said if str(x.message).startswith("MuJoCo:")]
    return Entry("warned" if doubts else "differs", "; ".join([f"in {', '.join(wrong)}", *doubts]), figures)


def mjcf_files(places: Sequence[Path]) -> Iterator[Path]:
    """The MJCFs among `places`. Folders are searched at any depth."""
    for place in places:
        if not place.exists():
            raise FileNotFoundError(f"no file or folder at {place}")
        for path in [place] if place.is_file() else sorted(place.rglob("*")):
            try:
                if path.suffix.lower() in (".xml", ".mjcf") and file_format(path) == "mjcf":
                    yield path
            except ValueError:
                continue


def main(arguments: Sequence[str] | None = None) -> int:
    """Print a line for each file, and a summary. Returns the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("places", nargs="+", type=Path, help="folders, which are searched, or files")
    parser.add_argument("--contacts", action="store_true", help="hold and drive each scene, and look for flags")
    given = parser.parse_args(arguments)
    try:
        files = list(mjcf_files(given.places))
    except FileNotFoundError as error:
        parser.error(str(error))
    if not files:
        parser.error("found no MJCF file there")
    tally: collections.Counter[str] = collections.Counter()
    worst: dict[str, float] = {}
    for path in files:
        outcome, detail, figures = examine(path, contacts=given.contacts)
        tally[outcome] += 1
        if outcome != "warned":
            worst |= {name: max(worst.get(name, 0), value) for name, value in figures.items()}
        print(f"{outcome:9}{path}", *(f"{name} {value:.1g}" for name, value in figures.items()), detail, flush=True)
    print(", ".join(f"{outcome}: {count}" for outcome, count in tally.most_common()))
    print("largest:", ", ".join(f"{name} {value:.1g}" for name, value in worst.items()))
    return int(tally["differs"] + tally["flagged"] > 0)


if __name__ == "__main__":
    raise SystemExit(main())

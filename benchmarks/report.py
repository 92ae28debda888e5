"""Tables and a chart from the figures of `benchmarks.speed` or `benchmarks.gpu`."""

import argparse
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

Record = dict[str, Any]
FORWARD = ("steel_jax", "MJX", "MuJoCo C", "MuJoCo Warp", "SolverSteel")
GRADIENT = ("steel_jax, gradient", "MJX, gradient")


def _short(x: float) -> str:
    return f"{x:,.0f}" if x >= 100 else f"{x:.{1 if x >= 1 else 2 if x >= 0.1 else 3}f}"


def _time(record: Record) -> str:
    notes = [f"{record['penetration_mm']:.1f}"] if "penetration_mm" in record else []
    notes += [f"{np.floor(100 * record['finite']):.0f}%"] if record["finite"] < 1 else []
    return _short(record["us"]) + (f" ({', '.join(notes)})" if notes else "")


def _cost(record: Record) -> str:
    return (f"{record['compile_s']:.1f} s, " if record.get("compile_s") else "") + f"{record['peak_gb']:.1f}"


def _line(record: Record) -> str:
    result = record["failed"] or f"{_time(record)} µs; {_cost(record)} GB"
    return f"{record['scene']}, {record['worlds']} worlds, {record['engine']}: {result}"


def _best(records: list[Record]) -> dict[tuple[int, str, str], Record]:
    """By worlds, engine and scene. Another engine is the fastest of its settings."""
    found = {(r["worlds"], r["engine"], r["scene"]): r for r in records}
    for record in sorted(records, key=lambda r: -r.get("us", np.inf)):
        if (engine := record["engine"].split(",")[0]) in FORWARD[1:] and not record["engine"].endswith("gradient"):
            found[record["worlds"], engine, record["scene"]] = record
    return {key: record for key, record in found.items() if not key[1].endswith(("32", "128", "rollout", "batch"))}


def write_as_they_come(records: Iterable[Record], figures: Path) -> None:
    """A run that is stopped keeps its figures so far."""
    figures.parent.mkdir(parents=True, exist_ok=True)
    with figures.open("w") as file:
        for record in records:
            print(json.dumps(record), file=file, flush=True)
            print(_line(record), flush=True)
    write(figures)


def write(figures: Path) -> None:
    records = [json.loads(row) for row in figures.read_text().splitlines()]
    best, scenes = _best(records), list(dict.fromkeys(record["scene"] for record in records))
    engines = dict.fromkeys([*FORWARD, *(engine for _, engine, _ in best)])

    def table(title: str, worlds: int, cell: Callable[[Record], str]) -> str:
        rows = [f"| {title} | {' | '.join(scenes)} |", "|---" * (len(scenes) + 1) + "|"]
        for engine in engines:
            found = [best.get((worlds, engine, scene)) for scene in scenes]
            if any(found):
                rows.append(f"| {engine} | {' | '.join(cell(r) if r and not r['failed'] else '' for r in found)} |")
        return "\n".join(rows)

    sizes = sorted({record["worlds"] for record in records})
    tables = [
        table(f"{n:,} worlds: {what}", n, cell) for what, cell in (("µs", _time), ("s, GB", _cost)) for n in sizes
    ]
    failures = "\n".join(f"- {_line(record)}" for record in records if record["failed"])
    figures.with_suffix(".md").write_text("\n\n".join([*tables, failures]) + "\n")
    _chart(best, scenes, min(sizes, key=lambda n: abs(n - 1024))).savefig(figures.with_suffix(".png"), dpi=110)
    print(f"wrote {figures.with_suffix('.md')} and {figures.with_suffix('.png')}")


def _chart(best: dict[tuple[int, str, str], Record], scenes: list[str], worlds: int) -> Figure:
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    for axes, engines, title in zip(figure.subplots(2), (FORWARD, GRADIENT), ("Step", "Step with its gradient")):
        engines = tuple(engine for engine in engines if any((worlds, engine, scene) in best for scene in scenes))
        width = 0.8 / max(len(engines), 1)
        for i, engine in enumerate(engines):
            times = [best.get((worlds, engine, scene), {}).get("us", np.nan) for scene in scenes]
            bars = axes.bar(np.arange(len(scenes)) + (i + 0.5) * width - 0.4, times, width, label=engine.split(",")[0])
            axes.bar_label(bars, ["" if np.isnan(x) else _short(x) for x in times], fontsize=6)
        axes.set(yscale="log", ylabel="µs per world-step (less is faster)", title=f"{title}, {worlds:,} worlds")
        axes.set(xticks=range(len(scenes)), xticklabels=scenes, xlim=(-0.5, len(scenes) - 0.5))
        axes.legend(fontsize=8)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, help="a speed.jsonl, or several joined into one file")
    write(parser.parse_args().figures)

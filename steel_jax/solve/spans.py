"""Sparse rows as dense runs. A joint's row is zero outside the DOFs that move it, and a limb's rows share those."""

import itertools
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from jax import Array

from steel_jax.dynamics.mass_factor import ScaledVelocity
from steel_jax.math.indexing import put
from steel_jax.solve.records import Block, Rows, Span

MOST_SPANS = 8
"""Each span is a loop of its own in the compiled sweep."""
LOOP_COST = 24
"""The entries that a further span must save, to pay for its own loop."""


def spans_of(pattern: np.ndarray) -> tuple[Span, ...]:
    """Spans for rows that are zero outside `pattern` [row, column], cut greedily where that saves most."""

    def areas(rows: np.ndarray) -> np.ndarray:
        """Of each leading run."""
        return np.arange(1, len(rows) + 1) * np.logical_or.accumulate(rows).sum(1)

    def best_cut(start: int, stop: int) -> tuple[int, int]:
        heads, tails = areas(pattern[start:stop]), areas(pattern[start:stop][::-1])[::-1]
        saved = heads[-1] - heads - np.append(tails[1:], 0)
        return int(saved.max()), start + 1 + int(saved.argmax())

    cuts = [0, len(pattern)]
    while len(cuts) <= MOST_SPANS:
        saved, cut = max(itertools.starmap(best_cut, itertools.pairwise(cuts)))
        if saved < LOOP_COST:
            break
        cuts = sorted([*cuts, cut])
    return tuple(Span(a, b, tuple(np.flatnonzero(pattern[a:b].any(0)).tolist())) for a, b in itertools.pairwise(cuts))


def split(families: Sequence[Rows]) -> tuple[Rows, ...]:
    """A family for each span, only as wide as its columns."""

    def part(rows: Rows, span: Span) -> Rows:
        run = jax.tree.map(lambda x: x[span.start : span.stop], rows)
        return run.replace(jacobian=Block(run.jacobian.tree.T[np.array(span.columns)].T), spans=(span,))

    return tuple(itertools.chain(*([part(rows, span) for span in rows.spans] or [rows] for rows in families)))


def regrouped(families: Sequence[Rows], parts: Iterable[Array]) -> list[list[Array]]:
    """`parts`, which has an entry for each of `split`'s families, by the `families` that they came from."""
    entries = iter(parts)
    return [list(itertools.islice(entries, len(rows.spans) or 1)) for rows in families]


def narrowed(rows: Rows, change: ScaledVelocity) -> ScaledVelocity:
    """The entries of `change` that one of `split`'s families acts on."""
    return ScaledVelocity(change.tree[np.array(rows.spans[0].columns)], change.free[:0]) if rows.spans else change


def widened(rows: Rows, change: ScaledVelocity, own: ScaledVelocity) -> ScaledVelocity:
    """`change` with the entries of `narrowed` replaced."""
    return change._replace(tree=put(change.tree, np.array(rows.spans[0].columns), own.tree)) if rows.spans else own

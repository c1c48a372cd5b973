"""Sequence decoding: Viterbi for a conditional random field, and backtracking for beam search."""

import math
from collections.abc import Callable

from cinn_py import ir
from cinn_py.ir import Expr, Mode, Tensor
from cinn_py.ir.shapes import ceil_div
from cinn_py.ops.broadcasting import agree, same_dtype
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Floats, Indices

_PANEL_STEP, _WIDEST_PANEL = 16, 64
"""A panel is the tags whose best scores are kept in registers together."""


@op(hidden=True)
def viterbi(emissions: Floats, transitions: Floats, start: Floats, stop: Floats, lengths: Indices) -> list[Tensor]:
    """The best score of each sequence, and its [batch, time] tags, which are 0 past its length.

    `emissions` is [batch, time, tags], and `transitions[i, j]` the score of tag `j` after tag `i`. Of equal paths,
    the one with lower tags wins. A sequence of no steps scores as its first step does without `stop`.
    """
    dtype = same_dtype(emissions, transitions, start, stop)
    message = f"the transitions and lengths do not fit the emissions {list(emissions.shape)}"
    ir.require(emissions.rank == 3 and transitions.rank == 2 and start.rank == stop.rank == lengths.rank == 1, message)
    batch, steps, tags = emissions.shape
    for extent in (*transitions.shape, start.size, stop.size):
        tags = agree(tags, extent, message)
    agree(lengths.size, batch, message)
    ir.require(steps > 0, "there must be at least one step")
    ir.require(tags > 0, "there must be at least one tag")
    width = min(math.ceil(max(ir.estimate(tags), 1) / _PANEL_STEP) * _PANEL_STEP, _WIDEST_PANEL)
    panels = ceil_div(tags, width)
    padded = ir.buffer((tags, panels * width), dtype, "padded")
    with ir.stage(padded.shape, name="pad") as (before, after):
        padded[before, after] = transitions[before, ir.minimum(after, tags - 1)]

    scores, paths = ir.buffer([batch], dtype, "scores"), ir.buffer((batch, steps), "int64", "paths")
    # The forward pass stores scores and no back pointers: backtracking recomputes the one it needs at each step.
    best = ir.buffer((batch, steps, tags), dtype, "best")
    with ir.stage([batch], name="viterbi") as (row,):
        length = ir.let(ir.clamp(lengths[row].astype(ir.INDEX), 0, steps), "length")
        reached = ir.local([panels * width], dtype, "reached")
        with ir.loop(0, tags, Mode.VECTOR) as j:
            best[row, 0, j] = emissions[row, 0, j] + start[j]
        with ir.loop(1, length) as t:
            _advance(lambda i: best[row, t - 1, i], padded, width, reached)
            with ir.loop(0, tags, Mode.VECTOR) as j:
                best[row, t, j] = reached[j] + emissions[row, t, j]

        last, tag = ir.let(ir.maximum(length - 1, 0), "last"), ir.local((), ir.INDEX, "tag")
        scores[row] = _first_max(lambda j: best[row, last, j] + ir.select(length > 0, stop[j], 0), tags, tag)
        with ir.loop(0, last) as count:
            t, following = last - count, ir.let(ir.clamp(tag[()], 0, tags - 1), "following")
            paths[row, t] = following
            _first_max(lambda i: best[row, t - 1, i] + padded[i, following], tags, tag)
        paths[row, 0] = tag[()]
        with ir.loop(length, steps) as t:
            paths[row, t] = 0
    return [scores, paths]


@op(hidden=True)
def backtrack_beams(ids: Indices, parents: Indices) -> Tensor:
    """The [time, batch, beam] sequences that end in each beam. `parents` are the beams that each step continued."""
    message = f"the ids {list(ids.shape)} and their parents {list(parents.shape)} must both be [time, batch, beam]"
    ir.require(ids.rank == parents.rank == 3, message)
    steps, batch, beams = (agree(a, b, message) for a, b in zip(ids.shape, parents.shape, strict=True))
    sequences = ir.buffer((steps, batch, beams), ids.dtype, "sequences")
    with ir.stage((batch, beams), name="backtrack") as (row, last):
        beam = ir.local((), parents.dtype, "beam")
        beam[()] = last.astype(parents.dtype)
        with ir.loop(0, steps) as count:
            sequences[steps - 1 - count, row, last] = ids[steps - 1 - count, row, beam[()]]
            beam[()] = parents[steps - 1 - count, row, beam[()]]
    return sequences


def _advance(score_of: Callable[[Expr], Expr], transitions: Tensor, width: int, reached: Tensor) -> None:
    """A vector-matrix product over the (max, +) semiring."""
    with ir.loop(0, transitions.shape[1] // width) as panel:
        highest = ir.local([width], reached.dtype, "highest")
        with ir.loop(0, width, Mode.VECTOR) as j:
            highest[j] = -math.inf
        with ir.loop(0, transitions.shape[0]) as i, ir.loop(0, width, Mode.VECTOR) as j:
            score = score_of(i) + transitions[i, panel * width + j]
            highest[j] = ir.select(score > highest[j], score, highest[j])
        with ir.loop(0, width, Mode.VECTOR) as j:
            reached[panel * width + j] = highest[j]


def _first_max(score_of: Callable[[Expr], Expr], count: ir.Extent, position: Tensor) -> Expr:
    """Leave the position of the first largest score in `position`, and give that score."""
    highest = ir.local((), score_of(ir.const(0, ir.INDEX)).dtype, "highest")
    highest[()], position[()] = -math.inf, 0
    with ir.loop(0, count) as i:
        score = ir.let(score_of(i), "score")
        position[()] = ir.select(score > highest[()], i, position[()])
        highest[()] = ir.select(score > highest[()], score, highest[()])
    return highest[()]

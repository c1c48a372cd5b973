"""Attention: a product, a softmax along its rows and a second product, with no matrix of scores in memory."""

from __future__ import annotations

from cinn_py.ir import dtypes, estimate
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies.products import FEWEST_TASKS, blocks_that_pack, pack_at, sum_at
from cinn_py.schedules.strategies.steps import inline_all_but, run_epilogue, share_out, steps_in
from cinn_py.schedules.strategy import Call, Knobs
from cinn_py.target import Target
from cinn_py.tiles import rows_for


def attend(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    """A task packs the keys and values of one head. Then a few rows at a time go through all three ops."""
    softmax = call.feeder
    assert softmax is not None and softmax.feeder is not None
    scoring, scores, weights = softmax.feeder, softmax.arguments["x"], call.arguments["x"]
    keys, values = scoring.arguments["panels"], call.arguments["panels"]
    passes = [*softmax.reductions, *(softmax.tensor(name).stages[-1] for name in ("powers", "scale")), *weights.stages]
    inline_all_but(s, [*call.reductions, *scoring.reductions, *passes, *scores.stages, *keys.stages, *values.stages])
    itemsize = max(dtypes.itemsize(values.dtype), 4)
    *heads, rows, columns = s.loops(s.outputs[0])
    row_count, lanes = estimate(rows.extent), cpu.lanes(itemsize)
    work = estimate(scores.size) * estimate(keys.shape[-2] + columns.extent) / lanes

    # One tile high in both products: a partial tile in each block would be computed whole.
    height = knobs.size("rows", min(rows_for(row_count, x.shape[-1], itemsize, cpu) for x in (keys, values)))
    block, rows = s.split(rows, height)
    part, block = blocks_that_pack(s, block, height, -(-FEWEST_TASKS // max(steps_in(heads), 1)), knobs)
    task = share_out(s, [*heads, part], work)
    _multiply(s, call, rows, columns, knobs, cpu)
    for stage in reversed([stage for stage in s.stages if stage in passes]):
        s.compute_at(stage, block)
    for stage in passes:
        s.vectorize(s.loops(stage)[-1])
    s.compute_at(scores, block)
    *_, rows, columns = s.loops(scores)
    _multiply(s, scoring, rows, columns, knobs, cpu)
    for panels in (values, keys):
        if panels.stages:
            pack_at(s, panels, task, lanes)


def _multiply(s: Schedule, product: Call, rows: Loop, columns: Loop, knobs: Knobs, cpu: Target) -> None:
    panels = product.arguments["panels"]
    width, itemsize = panels.shape[-1], max(dtypes.itemsize(panels.dtype), 4)
    row_tile, row = s.split(rows, rows_for(estimate(rows.extent), width, itemsize, cpu))
    panel, column = s.split(columns, width)
    s.reorder(row_tile, panel, row, column)
    run_epilogue(s, product.reductions[-1], panel, row, column)
    sum_at(s, product, panel, knobs)

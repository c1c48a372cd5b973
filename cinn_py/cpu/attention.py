"""Attention: a GEMM, a softmax along its rows and a second GEMM, with no matrix of scores in memory."""

from collections.abc import Mapping

from cinn_py import ops
from cinn_py.cpu.gemm import (
    micro_kernel_at,
    pack_matrix,
    packed_matmul,
    packs_inside,
)
from cinn_py.graph import patterns
from cinn_py.graph.implementation import Implementation, Producer, ProducerOf
from cinn_py.graph.nodes import Node
from cinn_py.ir import dtypes, estimate
from cinn_py.ir.shapes import ceil_div
from cinn_py.ops.normalisation import SOFTMAX_PASSES
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies.common import (
    inline_all_but,
    run_epilogue,
    share_out,
    steps_in,
)
from cinn_py.schedules.strategies.cpu_model import MODEL
from cinn_py.schedules.strategies.panels import FEWEST_TASKS, pack_at, split_row_blocks
from cinn_py.schedules.strategies.register_tiles import rows_for
from cinn_py.schedules.strategy import Call, Knobs
from cinn_py.target import Target


def _absorb_scores(gemm: Node, producer_of: ProducerOf) -> Mapping[str, Producer] | None:
    """Matches a batched GEMM, a softmax along its rows, and `gemm` of that with the same batch."""
    weights = producer_of(gemm)
    if not weights or weights[0].op is not ops.softmax or not (scores := producer_of(weights[0])):
        return None
    scoring, softmax = scores[0], weights[0]
    if scoring.op is not packed_matmul or not all(map(patterns.is_elementwise, scores[1:])):
        return None
    shape, (_, axes) = softmax.results[0].shape, softmax.args
    has_one_batch = all(x.results[0].shape[:-2] == shape[:-2] and x.operands[1].rank > 3 for x in (scoring, gemm))
    return {"scores": scores, "softmax": weights} if has_one_batch and tuple(axes) == (len(shape) - 1,) else None


def attend(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    """Each task packs one head's keys and values, then runs both GEMMs and the softmax on a few rows at a time."""
    scoring, softmax = call.producers["scores"], call.producers["softmax"]
    scores, weights = softmax.arguments["x"], call.arguments["x"]
    keys, values = scoring.arguments["panels"], call.arguments["panels"]
    passes = [*softmax.reductions, *(softmax.tensor(name).stages[-1] for name in SOFTMAX_PASSES), *weights.stages]
    inline_all_but(s, [*call.reductions, *scoring.reductions, *passes, *scores.stages, *keys.stages, *values.stages])
    itemsize = max(dtypes.itemsize(values.dtype), 4)
    *heads, rows, columns = s.loops(s.outputs[0])
    row_count, lanes = estimate(rows.extent), cpu.lanes(itemsize)
    work = estimate(scores.size) * estimate(keys.shape[-2] + columns.extent) / lanes

    # A block is one register tile high in both GEMMs, since a partial tile in each block would be computed whole.
    height = knobs.size("rows", min(rows_for(row_count, x.shape[-1], itemsize, cpu) for x in (keys, values)))
    block, rows = s.split(rows, height)
    part, block = split_row_blocks(s, block, height, ceil_div(FEWEST_TASKS, max(steps_in(heads), 1)), knobs)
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


def _multiply(s: Schedule, gemm: Call, rows: Loop, columns: Loop, knobs: Knobs, cpu: Target) -> None:
    panels = gemm.arguments["panels"]
    width, itemsize = panels.shape[-1], max(dtypes.itemsize(panels.dtype), 4)
    row_tile, row = s.split(rows, rows_for(estimate(rows.extent), width, itemsize, cpu))
    panel, column = s.split(columns, width)
    s.reorder(row_tile, panel, row, column)
    run_epilogue(s, gemm.reductions[-1], panel, row, column)
    micro_kernel_at(s, gemm, panel, knobs)


ATTENTION = Implementation(
    anchors=(packed_matmul,),
    strategy=attend,
    absorb=_absorb_scores,
    packing=pack_matrix,
    packs_inside=packs_inside,
    conflict_stride=MODEL.conflict_stride,
)

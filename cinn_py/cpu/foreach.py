"""A `foreach` is one vector loop over a contiguous chunk, batched over the tensors of its lists."""

from cinn_py.graph.implementation import Batch, Implementation
from cinn_py.graph.nodes import Input, Node, make_node
from cinn_py.ir.entry import LENGTH
from cinn_py.ops.definition import BUILT_IN_OPS
from cinn_py.ops.lists import foreach, rows_of
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies.common import inline_all_but
from cinn_py.schedules.strategies.prefetching import prefetch_runs
from cinn_py.schedules.strategy import Call, Knobs
from cinn_py.target import Target


def batch_of_rows(node: Node) -> Batch:
    formula, operands, width, scalars, picks, settings = node.args
    chunks = [Input("", (LENGTH,), x.dtype) for x in operands[:width]]
    scalar = [] if scalars is None else [Input("", (), scalars.dtype)]
    arguments = []
    for i, (row, result) in enumerate(zip(rows_of(operands, width), node.results, strict=True)):
        arguments += [*((x, 0) for x in row), *((scalars, picks[i]) for _ in scalar), (result, 0)]
    return Batch(make_node(BUILT_IN_OPS[formula], *chunks, *scalar, *settings), arguments)


def by_vectors(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    inline_all_but(s, ())
    (result,), (lanes,) = s.outputs, s.loops(*s.outputs)
    s.vectorize(lanes)
    if call.outgrows_cache:
        s.stream(result)
        prefetch_runs(s, lanes)


FOREACH = Implementation(anchors=(foreach,), strategy=by_vectors, batch=batch_of_rows)

"""The definitions as written, in the interpreter, which refuses any access outside a tensor or before a write."""

import numpy as np
import pytest

from cinn_py import ir
from cinn_py.graph.nodes import Constant, nodes_of
from cinn_py.ir.expr import Const
from cinn_py.ir.stmt import Allocate, For, If
from cinn_py.ir.tensor import Role, stages_of
from tests.ops.cases import Cases
from tests.ops.rows import ROWS
from tests.ops.sampling import EFFORT, TINY, Draw


def nested(axes, body):
    for axis in reversed(axes):
        body = (For(axis, Const(0), axis.extent, ir.Mode.SERIAL, body),)
    return body


def unscheduled(traced, extra_inputs):
    stages, body = stages_of(traced.outputs), ()
    for stage in stages:
        steps = nested(stage.axes_with(Role.REDUCTION), (If(stage.where, stage.body),))
        body += nested([axis for axis, role in stage.axes.items() if role is not Role.REDUCTION], stage.init + steps)
    for tensor in {tensor for stage in stages for tensor in stage.outputs} - {*traced.outputs}:
        body = (Allocate(tensor, body),)
    return ir.Function("op", (*traced.operands, *extra_inputs), traced.outputs, body)


def interpreted(cases):
    feeds = cases.builder.feeds
    known = dict(zip(feeds, cases.arrays, strict=True))
    sizes = {dim: n for x in feeds for dim, n in zip(x.shape, known[x].shape, strict=True) if isinstance(dim, ir.Dim)}
    size_tellers = [ir.placeholder([dim], "bool") for dim in sizes]
    outputs = [value for value, _, _ in cases.outputs]

    def array_of(value):
        return value.array if isinstance(value, Constant) else known[value]

    for node in nodes_of(outputs):
        arrays = [*map(array_of, node.operands), *(np.zeros(n, "bool") for n in sizes.values())]
        known.update(zip(node.results, ir.interpret(unscheduled(node.traced, size_tellers), *arrays), strict=True))
    return list(map(array_of, outputs))


@pytest.mark.parametrize("name", ROWS)
def test_definition_stays_inside_its_tensors(name):
    row = ROWS[name]
    for case in range(4 * EFFORT):
        cases, dtype = Cases(), Draw((name, case)).pick(row.dtypes)
        cases.call(row, row.sample(Draw((name, "interpreted", case), dtype, TINY)), dtype)
        cases.check(interpreted(cases))

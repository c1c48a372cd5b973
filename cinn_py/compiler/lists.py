"""The kernel of a `foreach`: a plain vector loop over one stretch. `codegen/foreach.py` shares the list out."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace

from cinn_py import ir
from cinn_py.graph.foreach import rows_in
from cinn_py.graph.inference import exact_key
from cinn_py.graph.nodes import Node, Value
from cinn_py.graph.passes.buffers import View
from cinn_py.ir import dtypes
from cinn_py.ops.lists import row_kernel
from cinn_py.schedules import Schedule
from cinn_py.schedules.strategies.common import inline_all_but
from cinn_py.schedules.strategies.prefetching import prefetch_runs


def identity_of(node: Node) -> Hashable:
    formula, operands, _, _, _, settings = node.args
    return formula, operands[0].dtype, exact_key(settings)


def scheduled(node: Node, outgrows_cache: bool) -> tuple[Schedule, list[ir.Tensor]]:
    formula, operands, width, scalars, _, settings = node.args
    inputs, result = row_kernel(formula, operands, width, scalars, settings)
    s = Schedule([result])
    inline_all_but(s, ())
    s.vectorize(*s.loops(result))
    if outgrows_cache:
        s.stream(result)
        prefetch_runs(s, *s.loops(result))
    return s, inputs


def arguments_of(node: Node, views: Mapping[Value, View]) -> list[View]:
    """Row after row: the operands, the scalar and the result."""
    _, _, _, scalars, picks, _ = node.args
    arguments = []
    for i, (row, result) in enumerate(zip(rows_in(node), node.results, strict=True)):
        arguments += [views[x] for x in row]
        if scalars is not None:
            vector = views[scalars]
            arguments.append(replace(vector, offset=vector.offset + picks[i] * dtypes.itemsize(scalars.dtype)))
        arguments.append(views[result])
    return arguments

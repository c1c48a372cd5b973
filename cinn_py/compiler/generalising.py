"""Turns numbers in a kernel's spec into free dimensions, so that kernels which differ only in those are compiled once.

A trained scalar then changes no code, and a few kernels fold the weights of all layers.
"""

from typing import Any

import numpy as np

from cinn_py import ir, ops
from cinn_py.compiler import kernels
from cinn_py.compiler.workloads import GraphKernel
from cinn_py.cpu.direct_conv import pack_filters
from cinn_py.cpu.gemm import pack_matrix
from cinn_py.graph import patterns
from cinn_py.graph.nodes import Node
from cinn_py.ir.expr import Const, Dim, Expr
from cinn_py.ir.shapes import strides_of

_PACKINGS = (pack_matrix, pack_filters)
"""The last argument of each is the width of a panel."""
_SHORTEST_FREE_EXTENT, _HINT = 8, 400
_MOST_WRITTEN_DIGITS = 4
"""A scalar with more digits has probably been trained."""
_LARGEST_TRAINED = 1e9


class Generaliser:
    def __init__(self, workload: GraphKernel) -> None:
        self.sizes: dict[Dim, Expr] = {}
        """The value of each dimension that it has made."""
        self.frees_extents = workload.runs_once and _only_rearranges(workload)
        self._workload = workload
        self._extents: dict[ir.Extent, Dim] = {}

    def shape(self, shape: ir.Shape) -> ir.Shape:
        return tuple(map(self._extent, shape)) if self.frees_extents else shape

    def arguments(self, node: Node) -> tuple[Any, ...]:
        match node:
            case Node(ops.reshape, [x, shape]):
                return x, self.shape(shape)
            case Node(ops.full, [shape, float() as number, "float32"]) if self._is_trained(node, number):
                bits = int(np.float32(number).view("uint32"))
                return self.shape(shape), ir.bitcast(self._dim(bits).astype("uint32"), "float32"), "float32"
            case Node(ops.full, [shape, number, dtype]):
                return self.shape(shape), number, dtype
        if self.frees_extents and node.op in _PACKINGS:
            return *node.args[:-1], self._dim(node.args[-1] - 1) + 1
        return node.args

    def _extent(self, extent: ir.Extent) -> ir.Extent:
        if not isinstance(extent, int) or extent < _SHORTEST_FREE_EXTENT:
            return extent
        if extent not in self._extents:
            self._extents[extent] = self._dim(extent)
        return self._extents[extent]

    def _dim(self, value: int) -> Dim:
        self.sizes[dim := Dim(f"${len(self.sizes)}", _HINT)] = Const(value)
        return dim

    def _is_trained(self, full: Node, number: float) -> bool:
        """Whether a scalar looks trained, and its readers gain nothing from knowing it."""
        group = self._workload.short.group
        readers = [node.op for node in group.nodes if full.results[0] in node.operands]
        short = float(f"{number:.{_MOST_WRITTEN_DIGITS}g}")
        return (
            abs(number) < _LARGEST_TRAINED
            and np.float32(short) != np.float32(number)
            and not self._workload.group.batch
            and {*readers} <= {ops.add, ops.multiply, ops.reshape}
        )


def _only_rearranges(workload: GraphKernel) -> bool:
    """Whether a kernel is element-wise but for transposes and packing, so that it needs to know no extent."""
    group, views, _ = workload.short
    is_dense = all(views[x].strides == strides_of(x.shape) for x in (*group.inputs, *group.outputs))

    def rearranges(node: Node) -> bool:
        if node.op is ops.reshape:
            before, after = ([n for n in x.shape if n != 1] for x in (node.operands[0], node.results[0]))
            return before == after
        if node.op in _PACKINGS:
            return node is group.nodes[-1]
        return node.op in (ops.transpose, ops.full) or (patterns.is_elementwise(node) and not node.op.sets_geometry)

    is_plain = not workload.group.batch and not group.implementation and kernels.is_quick(group)
    return is_plain and is_dense and all(map(rearranges, group.nodes))

"""Classifies an op as injective, element-wise and so on, from its computes. This decides what fuses with what."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from cinn_py.graph.inference import TracedOp, cached_analysis
from cinn_py.graph.nodes import Node
from cinn_py.ir import estimate
from cinn_py.ir.expr import Const, Expr, Load, Prim, Var, is_size
from cinn_py.ir.rewriting import accesses, expressions, subexpressions
from cinn_py.ir.shapes import size_of
from cinn_py.ir.stmt import Store
from cinn_py.ir.tensor import Stage, Table, stages_of
from cinn_py.ops.broadcasting import broadcast_position


@cached_analysis
def is_injective(traced: TracedOp) -> bool:
    """Whether the op's one result is a formula of a few operand elements, with no reduction, so it can be inlined."""
    stages = stages_of(traced.outputs)
    is_formula = len(traced.outputs) == 1 and not any(stage.init or stage.is_routine for stage in stages)
    return is_formula and not traced.has_own_kernel


def is_elementwise(node: Node) -> bool:
    """Whether the op treats every position alike for any shapes: it has no axes or sizes among its settings."""
    return not node.op.sets_geometry and _reads_in_place(node.traced)


@cached_analysis
def _reads_in_place(traced: TracedOp) -> bool:
    stages = [stage for stage in stages_of(traced.outputs) if stage.axes or stage.inputs]
    return is_injective(traced) and bool(traced.operands) and all(map(_is_aligned, stages))


def _non_size_nodes(roots: Iterable[Expr]) -> Iterator[Expr]:
    """The subexpressions of `roots`, skipping formulas of sizes, which a long chain of ops makes long."""
    return (e for e in subexpressions(roots, lambda e: not is_size(e)) if not is_size(e))


def _is_aligned(stage: Stage) -> bool:
    nodes = list(_non_size_nodes(expressions(stage.body)))
    if any(isinstance(arg, Var) for e in nodes if not isinstance(e, Load) for arg in e.args):
        return False
    result = stage.outputs[0]
    reads = [e for e in nodes if isinstance(e, Load) and e.tensor is not result]
    if any(read.tensor.rank > result.rank or isinstance(read.tensor, Table) for read in reads):
        return False
    if any(read is not read.tensor[broadcast_position(read.tensor.shape, list(stage.axes))] for read in reads):
        return False
    return all(
        any(read.tensor.rank >= -axis and read.tensor.shape[axis] == result.shape[axis] for read in reads)
        for axis in range(-result.rank, 0)
    )


@cached_analysis
def reads_per_element(traced: TracedOp) -> int:
    """The most places at which one element's formula reads any one tensor."""
    reads = [Counter(x.tensor for x in accesses(stage.body)) for stage in stages_of(traced.outputs)]
    return math.prod(max(counts.values(), default=1) for counts in reads)


@cached_analysis
def only_moves(traced: TracedOp) -> bool:
    """Whether the op is injective and does no arithmetic on its elements."""
    values = [stmt.value for stage in stages_of(traced.outputs) for stmt in stage.body if isinstance(stmt, Store)]
    return is_injective(traced) and all(isinstance(value, Load | Const) and not value.has_check for value in values)


def may_skip_elements(node: Node) -> bool:
    """Whether the op might leave some element of a fused producer unevaluated."""
    if not is_injective(node.traced):
        return not node.op.is_axiswise
    nodes = _non_size_nodes(e for stage in stages_of(node.traced.outputs) for e in expressions(stage.body))
    return not is_elementwise(node) or any(isinstance(e, Prim) and e.op == "select" for e in nodes)


@cached_analysis
def divides_positions(traced: TracedOp) -> bool:
    """Whether the op's indices hold quotients or remainders, which can prevent contiguous vector loads."""
    indexes = [i for stage in stages_of(traced.outputs) for access in accesses(stage.body) for i in access.args]
    return any(isinstance(e, Prim) and e.op in ("floordiv", "mod") for e in _non_size_nodes(indexes))


@cached_analysis
def reductions_in(traced: TracedOp) -> int:
    """The estimated number of steps in all the op's reductions."""
    stages = [stage for stage in stages_of(traced.outputs) if stage.init]
    return sum(estimate(size_of(axis.extent for axis in stage.axes if axis.extent is not None)) for stage in stages)


@cached_analysis
def can_fail(traced: TracedOp) -> bool:
    """Whether the op checks its data at run time, and so may end the call with an error."""
    return any(e.has_check for stage in stages_of(traced.outputs) for e in (stage.where, *expressions(stage.body)))

"""What strategies read off a stage: its cost, and how its axes walk through memory."""

import math
from collections.abc import Sequence

from cinn_py.ir import dtypes, estimate, indices
from cinn_py.ir.dtypes import INDEX
from cinn_py.ir.expr import Const, Expr, Extent, Load, Prim, Var, is_size
from cinn_py.ir.rewriting import expressions, statements, subexpressions
from cinn_py.ir.shapes import as_extent, offset_of
from cinn_py.ir.stmt import Allocate, Body, For, If, Mode, While
from cinn_py.ir.values import TRANSCENDENTALS
from cinn_py.schedules.borders import is_border
from cinn_py.schedules.nest import Nest

_COSTS = {**dict.fromkeys(TRANSCENDENTALS, 16), **dict.fromkeys(("div", "sqrt", "floordiv", "mod"), 8)}
_TYPICAL_TRIPS = 64


def extent_of(axis: Var) -> Extent:
    return as_extent(axis.extent)


def step_cost(nest: Nest) -> int:
    """About how many instructions one step of the innermost loop takes, beside its loads and stores."""
    return sum(map(instructions, subexpressions(expressions(nest.body)))) + 8 * _trips(nest.body)


def instructions(e: Expr) -> int:
    """About how many instructions the operation at the root of `e` takes, unless it is a load, an index or a size."""
    return _COSTS.get(e.op, 1) if isinstance(e, Prim) and e.dtype != INDEX and not is_size(e) else 0


def _trips(body: Body) -> int:
    """About how often the bodies of the loops in `body` run, in all."""
    total = 0
    for stmt in body:
        if isinstance(stmt, For | While):
            is_bounded = isinstance(stmt, For) and math.isfinite(stmt.end.hi)
            count = int(stmt.end.hi) if isinstance(stmt, For) and is_bounded else _TYPICAL_TRIPS
            total += max(count, 0) * max(_trips(stmt.body), 1)
        elif isinstance(stmt, If | Allocate):
            total += _trips(stmt.body)
    return total


def has_inner_loops(nest: Nest) -> bool:
    return any(isinstance(stmt, For | While) for stmt in statements(nest.body))


def parallel_steps(nest: Nest) -> int:
    """About how many steps the parallel loops inside a routine have, if it has any."""
    loops = [stmt for stmt in statements(nest.body) if isinstance(stmt, For) and stmt.mode is Mode.PARALLEL]
    return max((max(estimate(loop.end), 1) for loop in loops if is_size(loop.end)), default=0)


def widest_element(nest: Nest) -> int:
    return max(dtypes.itemsize(access.dtype) for access in nest.accesses)


def period(nest: Nest, axis: Var) -> int:
    """After how many steps of `axis` the quotients and remainders of positions fall into the same pattern again."""
    divisors = []
    for e in subexpressions(expressions(nest.body)):
        match e:
            case Prim("floordiv" | "mod", [x, Const(divisor)]) if e.dtype == INDEX and axis in x.free:
                divisors.append(divisor)
    return min(divisors, default=1)


def gathers(nest: Nest, axis: Var) -> bool:
    """Whether `axis` gathers: each of its steps loads an index of its own from data."""
    positions = subexpressions(index for access in nest.accesses for index in access.args)
    return any(isinstance(e, Load) and axis in e.free for e in positions)


def borders(nest: Nest, axis: Var) -> list[Prim]:
    """The tests, clamps and wraps of the position on `axis`, which peeling can remove from the interior."""
    nodes = subexpressions((nest.where, *expressions(nest.body)))
    return [e for e in nodes if isinstance(e, Prim) and axis in e.free and is_border(e)]


def has_border_tests(nest: Nest, axis: Var) -> bool:
    return any(e.dtype != INDEX for e in borders(nest, axis))


def has_fixed_strides(nest: Nest, axes: Sequence[Var]) -> bool:
    return all(isinstance(stride(access, axis), Const) for access in nest.accesses for axis in axes)


def stride(access: Load, var: Var) -> Expr | None:
    """How many elements `access` moves at each step of `var`, unless that varies."""
    slope, rest = indices.collect(offset_of(access.args, access.tensor.strides), var)
    return None if var in rest.free or any(isinstance(source, Var) for source in slope.free) else slope


def largest_read(nest: Nest) -> Load | None:
    reads = [access for access in nest.accesses if access.tensor in nest.reads]
    return max(reads, key=lambda access: estimate(access.tensor.size), default=None)


def is_consecutive(access: Load | None, axis: Var) -> bool:
    step = None if access is None else stride(access, axis)
    return isinstance(step, Const) and abs(step.value) == 1


def is_run(access: Load, outer: Var, inner: Var) -> bool:
    """Whether the two axes, if fused, would walk `access` at a steady stride."""
    far, near = stride(access, outer), stride(access, inner)
    return far is not None and near is not None and far is near * extent_of(inner)


def continues(nest: Nest, outer: Var, inner: Var) -> bool:
    """Whether the two axes, if fused, would still walk every tensor at a steady stride."""
    pair = {outer, inner}
    for e in subexpressions(expressions((If(nest.where, nest.body),))):
        if isinstance(e, Load):
            if not is_run(e, outer, inner):
                return False
        elif e.dtype != INDEX and any(arg.dtype == INDEX and arg.free & pair for arg in e.args):
            return False
    return True


def aligned_axis(reader: Nest, producer: Nest, var: Var) -> Var | None:
    """The axis of `producer` at which `reader` always reads position `var`."""
    reads = [access for access in reader.accesses if access.tensor in producer.stage.outputs]
    rank = producer.stage.outputs[0].rank
    return next((producer.axes[i] for i in range(rank) if all(read.args[i] is var for read in reads)), None)

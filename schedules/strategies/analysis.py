"""What the structural strategy reads off a stage: its cost, and how its loops walk through memory."""

import math
from collections.abc import Sequence

from cinn_py.ir import dtypes, estimate, indices
from cinn_py.ir.dtypes import INDEX
from cinn_py.ir.expr import Const, Expr, Load, Prim, Var, is_size
from cinn_py.ir.rewriting import expressions, statements, subexpressions
from cinn_py.ir.shapes import offset_of
from cinn_py.ir.stmt import Allocate, Body, For, If, Mode, While
from cinn_py.ir.values import TRANSCENDENTALS
from cinn_py.schedules.nest import Loop, Nest

_COSTS = {**dict.fromkeys(TRANSCENDENTALS, 16), **dict.fromkeys(("div", "sqrt", "floordiv", "mod"), 8)}
_TYPICAL_TRIPS = 64


def step_cost(nest: Nest) -> int:
    """About how many instructions one step of the innermost loop takes, beside its loads and stores."""
    nodes = subexpressions(expressions(nest.body))
    cost = sum(_COSTS.get(e.op, 1) for e in nodes if isinstance(e, Prim) and e.dtype != INDEX)
    return cost + 8 * _trips(nest.body)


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


def period(nest: Nest, loop: Loop) -> int:
    """After how many steps of `loop` the quotients and remainders in the indices fall into the same pattern again."""
    divisors = []
    for e in subexpressions(nest.accesses):
        match e:
            case Prim("floordiv" | "mod", [x, Const(divisor)]) if e.dtype == INDEX and loop.var in x.free:
                divisors.append(divisor)
    return min(divisors, default=1)


def gathers(nest: Nest, loop: Loop) -> bool:
    """Whether `loop` gathers: each of its steps loads an index of its own from data."""
    positions = subexpressions(index for access in nest.accesses for index in access.args)
    return any(isinstance(e, Load) and loop.var in e.free for e in positions)


def has_fixed_strides(nest: Nest, loops: Sequence[Loop]) -> bool:
    return all(isinstance(stride(access, loop.var), Const) for access in nest.accesses for loop in loops)


def stride(access: Load, var: Var) -> Expr | None:
    """How many elements `access` moves at each step of `var`, unless that varies."""
    slope, rest = indices.collect(offset_of(access.args, access.tensor.strides), var)
    return None if var in rest.free or any(isinstance(source, Var) for source in slope.free) else slope


def largest_read(nest: Nest) -> Load | None:
    reads = [access for access in nest.accesses if access.tensor in nest.reads]
    return max(reads, key=lambda access: estimate(access.tensor.size), default=None)


def is_consecutive(access: Load | None, loop: Loop) -> bool:
    step = None if access is None else stride(access, loop.var)
    return isinstance(step, Const) and abs(step.value) == 1


def continues(nest: Nest, outer: Loop, inner: Loop) -> bool:
    """Whether the two loops, if fused, would still walk every tensor at a steady stride."""
    pair = {outer.var, inner.var}
    for e in subexpressions(expressions((If(nest.where, nest.body),))):
        if isinstance(e, Load):
            far, near = stride(e, outer.var), stride(e, inner.var)
            if far is None or near is None or far is not near * inner.extent:
                return False
        elif e.dtype != INDEX and any(arg.dtype == INDEX and arg.free & pair for arg in e.args):
            return False
    return True


def aligned_axis(reader: Nest, producer: Nest, var: Var) -> Var | None:
    """The axis of `producer` at which `reader` always reads position `var`."""
    reads = [access for access in reader.accesses if access.tensor in producer.stage.outputs]
    rank = producer.stage.outputs[0].rank
    return next((producer.axes[i] for i in range(rank) if all(read.args[i] is var for read in reads)), None)

"""Broadcasting in which a symbolic size may be 1, for front ends whose files do not say which sizes are equal.

The ops themselves broadcast only an extent that is known to be 1. Here an operand is expanded first (`stretch_axes`),
but only along axes where some call could need it, since that prevents fusing an epilogue into its anchor op.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

from cinn_py import ir, ops
from cinn_py.graph.nodes import Result, Value, apply, dims_in, nodes_of
from cinn_py.graph.patterns import is_elementwise
from cinn_py.ir import Dim, Expr, Extent, Shape
from cinn_py.ir.expr import Affine, Const, Prim
from cinn_py.ir.rewriting import substitution
from cinn_py.ir.shapes import as_extent
from cinn_py.ir.values import as_expr
from cinn_py.ops import control
from cinn_py.ops.broadcasting import is_one, may_be_one
from cinn_py.ops.movement import stretch_axes

Sizes = Mapping[int, Extent]
"""The extents that some axes must be expanded to, by their positions counted from the end."""

_PROBED_SIZES = range(1, 65)
_DEEPEST_REMAKE = 6


def broadcast_together(*operands: Value) -> list[Value]:
    """Expands the operands of an element-wise op, so that their extents are equal unless known to be 1."""
    return list(map(_stretched, operands, _sizes_to_meet(operands, 0)))


def broadcast_batches(x: Value, y: Value) -> list[Value]:
    """Broadcasts the batch axes of a matmul's operands against each other."""
    return list(map(_stretched, (x, y), _sizes_to_meet((x, y), 2)))


def stretched_to(x: Value, shape: Sequence[Extent]) -> Value:
    """Expands the symbolic axes of `x` that may be 1, for an op that broadcasts it to `shape`."""
    axes = range(-min(x.rank, len(shape)), 0)
    return _stretched(x, {axis: shape[axis] for axis in axes if _may_grow(x.shape[axis], shape[axis])})


def expand(x: Value, shape: Sequence[Extent]) -> Value:
    """`x` broadcast to `shape`."""
    x = stretched_to(x, shape)
    return x if x.shape == tuple(shape) else apply(ops.broadcast_to, x, shape)


def joint_shape(*shapes: Shape) -> list[Extent]:
    """The shape that `shapes` broadcast to. It is `expand` that checks that they do."""
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return [functools.reduce(_joint_extent, extents) for extents in columns][::-1]


def settled_extents(outputs: Sequence[Value]) -> dict[Expr, Expr]:
    """Maps each broadcast extent that a later op requires to equal one of its members to that member.

    An attention mask may have a length of its own, but the matmul with the values shows that the scores never grow.
    """
    nodes, settled = nodes_of(outputs), dict[Expr, Expr]()
    if any(node.op in (control.branch, control.loop) for node in nodes):  # not every requirement holds in every call
        return settled
    for requirement in (requirement for node in nodes for requirement in node.traced.requirements):
        match requirement.condition:
            case Prim("eq", (Affine(args=(a, b), coefficients=(1, -1) | (-1, 1), constant=0), _)):
                settled |= {joint: part for joint, part in ((a, b), (b, a)) if _members(part) < _members(joint)}
    return settled


def _sizes_to_meet(operands: Sequence[Value], kept_axes: int) -> list[Sizes]:
    sizes: list[dict[int, Extent]] = [{} for _ in operands]
    for axis in range(-max(x.rank for x in operands), -kept_axes):
        present = [(x, own) for x, own in zip(operands, sizes, strict=True) if x.rank >= -axis]
        joint = functools.reduce(_joint_extent, [x.shape[axis] for x, _ in present])
        for x, own in present:
            if _may_grow(x.shape[axis], joint) and not _is_pyramid_level(x, axis, joint):
                own[axis] = joint
    return list(sizes)


def _stretched(x: Value, sizes: Sizes) -> Value:
    outer = {axis: size for axis, size in sizes.items() if axis < -1}
    if outer and (remade := _made_stretched(x, outer)):
        x, sizes = remade, {axis: size for axis, size in sizes.items() if axis == -1}
    return apply(stretch_axes, x, list(sizes), list(sizes.values())) if sizes else x


def _made_stretched(x: Value, sizes: Sizes, depth: int = _DEEPEST_REMAKE) -> Value | None:
    """Rebuilds attention scores or a sum of embeddings from expanded operands, so that they stay in one kernel."""
    sizes = {axis: size for axis, size in sizes.items() if x.rank >= -axis and not is_one(x.shape[axis])}
    if not sizes:
        return x
    if not isinstance(x, Result) or not depth:
        return None
    if x.op is ops.matmul and all(operand.rank > 2 and operand.shape[:-2] == x.shape[:-2] for operand in x.args):
        batch = {axis: size for axis, size in sizes.items() if axis < -2}
        return apply(ops.matmul, _stretched(x.args[0], sizes), _stretched(x.args[1], batch))
    if x.op is ops.embedding and x.args[0].rank == 2:
        table, ids, *settings = x.args
        return apply(ops.embedding, table, _stretched(ids, {axis + 1: n for axis, n in sizes.items()}), *settings)
    if not is_elementwise(x.node):
        return None
    remade = {operand: _made_stretched(operand, sizes, depth - 1) for operand in dict.fromkeys(x.node.operands)}
    return None if None in remade.values() else apply(x.op, *x.node.arguments(remade.__getitem__))


def _joint_extent(m: Extent, n: Extent) -> Extent:
    if is_one(m) or is_one(n):
        return n if is_one(m) else m
    if not _may_grow(n, m):
        return n if isinstance(n, int) or _may_grow(m, n) else m
    if not _may_grow(m, n):
        return m
    # One canonical chain for each set of members, so that meeting a member again adds nothing. The longest comes last,
    # where it is written only once.
    *others, joint = sorted(_members(m) | _members(n), key=lambda member: (len(str(member)), str(member)))
    for member in reversed(others):
        joint = ir.select(member == 1, joint, member)
    return as_extent(joint)


def _members(extent: Extent) -> frozenset[Extent]:
    """The extents that were broadcast together to give this one."""
    match extent:
        case Prim("select", (test, rest, member)) if test is (member == 1):
            return _members(rest) | {member}
    return frozenset([extent])


@functools.lru_cache(maxsize=1024)
def _may_grow(extent: Extent, other: Extent) -> bool:
    """Whether a symbolic `extent` can be 1 in a call in which `other` is not."""
    if is_one(extent) or not may_be_one(extent) or is_one(other) or _members(other) <= _members(extent):
        return False
    dims = dims_in([extent])
    if dims_in([other]) != dims:
        return True
    # Two formulas of the same dimensions, such as a size and what padding and cropping make of it, are usually equal
    # beyond what can be proved. Joining them anyway would double the length of the formula in every layer.
    return any(_value(extent, probe) == 1 and _value(other, probe) not in (1, None) for probe in _probes(dims))


def _probes(dims: Sequence[Dim]) -> Iterator[dict[Dim, int]]:
    hints = {dim: dim.hint for dim in dims}
    yield hints
    for size in _PROBED_SIZES:
        yield dict.fromkeys(dims, size)
        for dim in dims if len(dims) > 1 else ():
            yield from (hints | {dim: size}, dict.fromkeys(dims, 1) | {dim: size})


def _value(extent: Extent, sizes: Mapping[Dim, int]) -> int | None:
    """Evaluates `extent` at `sizes`. Returns None if it is negative, since such a call fails earlier."""
    value = as_extent(substitution({dim: Const(size) for dim, size in sizes.items()})(as_expr(extent)))
    return value if isinstance(value, int) and value >= 0 else None


def _is_pyramid_level(x: Value, axis: int, other: Extent) -> bool:
    """Whether a convolution makes `x` from a downsampled image, and `other` is the same level reached another way.

    The two differ only for an image no larger than the level's stride, which is not worth losing the fused epilogue.
    """
    dims, size = dims_in([x.shape[axis]]), ir.estimate(x.shape[axis])
    if len(dims) != 1 or dims_in([other]) != dims or not size == ir.estimate(other) < dims[0].hint:
        return False
    pending, seen = [x], set[Value]()
    while pending:
        if isinstance(value := pending.pop(), Result) and value not in seen:
            seen.add(value)
            if value.op is ops.conv:
                return True
            if value.op is ops.transpose or is_elementwise(value.node):
                pending += [operand for operand in value.node.operands if operand.size == x.size]
    return False

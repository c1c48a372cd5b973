"""The new values that updates in place compute. `graph/passes/inplace.py` decides where they are written."""

from collections.abc import Sequence

from cinn_py import ir
from cinn_py.ir import INDEX, Expr, Extent, Tensor, dtypes
from cinn_py.ir.expr import Checked, Const
from cinn_py.ir.shapes import replaced
from cinn_py.ops.broadcasting import broadcast_position, require_broadcast, same_dtype, widen
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Axis, Bits, Floats, Indices, Size, Tensors


def _require_shape(name: str, x: Tensor, shape: ir.Shape) -> None:
    message = f"`{name}` must have the shape {list(shape)}, not {list(x.shape)}"
    ir.require(x.rank == len(shape), message)
    ir.require(ir.all_of(a == b for a, b in zip(x.shape, shape, strict=True)), message)


@op(hidden=True, overwrites=lambda v, m, **_: [[], [v], [m]])
def lamb(grad: Floats, v: Floats, m: Floats, param: Floats, numbers: Tensors) -> Sequence[Tensor]:
    """LAMB's update, and the new `v` and `m`. Each of the last two reads its own old value, and not the other's."""
    dtype = same_dtype(grad, v, m, param)
    _require_shape("v", v, grad.shape)
    _require_shape("m", m, grad.shape)
    require_broadcast(param.shape, grad.shape)
    for x in numbers:
        ir.require(x.size == 1, f"a coefficient must have one element, and one has the shape {list(x.shape)}")
    exact = [x[[0] * x.rank].astype("float64") for x in numbers]
    beta1, rest1, beta2, rest2, epsilon, _, use_weight, decay = (x.astype(dtypes.widened(dtype)) for x in exact)
    # In float32, 1 - beta**steps would lose a third of its digits in the first steps.
    corrections = ir.compute(
        (), lambda: tuple([(1 - ir.pow(exact[i], exact[5])).astype(beta1.dtype) for i in (0, 2)]), "correction"
    )

    def element(*at: Expr) -> tuple[Expr, ...]:
        g, weight = widen(grad[at]), widen(param[broadcast_position(param.shape, at)])
        second, first = widen(v[at]) * beta2 + g * g * rest2, widen(m[at]) * beta1 + g * rest1
        direction = (first / corrections[0][()]) / (ir.sqrt(second / corrections[1][()]) + epsilon)
        return tuple([x.astype(dtype) for x in (direction + weight * decay * use_weight, second, first)])

    return ir.compute(v.shape, element, "lamb")


@op(hidden=True)
def checked_runs(indices: Indices, mask: Bits | None, count: int, extent: Size, longest: Size) -> Tensor:
    """The start and the length of each of `count` runs on an axis of `extent`. One that is masked is empty."""
    _require_shape("indices", indices, (count, 2) if indices.rank > 1 else (count,))
    if mask is not None:
        _require_shape("mask", mask, (count,))
    runs = ir.buffer((count, 2), "int64", "runs")
    with ir.stage([count], ordered=[0], name="check") as (i,):
        flag = ir.const(1, "int64") if mask is None else mask[i].astype("int64")
        given = (indices[i, 0] if indices.rank > 1 else indices[i]).astype("int64")
        length = ir.cast(indices[i, 1] if indices.rank > 1 else longest, "int64")
        start = ir.select(given < 0, given + extent, given)
        runs[i, 0] = runs[i, 1] = 0
        _refuse((flag < 0) | (flag > 1), flag, "a mask value is {value}, and must be 0 or 1")
        with ir.when(flag == 1):
            _refuse((length < 0) | (length > longest), length, "a length of {value} is negative or above the update's")
            _refuse((start < 0) | (start > extent - length), given, "the run that starts at {value} leaves its axis")
            runs[i, 0], runs[i, 1] = start, length
    return runs


def _refuse(is_wrong: Expr, value: Expr, message: str) -> None:
    with ir.when(is_wrong):
        ir.let(Checked(value, Const(0), f"scatter_list: {message}"))  # nothing is a position on an empty axis


@op(hidden=True, overwrites=lambda x, **_: [[x]], in_place={"copies": False})
def write_run(x: Tensor, updates: Tensor, runs: Indices, which: Indices, axis: Axis, copies: bool = True) -> Tensor:
    """`x`, with the run number `which` along `axis` taken from `updates[which]`.

    `which` is data, so that one kernel serves a whole list. Without `copies`, the result must lie where `x` does.
    """
    ir.require(updates.rank == x.rank + 1, f"`updates` must have one more axis than {list(x.shape)}")
    part = replaced(x.shape, axis, updates.shape[1 + axis])
    _require_shape("updates", updates, (runs.shape[0], *part))
    result = ir.buffer(x.shape, same_dtype(x, updates), "written")
    if copies:
        with ir.stage(x.shape, name="copy") as at:
            result[at] = x[at]
    row = _position(which[()], runs.shape[0])
    with ir.stage(part[:axis], name="write") as outer:
        start, length = (ir.let(runs[row, column].astype(INDEX)) for column in (0, 1))

        def write(at: tuple[Expr, ...]) -> None:
            if len(at) == x.rank:
                result[replaced(at, axis, start + at[axis])] = updates[(row, *at)]
                return
            mode = ir.Mode.VECTOR if len(at) == x.rank - 1 else ir.Mode.SERIAL
            with ir.loop(0, length if len(at) == axis else part[len(at)], mode) as i:
                write((*at, i))

        write(outer)
    return result


def _position(value: Expr, extent: Extent) -> Expr:
    """Data that is known to be in range, and so needs no check that could end the call."""
    return ir.clamp(value.astype(INDEX), 0, extent - 1)

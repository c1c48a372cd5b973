"""In-place methods. Each gives new values, and the Variables that its `targets` names are rebound to them."""

import numpy as np

from cinn_py import ops
from cinn_py.errors import ArgumentError, DTypeError, ShapeError
from cinn_py.frontend.netbuilder.methods.definition import Anything, Floats, Numbers, Tensor, Tensors, method, plain
from cinn_py.graph.composite.layers import as_index
from cinn_py.graph.nodes import Constant, Result, Value, apply, make_node
from cinn_py.ir import dtypes
from cinn_py.ops.broadcasting import is_one
from cinn_py.ops.parameters import normal_axis
from cinn_py.ops.updates import checked_runs, lamb, write_run


@method(targets=lambda arguments: [arguments["ref"]])
def assign(ref: Tensor, value: Tensor) -> Value:
    """Write `value`, a number or a tensor of the same shape and dtype, into `ref`, and give `ref`."""
    if value.dtype != ref.dtype:
        raise DTypeError(f"`value` is {value.dtype}, and `ref` is {ref.dtype}; cast it")
    is_number = isinstance(value, Result) and value.op is ops.full and not value.rank
    if not is_number and [*map(is_one, value.shape)] != [*map(is_one, ref.shape)]:
        raise ShapeError(f"`value` must have the shape {list(ref.shape)}, not {list(value.shape)}")
    return plain.broadcast_to(value, ref.shape)  # which compares the other extents, the free ones at run time


@method(targets=lambda arguments: [arguments["ref"]])
def assign_add(ref: Numbers, value: Numbers) -> Value:
    """Add `value`, which broadcasts to its shape, to `ref`, and give `ref`."""
    plain.broadcast_to(value, ref.shape)  # `ref` must not grow
    return plain.broadcast_to(ref + value, ref.shape)


@method(targets=lambda arguments: arguments["refs"])
def scatter_list(
    refs: Tensors, indices: Anything, updates: Tensor, mask: Anything = None, axis: int = -2
) -> list[Value]:
    """Write `updates[i]` into `refs[i]` as a run along `axis` of `updates`, unless `mask[i]` is 0, and give `refs`.

    `indices` holds the start of each run, or a row of its start and its length.
    """
    inner = normal_axis(axis, updates.rank) - 1
    if inner < 0:
        raise ShapeError("`axis` cannot be the first of `updates`, which counts the tensors")
    for ref in refs:
        if ref.shape != refs[0].shape or ref.rank != updates.rank - 1:
            raise ShapeError("`refs` must have one shape, with one axis fewer than `updates`")
    flags = None if mask is None else _whole_numbers("mask", mask, (dtypes.BOOL, *dtypes.INTEGERS))
    starts = as_index(_whole_numbers("indices", indices, dtypes.INTEGERS))
    runs = apply(checked_runs, starts, flags, len(refs), refs[0].shape[inner], updates.shape[1 + inner])
    return [apply(write_run, ref, updates, runs, Constant(np.array(i)), inner) for i, ref in enumerate(refs)]


def _whole_numbers(name: str, given: object, allowed: tuple[str, ...]) -> Value:
    if not isinstance(given, Value | np.ndarray):
        raise ArgumentError(f"`{name}` must be a Variable or an array, not {type(given).__name__}")
    value = given if isinstance(given, Value) else Constant(given)
    if value.dtype not in allowed:
        raise DTypeError(f"`{name}` must hold whole numbers, not {value.dtype}")
    return value


@method(targets=lambda arguments: [None, arguments["v"], arguments["m"]])
def lamb_apply_optimizer_assign(
    grad: Floats,
    v: Floats,
    m: Floats,
    param: Floats,
    beta1: Anything,
    one_minus_beta1: Anything,
    beta2: Anything,
    one_minus_beta2: Anything,
    epsilon: Anything,
    steps: Anything,
    use_weight: Anything,
    weight_decay: Anything,
) -> list[Value]:
    """Advance LAMB's moments `v` and `m` in place, and give `[update, v, m]`.

    The last eight arguments are numbers or tensors of one element.
    """

    def coefficient(given: object) -> Value:
        given = Constant(given) if isinstance(given, np.ndarray) else given
        if not isinstance(given, Value):
            return plain.full((), given, "float64")  # bfloat16 would round 0.999 to 1
        if given.dtype != grad.dtype:
            raise DTypeError(f"a coefficient is {given.dtype}, and `grad` is {grad.dtype}; cast them to one dtype")
        return given

    given = (beta1, one_minus_beta1, beta2, one_minus_beta2, epsilon, steps, use_weight, weight_decay)
    update, *moments = make_node(lamb, grad, v, m, param, [*map(coefficient, given)]).results
    return [update, moments[0], plain.broadcast_to(moments[1], m.shape)]

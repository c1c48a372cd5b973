"""Products of matrices and vectors."""

import functools

from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import number_of, require_fixed
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.broadcasts import broadcast_batches, stretched_to
from cinn_py.graph.composite.layers import swap_last_axes
from cinn_py.graph.nodes import Value
from cinn_py.ir.shapes import size_of


@converter("matmul", "matmul_v2", "bmm", into="matmul")
def matmul(b: Builder, op: Call) -> Value:
    x = swap_last_axes(op.x, op.attribute("transpose_x", "trans_x", "transpose_X", default=False))
    y = swap_last_axes(op.y, op.attribute("transpose_y", "trans_y", "transpose_Y", default=False))
    alpha = op.attribute("alpha", default=1)
    product = b.matmul(*broadcast_batches(x, y))
    return product if alpha == 1 else product * number_of(alpha, x.dtype)


@converter("mul", "matmul_with_flatten", into="matmul")
def flattening_matmul(b: Builder, op: Call) -> Value:
    x, y = op.x, op.y
    rows, inner = x.shape[: op.integer("x_num_col_dims", default=1)], op.integer("y_num_col_dims", default=1)
    length, columns = size_of(y.shape[:inner]), y.shape[inner:]
    product = x.reshape([size_of(rows), size_of(x.shape[len(rows) :])]) @ y.reshape([length, size_of(columns)])
    return product.reshape([*rows, *columns])


@converter("mv", into="matmul")
def matrix_by_vector(b: Builder, op: Call) -> Value:
    return op.x @ op.tensor(1, "Vec")


@converter("dot", into="reduce_sum")
def dot(b: Builder, op: Call) -> Value:
    return b.reduce_sum(op.x * op.y, -1)


@converter("addmm", "baddbmm", into="matmul")
def scaled_product_plus(b: Builder, op: Call) -> Value:
    product = op.tensor(1, "X") @ op.tensor(2, "Y")
    addend = stretched_to(op.tensor(0, "Input"), product.shape)
    return product * op.attribute("alpha", "Alpha") + addend * op.attribute("beta", "Beta")


@converter("linear_v2", into="matmul")
def linear(b: Builder, op: Call) -> Value:
    w = swap_last_axes(op.tensor(1, "weight"), op.attribute("transpose_weight", default=False))
    return op.tensor(0, "input") @ w + op.tensor(2, "bias")


@converter("bilinear", "bilinear_tensor_product", into="matmul")
def bilinear(b: Builder, op: Call) -> Value:
    product, bias = b.einsum("bi,oij,bj->bo", op.x, op.tensor(2, "Weight"), op.y), op.optional(3, "Bias")
    return product if bias is None else product + bias


@converter("einsum", into="matmul")
def einsum(b: Builder, op: Call) -> Value:
    return b.einsum(op.attribute("equation"), *op.tensors(0, "Operands"))


@converter("multi_dot", into="matmul")
def multi_dot(b: Builder, op: Call) -> Value:
    return functools.reduce(b.matmul, op.tensors(0, "X"))


@converter("matrix_power", into="matmul")
def matrix_power(b: Builder, op: Call) -> Value:
    x, exponent = op.x, op.integer("n")
    if exponent < 0:
        raise UnsupportedError("a negative power is not implemented")
    result = x if exponent else b.broadcast_to(b.eye(x.shape[-1], dtype=x.dtype), x.shape)
    for bit in f"{exponent:b}"[1:]:
        result = result @ result @ x if bit == "1" else result @ result
    return result


@converter("kron", into="multiply")
def kronecker(b: Builder, op: Call) -> Value:
    rank = max(op.x.rank, op.y.rank)
    outer, inner = ([*[1] * (rank - x.rank), *x.shape] for x in (op.x, op.y))
    blocks = b.expand_dims(op.x.reshape(outer), range(1, 2 * rank, 2))
    product = blocks * b.expand_dims(op.y.reshape(inner), range(0, 2 * rank, 2))
    return b.reshape(product, [m * n for m, n in zip(outer, inner, strict=True)])


@converter("cross", into="multiply")
def cross(b: Builder, op: Call) -> Value:
    x, y, axis = op.x, op.y, op.integer("axis", "dim")
    if axis == 9:  # Unset: the first axis of length 3.
        axis = next(axis for axis, extent in enumerate(x.shape) if require_fixed(extent) == 3)
    return b.roll(x, -1, axis) * b.roll(y, 1, axis) - b.roll(x, 1, axis) * b.roll(y, -1, axis)

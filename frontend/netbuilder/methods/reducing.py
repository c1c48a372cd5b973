"""Methods that combine the elements along an axis: reductions, sorts, matrix products and triangular systems."""

from cinn_py import ir, ops
from cinn_py.errors import DTypeError, ShapeError
from cinn_py.frontend.netbuilder.methods.definition import Floats, Numbers, Tensor, Tensors, composite, method, plain
from cinn_py.graph.composite import einsum
from cinn_py.graph.composite.layers import at_least_1d, swap_last_axes
from cinn_py.graph.nodes import Value, apply, make_node
from cinn_py.ir.shapes import size_of
from cinn_py.ops.definition import BUILT_IN_OPS
from cinn_py.ops.parameters import Ints, Size, normal_axis

composite(einsum.einsum, xs=Tensors)


def _offer_reduction(name: str) -> None:
    def reduction(x: Tensor, axis: Ints | None = (), keepdim: bool = False) -> Value:
        if name in ("reduce_all", "reduce_any") and x.dtype != "bool":
            raise DTypeError(f"`x` must be bool, not {x.dtype}; compare it with 0")
        return at_least_1d(apply(BUILT_IN_OPS[name], at_least_1d(x), axis or None, keepdim))

    reduction.__doc__ = f"{BUILT_IN_OPS[name].__doc__} An empty `axis` means every axis."
    method(name, dim="axis", keep_dim="keepdim")(reduction)


for _name in ("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_all", "reduce_any"):
    _offer_reduction(_name)


@method(keepdim="keep_dim")
def argmax(x: Tensor, axis: int, keep_dim: bool = False) -> Value:
    """The int32 position along `axis` of the first NaN, or else of the first largest element."""
    return at_least_1d(plain.argmax(at_least_1d(x), axis, keep_dim, "int32"))


@method(keepdim="keep_dim")
def argmin(x: Tensor, axis: int, keep_dim: bool = False) -> Value:
    """The int32 position along `axis` of the first NaN, or else of the first smallest element."""
    return at_least_1d(plain.argmin(at_least_1d(x), axis, keep_dim, "int32"))


@method(x="operand")
def sort(operand: Tensor, axis: int = -1, is_ascend: bool = True) -> Value:
    """The elements in order along `axis`. NaN is the largest."""
    return plain.reshape(plain.sort(at_least_1d(operand), axis, not is_ascend), operand.shape)


@method(x="operand")
def argsort(operand: Tensor, axis: int = -1, is_ascend: bool = True) -> list[Value]:
    """Two int32 tensors: where each element of `sort` comes from, and where each of `operand` goes. It is stable."""
    order = plain.argsort(at_least_1d(operand), axis, not is_ascend, "int32")
    ranks = plain.argsort(order, axis, False, "int32")
    return [plain.reshape(order, operand.shape), plain.reshape(ranks, operand.shape)]


@method()
def top_k(x: Tensor, k: Size, axis: int = -1, largest: bool = True) -> list[Value]:
    """The `k` largest or smallest elements along `axis`, or all if there are fewer, and their int64 positions."""
    x = at_least_1d(x)
    count = ir.minimum(k, x.shape[normal_axis(axis, x.rank)])
    return list(make_node(ops.top_k, x, count, axis, largest).results)


@method()
def matmul(x: Numbers, y: Numbers, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1.0) -> Value:
    """The matrix product, with NumPy's batching, times `alpha`."""
    product = at_least_1d(swap_last_axes(x, transpose_x) @ swap_last_axes(y, transpose_y))
    return product if alpha == 1 else product * alpha


@method()
def mul(x: Numbers, y: Numbers, x_num_col_dims: int = 1, y_num_col_dims: int = 1, is_infer: bool = False) -> Value:
    """The matrix product of operands whose first so many axes are their rows. With `is_infer`, `y` is transposed."""
    product = _as_matrix(x, x_num_col_dims) @ swap_last_axes(_as_matrix(y, y_num_col_dims), is_infer)
    columns = y.shape[:y_num_col_dims] if is_infer else y.shape[y_num_col_dims:]
    return plain.reshape(product, (*x.shape[:x_num_col_dims], *columns))


def _as_matrix(x: Value, row_axes: int) -> Value:
    if not 0 < row_axes <= x.rank:
        raise ShapeError(f"the rows of {list(x.shape)} are from 1 to {x.rank} of its axes, not {row_axes}")
    return plain.reshape(x, (size_of(x.shape[:row_axes]), size_of(x.shape[row_axes:])))


@method()
def triangular_solve(
    input1: Floats,
    input2: Floats,
    left_side: bool = True,
    upper: bool = False,
    transpose_a: bool = False,
    unit_diagonal: bool = False,
) -> Value:
    """The X of `A X = B`, or of `X A = B`. A is the lower or `upper` triangle of `input1`, and B is `input2`."""
    on_right = not left_side  # X A = B is Aᵀ Xᵀ = Bᵀ
    flips = transpose_a != on_right
    a, b = swap_last_axes(input1, flips), swap_last_axes(input2, on_right)
    return swap_last_axes(plain.triangular_solve(a, b, upper != flips, unit_diagonal), on_right)

"""Matrix products and triangular systems."""

from cinn_py.errors import ShapeError
from cinn_py.frontend.netbuilder.methods.definition import Floats, Numbers, Tensors, composite, method, plain
from cinn_py.graph.composite import einsum
from cinn_py.graph.composite.layers import at_least_1d, swap_last_axes
from cinn_py.graph.nodes import Value
from cinn_py.ir.shapes import size_of

composite(einsum.einsum, xs=Tensors)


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

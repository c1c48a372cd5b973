"""New tensors and copies. Memory that PyTorch leaves uninitialised holds zeros."""

from typing import Any

from cinn_py import ir
from cinn_py.frontend.torch.converters.common import Operand, as_value, b, fill, require_fixed
from cinn_py.frontend.torch.preconditions import require_fit
from cinn_py.frontend.torch.registry import AtenCall, converter
from cinn_py.frontend.torch.tensors import example_of, is_complex
from cinn_py.graph.nodes import Value
from cinn_py.ir import dtypes
from cinn_py.ir.shapes import size_of


@converter("empty.memory_format", "empty_strided", "empty_permuted", "empty_like", takes_complex=True)
@converter("new_empty_strided", "_efficientzerotensor", takes_complex=True)
def empty(op: AtenCall, *_: Any) -> Value:
    return fill(op.shape, 0, op.dtype)


@converter("full", "full_like", "fill.Scalar")
def full(op: AtenCall, _shape: Any, value: Operand, *_: Any) -> Value:
    """PyTorch lets a single element of a half type overflow."""
    is_lenient = size_of(op.shape) == 1 and op.dtype in dtypes.HALVES
    return fill(op.shape, value if is_lenient else require_fit(op.name, value, op.dtype), op.dtype)


@converter("scalar_tensor", "prims.scalar_tensor")
def scalar_tensor(op: AtenCall, value: Operand, *_: Any) -> Value:
    return as_value(value, op.dtype)


@converter("arange.start_step")
def arange(op: AtenCall, start: Operand, _end: Operand, step: Operand, *_: Any) -> Value:
    wide = "float64" if op.dtype in dtypes.FLOATS else "int64"
    return as_value(start, wide) + b.arange(0, op.shape[0], 1, wide) * as_value(step, wide)


@converter("alias", "clone", "detach", "lift_fresh_copy", "resolve_conj", "resolve_neg", takes_complex=True)
@converter("prims.copy_strided", takes_complex=True)
def same(_: AtenCall, x: Value, *_settings: Any) -> Value:
    return x


@converter("_to_copy", "prims.convert_element_type", takes_complex=True)
def to_copy(op: AtenCall, x: Value, *_: Any) -> Value:
    return _like_result(op, x, op.node.args[0])


@converter("copy", "copy_.default", takes_complex=True)
def copy(op: AtenCall, _target: Value, source: Operand, _non_blocking: bool) -> Value:
    return fill(op.shape, _like_result(op, source, op.node.args[1]), op.dtype)


def _like_result(op: AtenCall, x: Any, arg: Any) -> Any:
    """Convert `x` to complex if the result is complex, and to real otherwise."""
    was_complex = is_complex(example_of(arg))
    if was_complex == is_complex(op.examples[0]):
        return x
    if was_complex:
        return b.reduce_any(x, -1) if op.dtype == dtypes.BOOL else b.unstack(x, -1)[0]
    real = as_value(x, op.dtype)
    return b.stack([real, fill(real.shape, 0, op.dtype)], -1)


@converter("view.dtype")
def view_dtype(op: AtenCall, x: Value, _dtype: Any) -> Value:
    source, target = ("uint8" if dtype == dtypes.BOOL else dtype for dtype in (x.dtype, op.dtype))
    parts = dtypes.itemsize(target) // dtypes.itemsize(source)
    return b.bitcast(as_value(b.reshape(x, [*op.shape, parts]) if parts > 1 else x, source), target)


@converter("resize_", "resize")
def resize(op: AtenCall, x: Value, *_: Any) -> Value:
    """The first elements of `x`, and zeros if there are too few."""
    growth: ir.Extent = require_fixed(size_of(op.shape) - x.size, "the change of size")
    return b.pad(x.flatten(), [0], [(0, growth)])

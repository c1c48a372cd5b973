"""Python's numbers: sizes, elements read from tensors, arithmetic on those, and assertions about them."""

from typing import Any

from cinn_py import ir
from cinn_py.frontend.torch.converters.common import Operand, as_value, b, refuse_where
from cinn_py.frontend.torch.registry import AtenCall, converter
from cinn_py.graph.nodes import Value, apply
from cinn_py.ir.values import as_expr
from cinn_py.ops.requirements import refusing

_OPERATORS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"},
    **{"mod": "remainder", "neg": "negative", "abs": "abs", "sym_max": "maximum", "sym_min": "minimum"},
    **{"and_": "bitwise_and", "or_": "bitwise_or", "sym_not": "logical_not", "sym_float": "identity"},
    **{"sqrt": "sqrt", "_sym_sqrt": "sqrt"},
}
_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "sym_int": "trunc"}


@converter(*(f"python.{name}" for name in _OPERATORS))
def python_operator(op: AtenCall, *operands: Operand) -> Value:
    values = [as_value(x, op.dtype) for x in operands]
    if op.name in ("truediv", "floordiv", "mod"):
        values[1] = refuse_where(op, values[1], b.equal(values[1], 0), "division by zero")
    return getattr(b, _OPERATORS[op.name])(*values)


@converter(*(f"python.{name}" for name in _ROUNDINGS))
def python_rounding(op: AtenCall, x: Operand) -> Value:
    return getattr(b, _ROUNDINGS[op.name])(as_value(x, "float64"))


@converter("python.sym_ite")
def python_choice(op: AtenCall, condition: Operand, x: Operand, y: Operand) -> Value:
    return b.where(as_value(condition, "bool"), as_value(x, op.dtype), as_value(y, op.dtype))


@converter("_local_scalar_dense")
def item(_: AtenCall, x: Value) -> Value:
    return b.reshape(x, ())


@converter("sym_size.int", "sym_numel", "sym_stride.int", "sym_storage_offset", "sym_is_contiguous", takes_complex=True)
def measure(op: AtenCall, *_: Any) -> ir.Extent:
    """PyTorch already has a formula for each of these, with the strides that eager mode would give the tensor."""
    return op.sizes.extent(op.examples[0])


@converter("cinn_py.refusing")
def precondition(_: AtenCall, x: Value, is_wrong: Value, message: str) -> Value:
    return apply(refusing, x, is_wrong, message)


@converter("_assert_scalar", "_assert_async")
def assert_scalar(op: AtenCall, condition: Operand, message: str = "an assertion has failed") -> None:
    if isinstance(condition, Value):
        condition = op.sizes.builder.size_from(as_value(condition, "bool"), 1) > 0
    op.sizes.require(as_expr(condition), message)


@converter("_assert_tensor_metadata", "sym_constrain_range_for_size", takes_complex=True)
def assert_metadata(*_: Any) -> None:
    """The executable checks the shapes and dtypes of its inputs, from which all others follow."""

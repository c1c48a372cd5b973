"""The ops on tensor arrays, and PIR's stand-in for a variable with no value."""

from cinn_py import ir
from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.arrays import TensorArray
from cinn_py.frontend.paddle.blocks import UNASSIGNED
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.nodes import Value
from cinn_py.ir.shapes import as_extent
from cinn_py.ops.parameters import normal_axis


@converter("pir:unassigned")
def unassigned(b: Builder, op: Call) -> Value:
    return UNASSIGNED


@converter("create_array")
def create_array(b: Builder, op: Call) -> Value:
    op.ignore("dtype")
    return TensorArray()


@converter("array_write", "write_to_array")
def write(b: Builder, op: Call) -> Value:
    array = _require_array(op.overwritten("Out") if op.is_legacy else op.array(0))
    return array.write(b, op.size(2, "I"), op.tensor(1, "X"))


@converter("array_read", "read_from_array", "slice_array_dense")
def read(b: Builder, op: Call) -> Value:
    return _array(op).read(b, b.reshape(op.tensor(1, "I"), ()))


@converter("array_length", "lod_array_length")
def length(b: Builder, op: Call) -> Value:
    return b.full([1], _array(op).length, "int64")


@converter("array_pop")
def pop(b: Builder, op: Call) -> tuple[Value, Value]:
    array, index = _array(op), op.integer("index")
    item = array.read(b, b.full((), index, "int64"))
    if index == -1:
        return array.without_last(b), item
    others = b.arange(0, as_extent(ir.maximum(array.length - 1, 0)))
    others += b.cast(b.greater_equal(others, index if index >= 0 else array.length + index), "int64")
    return array.take(b, others), item


@converter("array_to_tensor", "tensor_array_to_tensor", results=("Out", "OutIndex"))
def to_tensor(b: Builder, op: Call) -> tuple[Value, Value | None]:
    array, axis = _array(op), op.integer("axis", default=0)
    if op.attribute("use_stack", default=False):
        return array.stack(b, axis), None
    if array.items.rank == 1:  # Scalars are joined as if each had one element.
        return array.stack(b, 0), b.full([array.length], 1, "int32")
    axis = normal_axis(axis, array.items.rank - 1)
    return array.concat(b, axis), array.extents(b, axis).astype("int32")


def _array(op: Call) -> TensorArray:
    return _require_array(op.array(0, "X"))


def _require_array(value: Value | None) -> TensorArray:
    if not isinstance(value, TensorArray):
        raise UnsupportedError("its operand is not known to be a tensor array")
    return value

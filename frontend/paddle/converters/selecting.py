"""Ops whose results have as many elements as the data says."""

from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import largest_or
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.broadcasts import broadcast_together
from cinn_py.graph.composite.dynamic import Distinct
from cinn_py.graph.nodes import Value


@converter("nonzero", "where_index")
def nonzero(b: Builder, op: Call) -> Value:
    return b.nonzero(op.tensor(0, "Condition"))


@converter("masked_select")
def masked_select(b: Builder, op: Call) -> Value:
    return b.masked_select(*broadcast_together(op.x, op.tensor(1, "Mask")))


@converter("unique", results=("Out", "Indices", "Index", "Counts"))
def unique(b: Builder, op: Call) -> tuple[Value, ...]:
    if not op.attribute("is_sorted", default=not op.is_legacy):
        raise UnsupportedError("is_sorted=False is not implemented")
    return tuple(_distinct(b, op, consecutive=False))


@converter("unique_consecutive", results=("Out", "Index", "Counts"))
def unique_consecutive(b: Builder, op: Call) -> tuple[Value, ...]:
    values, _, inverse, counts = _distinct(b, op, consecutive=True)
    return values, inverse, counts


def _distinct(b: Builder, op: Call, consecutive: bool) -> Distinct:
    op.ignore("return_index", "return_inverse", "return_counts")
    values, *numbers = b.unique(op.x, next(iter(op.integers("axis", default=())), None), consecutive)
    return Distinct(values, *(x.astype(op.dtype("dtype", default="int64")) for x in numbers))


@converter("bincount", into="scatter")
def bincount(b: Builder, op: Call) -> Value:
    x, weights = op.x.astype("int64"), op.optional(1, "Weights")
    x = b.provided(b.greater_equal(x, 0), x, "it cannot count negative numbers")
    length = b.size_from(b.maximum(largest_or(b, x, -1) + 1, op.size(2, "minlength", default=0)))
    dtype = "int64" if weights is None else "float32" if weights.dtype == "float32" else "float64"
    added = 1 if weights is None else weights.astype(dtype).reshape(x.shape)
    return b.scatter(b.full([length], 0, dtype), x, added, 0, "add")

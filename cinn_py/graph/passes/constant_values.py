"""The values of small constant expressions, for rules that are safe only for some. Folding comes after the rules."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py import ops
from cinn_py.graph.nodes import Constant, Value, nodes_of

_IN_NUMPY: dict[ops.Op[Any], Callable[..., Any]] = {
    ops.add: np.add,
    ops.subtract: np.subtract,
    ops.multiply: np.multiply,
    ops.divide: np.divide,
    ops.negative: np.negative,
    ops.sqrt: np.sqrt,
    ops.rsqrt: lambda x: 1 / np.sqrt(x),
    ops.transpose: np.transpose,
    ops.reshape: np.reshape,
    ops.cast: np.asarray,
    ops.full: np.full,
}


def approximate_value(value: Value) -> NDArray[Any] | None:
    """Evaluates plain arithmetic on constants in NumPy, or returns None. It only guides choices, never results."""
    found: dict[Value, NDArray[Any]] = {}

    def array_of(x: Value) -> NDArray[Any]:
        return x.array if isinstance(x, Constant) else found[x]

    if not value.is_constant:
        return None
    for node in nodes_of([value]):
        if node.op not in _IN_NUMPY or node.results[0].dtype not in ("float32", "float64"):
            return None
        with np.errstate(all="ignore"):
            found[node.results[0]] = np.asarray(_IN_NUMPY[node.op](*node.arguments(array_of)))
    return array_of(value)

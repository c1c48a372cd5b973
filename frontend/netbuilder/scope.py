"""Where CINN's programs keep their data."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py import ir
from cinn_py.errors import AllocationError, ArgumentError, DTypeError, ShapeError, UnsupportedError
from cinn_py.frontend.netbuilder.targets import Target, check_target
from cinn_py.frontend.netbuilder.types import dtype_name
from cinn_py.graph.nodes import Constant, Value
from cinn_py.specs import numpy_dtype


class Tensor:
    """A handle on the data of one variable, which starts as zeros. bfloat16 enters and leaves as uint16."""

    def __init__(self) -> None:
        self._name, self._dtype = "tensor", "float32"
        self._shape: ir.Shape = ()
        self._array: NDArray[Any] | None = None  # replaced but never written to, so it may be shared
        self._is_constant = False

    def shape(self) -> list[ir.Extent]:
        return list(self._shape if self._array is None else self._array.shape)

    def set_type(self, type: object) -> None:
        """Change the dtype, converting the data."""
        self._dtype = dtype_name(type)
        if self._array is not None:
            self._array = self._array.astype(numpy_dtype(self._dtype), copy=False)

    def numpy(self, target: Target | None = None) -> NDArray[Any]:
        """A copy of the data."""
        check_target(target)
        array = contents(self).copy()
        return array.view(np.uint16) if self._dtype == "bfloat16" else array

    def from_numpy(self, array: NDArray[Any], target: Target | None = None) -> None:
        """Copy in an array of the same dtype and number of elements."""
        check_target(target)
        if self._is_constant:
            raise UnsupportedError(f"{self._name} is a constant or a weight, so it is compiled in and cannot change")
        self._array = conform_array(array, self._name, self._shape, self._dtype).copy()

    def __repr__(self) -> str:
        return f"<Tensor {self._name}: {self._dtype}{self.shape()}>"


class Scope:
    """Tensors by name."""

    def __init__(self) -> None:
        self._tensors: dict[str, Tensor] = {}

    def var_names(self) -> list[str]:
        return list(self._tensors)

    def get_tensor(self, name: str, target: Target | None = None) -> NDArray[Any]:
        """A copy of the data, as an array."""
        if str(name) not in self._tensors:
            raise ArgumentError(f"the scope has no tensor called {name}; `var_names()` lists those it has")
        return self._tensors[str(name)].numpy(target)


def new_tensor(name: str, value: Value, array: NDArray[Any] | None = None) -> Tensor:
    """A handle for a value of the graph. It keeps `array`, which must not change afterwards."""
    tensor = Tensor()
    tensor._name, tensor._shape, tensor._dtype, tensor._array = name, value.shape, value.dtype, array
    if isinstance(value, Constant):
        tensor._array, tensor._is_constant = value.array, True
    return tensor


def contents(tensor: Tensor) -> NDArray[Any]:
    """The data as compiled code takes it, not copied."""
    if tensor._array is not None:
        return tensor._array
    if (shape := _known(tensor._shape)) is None:
        raise ShapeError(f"{tensor!r} has a free dimension and no data yet; fill the inputs with `from_numpy` and run")
    try:
        return np.zeros(shape, numpy_dtype(tensor._dtype))
    except (MemoryError, ValueError):
        raise AllocationError(f"{tensor!r} is too large to allocate") from None


def conform_array(data: object, name: str, shape: ir.Shape, dtype: str) -> NDArray[Any]:
    """Check and reshape `data` for the variable `name`. CINN takes any shape with the right number of elements."""
    declared = f"{name} is {dtype}{list(shape)}"
    if not isinstance(data, np.ndarray | np.generic):
        raise ArgumentError(f"{declared}, but its data is a {type(data).__name__}; give a NumPy array")
    array = np.asarray(data)
    if dtype == "bfloat16" and array.dtype == np.uint16:
        array = array.view(numpy_dtype(dtype))
    if array.dtype.name != dtype:
        raise DTypeError(f"{declared}, but its data is {array.dtype.name}; convert that with `astype`")
    try:
        return array if (known := _known(shape)) is None else array.reshape(known)
    except ValueError:
        raise ShapeError(f"{declared}, but its data is {list(array.shape)}, another number of elements") from None


def _known(shape: ir.Shape) -> list[int] | None:
    extents = [extent for extent in shape if isinstance(extent, int)]
    return extents if len(extents) == len(shape) else None

"""Runs the programs that fold constants, and remembers their results while some executable holds them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from cinn_py.runtime import weights
from cinn_py.runtime.executable import Executable
from cinn_py.runtime.image import Image
from cinn_py.specs import numpy_dtype

_MOST_REMEMBERED = 32


class _Large(NamedTuple):
    """A result that is a weight, which this does not keep alive."""

    digest: str
    shape: tuple[int, ...]
    dtype: Any

    def array(self) -> NDArray[Any] | None:
        weight = weights.held(self.digest)
        return None if weight is None else weight.data.view(self.dtype).reshape(self.shape)


class _Folder(Executable):
    """An executable that works in the given arenas."""

    def __init__(self, image: Image, threads: int, arenas: list[memoryview]) -> None:
        super().__init__(image, threads)
        self._idle_arenas = arenas

    def write_to(self, position: int, place: NDArray[Any]) -> None:
        """Makes `place` the memory of an output."""
        self._planner.foreign_outputs[position] = lambda _: lambda: place


_results: dict[str | None, Sequence[NDArray[Any] | _Large]] = {}


def earlier_results(key: str | None) -> list[NDArray[Any]] | None:
    """What `run_into_weights` gave for this key, if all of that is still in memory."""
    found = [x.array() if isinstance(x, _Large) else x for x in _results.get(key, ())]
    arrays = [array for array in found if array is not None]
    return arrays if arrays and len(arrays) == len(found) else None


def run_into_weights(
    image: Image, threads: int, arenas: list[memoryview], inputs: Sequence[NDArray[Any]], key: str | None
) -> list[NDArray[Any]]:
    """A large result is written where it will stay, or dropped if the process holds its like."""
    executable = _Folder(image, threads, arenas)
    kinds = [(tuple(map(int, spec.shape)), numpy_dtype(spec.dtype)) for spec in executable.outputs]
    sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in kinds]
    large = [position for position, size in enumerate(sizes) if size >= weights.SMALLEST]
    places = dict(zip(large, weights.reserve([sizes[position] for position in large]), strict=True))
    for position, place in places.items():
        executable.write_to(position, place)
    results = list(executable(*inputs))
    for result in results:
        result.flags.writeable = False
    remembered: list[NDArray[Any] | _Large] = [*results]
    for position, place in places.items():
        weight, (shape, dtype) = weights.adopt(place), kinds[position]
        results[position] = weight.data.view(dtype).reshape(shape)
        remembered[position] = _Large(weight.digest, shape, dtype)
    if key is not None and places:
        _results[key] = remembered
    for oldest in list(_results)[:-_MOST_REMEMBERED]:
        _results.pop(oldest, None)
    return results

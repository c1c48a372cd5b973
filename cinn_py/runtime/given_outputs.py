"""`out=`: the arrays that a caller supplies for a call to fill."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py.errors import ArgumentError, DTypeError, ShapeError
from cinn_py.runtime.call_plan import CallPlan, Shape
from cinn_py.runtime.image import Image
from cinn_py.specs import TensorSpec, numpy_dtype


def writing_to(out: object, inputs: Sequence[NDArray[Any]], plan: CallPlan, image: Image) -> CallPlan:
    """A plan for one call, whose outputs are those of `out`."""
    outputs = _outputs(out, inputs, plan, image)
    return replace(plan, output_makers=(), make_list=lambda: outputs)


def _outputs(out: object, inputs: Sequence[NDArray[Any]], plan: CallPlan, image: Image) -> tuple[Any, ...]:
    """The arrays of `out`, once they are checked, with a fresh one in place of each None."""
    given = tuple(out) if isinstance(out, list | tuple) else (out,)
    if len(given) != len(image.outputs):
        names = ", ".join(repr(spec.name) for spec in image.outputs)
        raise ArgumentError(f"`out` has {len(given)} arrays; give one, or None, for each of the outputs {names}")
    taken = list(inputs)
    for position, (array, spec, shape) in enumerate(zip(given, image.outputs, plan.output_shapes, strict=True)):
        if array is None:
            continue
        if position in image.handed_over:
            raise ArgumentError(f"the size of output {spec.name!r} depends on the data; give None for it in `out`")
        _check(array, spec, shape)
        if any(np.may_share_memory(array, other) for other in taken):
            raise ArgumentError(f"`out` for {spec.name!r} overlaps an input or another output; give it its own memory")
        taken.append(array)
    if len(taken) == len(inputs) + len(given):
        return given
    makers = zip(given, plan.output_makers, strict=True)
    fresh = plan.make_list() if plan.make_list else [x is None and make() for x, make in makers]
    return tuple([new if array is None else array for array, new in zip(given, fresh, strict=True)])


def _check(array: object, spec: TensorSpec, shape: Shape) -> None:
    if not isinstance(array, np.ndarray):
        raise ArgumentError(f"`out` for {spec.name!r} must be a NumPy array, not {type(array).__name__}")
    if array.dtype != numpy_dtype(spec.dtype):
        raise DTypeError(f"`out` for {spec.name!r} must be {spec.dtype}, not {array.dtype}")
    if array.shape != shape:
        raise ShapeError(f"`out` for {spec.name!r} has shape {list(array.shape)}, but must have shape {list(shape)}")
    if not array.flags.carray:
        raise ArgumentError(f"`out` for {spec.name!r} must be writable, contiguous and aligned, as from np.empty")

"""Turns what the caller passed into the arrays that generated code can read."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py.errors import ArgumentError, DTypeError
from cinn_py.runtime.memory import too_large
from cinn_py.specs import TensorSpec, numpy_dtype


def in_order(specs: Sequence[TensorSpec], positional: Sequence[object], named: Mapping[str, object]) -> tuple[Any, ...]:
    """One value for each input, matched as Python matches the arguments of a function.

    A mapping as the only positional value holds inputs by name.
    """
    if len(positional) == 1 and isinstance(feeds := positional[0], Mapping) and not named:
        positional, named = (), feeds
    if not named and len(positional) == len(specs):
        return tuple(positional)

    def refusal(problem: str) -> ArgumentError:
        expected = f"the inputs are {'; '.join(map(str, specs))}" if specs else "there are no inputs"
        return ArgumentError(f"{problem}: {expected}")

    names = [spec.name for spec in specs]
    if len(positional) > len(names):
        raise refusal(f"too many inputs ({len(positional)} for {len(names)})")
    values = dict(zip(names, positional, strict=False))
    for name, value in named.items():
        if name not in names:
            raise refusal(f"no input is named {name!r}")
        if name in values:
            raise refusal(f"input {name!r} was given both by position and by name")
        values[name] = value
    if missing := [name for name in names if name not in values]:
        raise refusal(f"no value was given for {', '.join(map(repr, missing))}")
    return tuple([values[name] for name in names])


def conform(value: object, spec: TensorSpec) -> NDArray[Any]:
    """`value` as a contiguous, aligned array whose dtype is the very object `numpy_dtype` gives. Copies if it must."""
    array = _as_array(value, spec)
    dtype = numpy_dtype(spec.dtype)
    if array.dtype != dtype and array.dtype.newbyteorder() != dtype:
        raise DTypeError(
            f"input {spec.name!r} must be {spec.dtype}, not {array.dtype.name}; "
            f"convert it with .astype({'ml_dtypes.bfloat16' if spec.dtype == 'bfloat16' else repr(spec.dtype)})"
        )
    try:
        return array.astype(dtype, order="C", copy=not array.flags.aligned).view(dtype)
    except MemoryError:
        raise too_large(f"a contiguous copy of input {spec.name!r}", array.nbytes) from None


def require_uncopied(array: NDArray[Any], value: object, spec: TensorSpec) -> None:
    """Refuses an input that is updated in place if `conform` had to copy it."""
    if array.size and not np.may_share_memory(array, _as_array(value, spec)):
        raise ArgumentError(
            f"input {spec.name!r} is updated in place, so it must be an array that is contiguous, aligned and in "
            "native byte order; keep it in one from np.ascontiguousarray"
        )


def array_of_tensor(tensor: Any) -> NDArray[Any]:
    """Views a PyTorch tensor as an array. `Tensor.numpy` has no bfloat16, and forbids any later resize."""
    torch, tensor = sys.modules["torch"], tensor.resolve_conj().resolve_neg()
    if tensor.dtype == torch.bfloat16 and not tensor.requires_grad:  # DLPack refuses a gradient in clear words
        return np.from_dlpack(tensor.view(torch.int16)).view(numpy_dtype("bfloat16"))
    return np.from_dlpack(tensor)


def _as_array(value: Any, spec: TensorSpec) -> NDArray[Any]:
    try:
        if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
            return array_of_tensor(value)
        if hasattr(value, "__array__"):
            return np.asarray(value)
        if hasattr(value, "__dlpack__"):
            return np.from_dlpack(value)
        leaf_types = set(_leaf_types(value))
        if leaf_types <= {bool, int, float, complex if "complex" in spec.dtype else float}:
            return _from_numbers(value, leaf_types, spec)
        array = np.asarray(value)
    except DTypeError:
        raise
    except (ArithmeticError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"input {spec.name!r} cannot be read as an array of {spec.dtype}: {error}") from error
    if array.dtype.kind in "OSU":
        remedy = "; a dict of inputs must be the only argument" if isinstance(value, Mapping) else ""
        raise ArgumentError(f"input {spec.name!r} must be an array of {spec.dtype}, not {value!r:.60}{remedy}")
    return array


def _from_numbers(value: object, leaf_types: set[type], spec: TensorSpec) -> NDArray[Any]:
    """Converts Python numbers to the dtype of the input, provided that they are of its kind."""
    is_whole = "float" not in spec.dtype and "complex" not in spec.dtype
    if is_whole and (misfits := leaf_types - {bool, bool if spec.dtype == "bool" else int}):
        found = "floats" if float in misfits else "ints"
        raise DTypeError(f"input {spec.name!r} must be {spec.dtype}, but it holds Python {found}; convert them first")
    with np.errstate(over="raise"):
        return np.array(value, numpy_dtype(spec.dtype))


def _leaf_types(value: object) -> Iterator[type]:
    if isinstance(value, list | tuple | range):
        for item in value:
            yield from _leaf_types(item)
    else:
        yield type(value)

"""The arrays that go in and out of a model: read from files, made up, or saved."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from zipfile import BadZipFile, ZipFile
from zlib import error as DecompressionError

import numpy as np

from cinn_py.cli import models
from cinn_py.cli.options import Shapes
from cinn_py.compiler.samples import Array, random_inputs
from cinn_py.errors import ArgumentError
from cinn_py.runtime.executable import Executable
from cinn_py.runtime.inputs import in_order
from cinn_py.specs import TensorSpec


def executable_and_inputs(
    model: str, sources: Sequence[str], options: models.Build, seed: int = 0
) -> tuple[Executable, tuple[Array, ...]]:
    """The build that `compile` makes with these options, whatever the inputs are. Random ones are sized by its hints.

    A saved executable has no shapes left to fix, so there --shape only sizes the random inputs.
    """
    shapes: Shapes = options["shapes"]
    if models.is_saved(model) and not sources:
        options = options | {"shapes": {}}
    subject, build = models.opened(model, options)
    names = {spec.name for spec in subject.inputs}
    if strangers := shapes.keys() - names:
        known = "; ".join(map(str, subject.inputs))
        raise ArgumentError(f"--shape names {min(strangers)!r}, but the inputs are {known}")
    inputs = None
    if sources or shapes.keys() == names:  # a mistake in them should not have to wait for the compiler
        inputs = read_inputs(subject.inputs, sources) if sources else random_inputs(subject.inputs, shapes, seed)
    executable = models.compiled(subject, build)
    return executable, inputs or random_inputs(executable.inputs, executable.hints | shapes, seed)


def read_inputs(specs: Sequence[TensorSpec], sources: Sequence[str]) -> tuple[Array, ...]:
    """One array for each input, from sources of the forms `FILE.npy`, `NAME=FILE.npy` and `FILE.npz`."""
    positional: list[Array] = []
    named: dict[str, Array] = {}
    for source in sources:
        name, _, path = source.partition("=") if "=" in source and not Path(source).exists() else ("", "", source)
        contents = _read(path)
        if name and len(contents) != 1:
            raise ArgumentError(f"{path} holds {len(contents)} arrays, so it cannot be the input {name!r}")
        if name:
            (named[name],) = contents.values()
        elif "arr_0" in contents:  # NumPy's name for the first array that was saved without one
            positional += contents.values()
        else:  # arrays besides the inputs, such as labels, are ignored, unless they are all there is
            named |= {spec.name: contents[spec.name] for spec in specs if spec.name in contents} or contents
    return in_order(specs, positional, named)


def _read(path: str) -> dict[str, Array]:
    try:
        with open(path, "rb") as file:
            contents = np.load(file)
            if isinstance(contents, np.ndarray):
                return {"arr_0": contents}
            return {name: np.asarray(contents[name]) for name in contents}
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, MemoryError, BadZipFile, DecompressionError) as error:
        raise ArgumentError(
            f"{path} is not a complete .npy or .npz file of numbers; write it with numpy.save"
        ) from error


def save(path: str, arrays: Mapping[str, Array]) -> None:
    """Write an .npz file. `numpy.savez` would change the path, and take some names for its own parameters."""
    try:
        with ZipFile(path, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror or error}") from error

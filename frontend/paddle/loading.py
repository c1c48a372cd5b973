"""From a path to a program. A model that the cache knows is converted only when something needs its graph."""

from __future__ import annotations

import functools
import os
from pathlib import Path

import numpy as np
import xxhash

from cinn_py import limits
from cinn_py.collector import collector_paused
from cinn_py.errors import ModelFormatError
from cinn_py.float_mode import default_float_mode
from cinn_py.frontend.paddle import files
from cinn_py.frontend.paddle.contents import Excess, blaming, check_kind, read_contents
from cinn_py.graph.program import DeferredProgram, Program
from cinn_py.runtime import cache, mappings, shortcuts


@collector_paused()
@default_float_mode()
def load_paddle_model(path: str | os.PathLike[str], weights: str | os.PathLike[str] | None = None) -> Program:
    """Load an inference model of Paddle 2 or 3, given its folder, its prefix or its program file.

    With the path of its `weights` too, both files may have any name.
    """
    if _has_only_built_in_converters() and (source := _source_at(path, weights)):
        return _program_from(source)
    from cinn_py.frontend.paddle.importer import program_of
    from cinn_py.frontend.paddle.reading import read_model

    return program_of(read_model(path, weights))


@collector_paused()
@default_float_mode()
def load_paddle_buffers(program: bytes, weights: bytes) -> Program:
    """Load a model from the contents of its two files, such as an application has after decrypting them."""
    program_name, weights_name = Path("<program buffer>"), Path("<weights buffer>")
    check_kind(program_name, program)
    if weights:
        check_kind(weights_name, weights)
    with blaming(program_name):
        if len(program) > limits.PROGRAM_BYTES:
            raise Excess(f"{limits.PROGRAM_BYTES >> 20} MiB")
    source = _Source(program_name, program, weights_name, memoryview(weights))
    return _program_from(source) if _has_only_built_in_converters() else _converted(source, only_built_in=False)


def _has_only_built_in_converters() -> bool:
    """Only then do a model's files decide its graph, so that the cache may know it by their digest."""
    if shortcuts.are_open():
        return True
    from cinn_py.frontend.paddle import converters, registry

    return registry.CONVERTERS == converters.BUILT_IN


def _program_from(source: _Source) -> Program:
    specs = shortcuts.specs_of(source.digest) if shortcuts.are_open() else None
    convert = functools.partial(_converted, source)
    program = DeferredProgram(source.name, *specs, convert) if specs else convert()
    program.source = source
    return program


class _Source:
    """A program file and its file of weights, as they were when the model was loaded."""

    def __init__(self, program_path: Path, program: bytes, weights_path: Path, weights: memoryview) -> None:
        self.name, self.program_path, self.weights_path = files.model_name(program_path), program_path, weights_path
        self.program, self.weights = program, np.frombuffer(weights, np.uint8)
        self.digest = self._current_digest()

    @property
    def is_truncated(self) -> bool:
        return mappings.are_truncated([self.weights])

    def is_unchanged(self) -> bool:
        """The weights are mapped, so a write to their file shows through."""
        return not self.is_truncated and self._current_digest() == self.digest

    def _current_digest(self) -> str:
        parts = [xxhash.xxh3_128_hexdigest(contents) for contents in (self.program, self.weights.data)]
        mappings.release_pages([self.weights])
        bounds = [value for name, value in vars(limits).items() if name.isupper()]
        return repr((cache.package_digest(), bounds, self.program_path.suffix, parts))


def _source_at(path: str | os.PathLike[str], weights: str | os.PathLike[str] | None) -> _Source | None:
    """None for other layouts, and if anything is amiss, which `read_model` then explains."""
    try:
        given, weights_path = files.as_path(path), None if weights is None else files.as_path(weights)
        if files.is_archive(given):
            return None
        program = files.find_program(given, weights_path)
        weights_path = weights_path or files.find_combined_weights(program)
        if weights_path is None or program.stat().st_size > limits.PROGRAM_BYTES:
            return None
        return _Source(program, bytes(read_contents(program)), weights_path, read_contents(weights_path))
    except (OSError, TypeError, ValueError):
        return None


@collector_paused()
@default_float_mode()
def _converted(source: _Source, only_built_in: bool = True) -> Program:
    """By default with the converters that there were when the model was loaded."""
    from cinn_py.frontend.paddle.importer import program_of
    from cinn_py.frontend.paddle.reading import model_in

    if source.is_truncated:
        raise ModelFormatError(f"the weights of {source.name} were written over after it was loaded; load it again")
    model = model_in(source.program_path, source.program, source.weights_path, source.weights.data)
    return program_of(model, only_built_in=only_built_in)

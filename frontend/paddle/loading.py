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
from cinn_py.frontend.paddle import files
from cinn_py.frontend.paddle.contents import read_contents
from cinn_py.graph.program import DeferredProgram, Program
from cinn_py.runtime import cache, mappings, shortcuts


@collector_paused()
def load_paddle_model(path: str | os.PathLike[str]) -> Program:
    """Load an inference model of Paddle 2 or 3, given its folder, its prefix or its program file."""
    if not shortcuts.are_open() or (source := _source_at(path)) is None:
        from cinn_py.frontend.paddle.importer import program_of
        from cinn_py.frontend.paddle.reading import read_model

        return program_of(read_model(path))
    convert = functools.partial(_converted, source)
    program = (
        DeferredProgram(source.name, *specs, convert) if (specs := shortcuts.specs_of(source.digest)) else convert()
    )
    program.source = source
    return program


class _Source:
    """A program file and its file of weights, as they were when the model was loaded."""

    def __init__(self, program: Path, weights: Path) -> None:
        self.name, self.program_path, self.weights_path = files.model_name(program), program, weights
        self.program, self.weights = bytes(read_contents(program)), np.frombuffer(read_contents(weights), np.uint8)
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


def _source_at(path: str | os.PathLike[str]) -> _Source | None:
    """None for other layouts, and if anything is amiss, which `read_model` then explains."""
    try:
        given = Path(os.path.expanduser(os.fsdecode(path)))
        if isinstance(path, bytes) or files.is_archive(given):
            return None
        program = files.find_program(given)
        weights = files.find_combined_weights(program)
        return _Source(program, weights) if weights and program.stat().st_size <= limits.PROGRAM_BYTES else None
    except (OSError, TypeError, ValueError):
        return None


@collector_paused()
def _converted(source: _Source) -> Program:
    from cinn_py.frontend.paddle.importer import program_of
    from cinn_py.frontend.paddle.reading import model_in

    if source.is_truncated:
        raise ModelFormatError(f"the weights of {source.name} were written over after it was loaded; load it again")
    model = model_in(source.program_path, source.program, source.weights_path, source.weights.data)
    return program_of(model, only_built_in=True)  # when the model was loaded, there were no other converters

"""From a path to a program. A model that the cache knows is converted only when something needs its graph."""

import functools
import os
from pathlib import Path

import xxhash

from cinn_py.frontend.paddle import files
from cinn_py.frontend.paddle.contents import check_kind, check_program_size, open_weight_file, read_program_file
from cinn_py.graph.program import DeferredProgram, Program
from cinn_py.runtime import cache, model_index
from cinn_py.support import limits
from cinn_py.support.files import as_path
from cinn_py.support.float_mode import default_float_mode
from cinn_py.support.gc_pause import collector_paused
from cinn_py.support.snapshots import Snapshot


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
    check_program_size(program_name, len(program))
    source = _Source(program_name, bytes(program), weights_name, Snapshot(bytes(weights)))
    return _program_from(source) if _has_only_built_in_converters() else _convert(source, only_built_in=False)


def _has_only_built_in_converters() -> bool:
    """Without a user's converter, a model's files decide its graph, so their digest can be the cache key."""
    return model_index.CONVERTERS == model_index.BUILT_IN_CONVERTERS


class _Source:
    """A program file and its file of weights, as they were when the model was loaded."""

    def __init__(self, program_path: Path, program: bytes, weights_path: Path, weights: Snapshot) -> None:
        self.name, self.program_path, self.weights_path = files.model_name(program_path), program_path, weights_path
        self.program, self.weights = program, weights
        bounds = [value for name, value in vars(limits).items() if name.isupper()]
        parts = xxhash.xxh3_128_digest(program), weights.digest
        self.digest = repr((cache.package_digest(), bounds, program_path.suffix, parts))


def _program_from(source: _Source) -> Program:
    specs = model_index.specs_of(source.digest)
    convert = functools.partial(_convert, source)
    program = DeferredProgram(source.name, *specs, convert) if specs else convert()
    program.digest = source.digest
    return program


def _source_at(path: str | os.PathLike[str], weights: str | os.PathLike[str] | None) -> _Source | None:
    """Open a model that has one weight file. It gives None otherwise, and on errors, which `read_model` explains."""
    try:
        given, weights_path = as_path(path), None if weights is None else as_path(weights)
        if files.is_archive(given):
            return None
        program = files.find_program(given, weights_path)
        weights_path = weights_path or files.find_combined_weights(program)
        if weights_path is None:
            return None
        return _Source(program, read_program_file(program), weights_path, open_weight_file(weights_path))
    except (OSError, TypeError, ValueError):
        return None


@collector_paused()
@default_float_mode()
def _convert(source: _Source, only_built_in: bool = True) -> Program:
    """Convert the model, by default without any converter that the user has registered since it was loaded."""
    from cinn_py.frontend.paddle.importer import program_of
    from cinn_py.frontend.paddle.reading import model_in

    model = model_in(source.program_path, source.program, source.weights_path, source.weights)
    return program_of(model, only_built_in=only_built_in)

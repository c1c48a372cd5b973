"""From a path to a `PaddleModel`: find the files, decode the program, read the weights."""

import codecs
import os
from dataclasses import replace
from pathlib import Path

from cinn_py.errors import ModelFormatError, ModelNotFoundError
from cinn_py.frontend.paddle import files
from cinn_py.frontend.paddle.contents import Damage, errors_about, read_program_file
from cinn_py.frontend.paddle.model import PaddleModel, ProgramFile, StoredWeights, Variable
from cinn_py.frontend.paddle.pir import decode_pir
from cinn_py.frontend.paddle.weights import read_weights, weights_in
from cinn_py.support.files import as_path
from cinn_py.support.float_mode import default_float_mode
from cinn_py.support.snapshots import Frozen, Snapshot


@default_float_mode()
def read_model(path: str | os.PathLike[str], weights: str | os.PathLike[str] | None = None) -> PaddleModel:
    """Read an inference model, given its folder, its prefix, its program file, its weight file or a tar archive.

    With the path of its `weights` too, both files may have any name.
    """
    given, weights_path = as_path(path), None if weights is None else as_path(weights)
    try:
        if weights is None and files.is_archive(given):
            return _read_archive(given)
        return _read_files(files.find_program(given, weights_path), weights_path)
    except ModelNotFoundError:  # An OSError too, but already explained.
        raise
    except OSError as error:
        raise ModelNotFoundError(
            f"{error.filename or given} cannot be read: {error.strerror or error}. Check the path and its permissions."
        ) from error


def model_in(program_path: Path, contents: bytes, weights_path: Path, weight_contents: Snapshot) -> PaddleModel:
    """The model in a program file and a file of weights that have been read already."""
    program = _decode_program(program_path, contents)
    weights = StoredWeights(weights_in(weights_path, weight_contents, program.weights) if program.weights else {})
    return PaddleModel(program_path, program.format, program.feeds, program.fetches, program.ops, weights)


def _read_archive(path: Path) -> PaddleModel:
    from cinn_py.frontend.paddle import archives  # tarfile is slow to import

    with archives.temporary_copy(path) as root:
        model = _read_files(archives.only_program(root))
    return replace(model, path=path / model.path.relative_to(root))


def _read_files(program_path: Path, weights_path: Path | None = None) -> PaddleModel:
    program = _decode_program(program_path, read_program_file(program_path))
    weights = StoredWeights(_read_all_weights(program_path, weights_path, program.weights))
    return PaddleModel(program_path, program.format, program.feeds, program.fetches, program.ops, weights)


def _decode_program(path: Path, contents: bytes) -> ProgramFile:
    with errors_about(path):
        # A PIR program is sometimes renamed to .pdmodel for older tools. No legacy one starts with a brace.
        if path.suffix.lower() == ".json" or contents.startswith((b"{", codecs.BOM_UTF8)):
            program = decode_pir(contents)
        else:
            from cinn_py.frontend.paddle.legacy import decode_legacy  # Only this format needs protobuf.

            program = decode_legacy(contents)
        if len({feed.name for feed in program.feeds}) < len(program.feeds):
            raise Damage("two of its inputs have the same name")
    if not program.fetches:
        raise ModelFormatError(
            f"{path} has no outputs, so it is a training program or is damaged. "
            "Export the model with paddle.jit.save or paddle.static.save_inference_model."
        )
    return program


def _read_all_weights(program: Path, given: Path | None, declared: tuple[Variable, ...]) -> dict[str, Frozen]:
    if not declared:
        return {}
    if combined := given or files.find_combined_weights(program):
        return read_weights(combined, declared)
    weights: dict[str, Frozen] = {}
    for variable in declared:
        weights |= read_weights(files.find_separate_weight(program, variable.name), [variable])
    return weights

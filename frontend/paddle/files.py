"""From the path that a user holds to the files of one model.

| Layout          | Program            | Weights                                |
|-----------------|--------------------|----------------------------------------|
| PIR             | `<prefix>.json`    | `<prefix>.pdiparams`                   |
| legacy          | `<prefix>.pdmodel` | `<prefix>.pdiparams`                   |
| older, combined | `<dir>/__model__`  | `<dir>/params` or `<dir>/__params__`   |
| older, separate | `<dir>/__model__`  | `<dir>/<variable name>`, one file each |
"""

from pathlib import Path

from cinn_py.errors import ModelFormatError, ModelNotFoundError
from cinn_py.frontend.paddle.contents import COPY_AGAIN, EXPORT_CHECKPOINT

# A model exported in both formats under one prefix is read from the first.
_PROGRAM_SUFFIXES = (".json", ".pdmodel")
_WEIGHTS_SUFFIX = ".pdiparams"
_CHECKPOINT_SUFFIX = ".pdparams"
_ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz")
_OLD_PROGRAM = "__model__"
_OLD_WEIGHTS = ("params", "__params__")

_WHAT_TO_PASS = "Pass the folder, the prefix or the program file (.json, .pdmodel or __model__) of an inference model."


def is_archive(path: Path) -> bool:
    return path.name.endswith(_ARCHIVE_SUFFIXES) and path.is_file()


def find_program(path: Path) -> Path:
    """The program file meant by a folder, a prefix, or either of a model's two files."""
    if path.is_file():
        return _program_of_file(path)
    if path.is_dir() and (program := _program_in_folder(path)):
        return program
    if program := _program_at_prefix(path):
        return program
    raise _no_model_at(path)


def model_name(program: Path) -> str:
    return program.parent.name or program.stem


def find_combined_weights(program: Path) -> Path | None:
    """The file with all of the program's weights, or None if each has a file of its own."""
    if program.name == _OLD_PROGRAM:
        return _first_file([program.with_name(name) for name in _OLD_WEIGHTS])
    weights = program.with_suffix(_WEIGHTS_SUFFIX)
    if weights.is_file():
        return weights
    remedy = "Put the file that was exported with the program there, under that name."
    if (checkpoint := program.with_suffix(_CHECKPOINT_SUFFIX)).is_file():
        remedy = f"{checkpoint.name} is a training checkpoint, and cannot stand in. {EXPORT_CHECKPOINT}"
    raise ModelNotFoundError(f"{weights} is missing, and {program.name} needs the weights in it. {remedy}")


def find_separate_weight(program: Path, name: str) -> Path:
    """The file of one weight. Its name comes from the program, so it is not trusted."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ModelFormatError(f"{program} names a weight {name!r}, which lies outside its folder. {COPY_AGAIN}")
    weight = program.parent / name
    if not weight.is_file():
        raise ModelNotFoundError(
            f"{program} needs the weight {name!r}, but its folder has neither a file of that name nor a combined "
            f"{' or '.join(_OLD_WEIGHTS)} file. Copy the whole folder that Paddle exported."
        )
    return weight


def _program_of_file(file: Path) -> Path:
    if file.suffix in _PROGRAM_SUFFIXES or file.name == _OLD_PROGRAM:
        return file
    if file.suffix == _CHECKPOINT_SUFFIX:
        raise _only_a_checkpoint(file)
    if file.suffix == ".cinn":
        raise ModelFormatError(f"{file} is already compiled, and is no Paddle model. Open it with cinn.load.")
    if file.suffix == _WEIGHTS_SUFFIX:
        programs = _with_program_suffixes(file.with_suffix(""))
    elif file.name in _OLD_WEIGHTS:
        programs = [file.with_name(_OLD_PROGRAM)]
    elif program := _program_at_prefix(file):
        return program
    else:
        raise ModelFormatError(f"{file} is neither a Paddle program nor its weights. {_WHAT_TO_PASS}")
    if program := _first_file(programs):
        return program
    raise _only_weights(file, programs)


def programs_in(folder: Path) -> list[Path]:
    files = sorted(file for file in folder.iterdir() if file.is_file() and not file.name.startswith("."))
    by_prefix: dict[str, Path] = {}
    for file in filter(_is_program, files):
        by_prefix.setdefault(file.stem, file)
    return list(by_prefix.values())


def _program_in_folder(folder: Path) -> Path | None:
    programs = programs_in(folder)
    if len(programs) > 1:
        names = ", ".join(program.name for program in programs)
        raise ModelNotFoundError(f"{folder} holds {len(programs)} models: {names}. Pass the one you mean.")
    return programs[0] if programs else None


def _is_program(file: Path) -> bool:
    if file.suffix != ".json":
        return file.suffix in _PROGRAM_SUFFIXES or file.name == _OLD_PROGRAM
    # Models often come with other JSON, such as config.json.
    if file.with_suffix(_WEIGHTS_SUFFIX).is_file() and not file.with_suffix(".pdmodel").is_file():
        return True
    with file.open("rb") as stream:
        return b'"base_code"' in stream.read(256)


def _program_at_prefix(prefix: Path) -> Path | None:
    return _first_file(_with_program_suffixes(prefix))


def _with_program_suffixes(prefix: Path) -> list[Path]:
    # Appended, because a prefix such as `model.v2` has a dot of its own.
    return [Path(f"{prefix}{suffix}") for suffix in _PROGRAM_SUFFIXES]


def _first_file(paths: list[Path]) -> Path | None:
    return next((path for path in paths if path.is_file()), None)


def _no_model_at(path: Path) -> Exception:
    """Explains a failed search by what is there instead."""
    if path.is_dir():
        nearby = sorted(path.iterdir())
    else:
        nearby = [Path(f"{path}{suffix}") for suffix in (_WEIGHTS_SUFFIX, _CHECKPOINT_SUFFIX)]
    if weights := _first_file([file for file in nearby if file.suffix == _WEIGHTS_SUFFIX]):
        return _only_weights(weights, _with_program_suffixes(weights.with_suffix("")))
    if checkpoint := _first_file([file for file in nearby if file.suffix == _CHECKPOINT_SUFFIX]):
        return _only_a_checkpoint(checkpoint)
    if not path.is_dir():
        return ModelNotFoundError(f"{path} does not exist, and is not the prefix of a model. {_WHAT_TO_PASS}")
    names = [entry.name for entry in nearby]
    listing = ", ".join(names if len(names) <= 6 else [*names[:5], "..."]) or "nothing"
    return ModelNotFoundError(f"{path} holds no Paddle program; it holds {listing}. {_WHAT_TO_PASS}")


def _only_weights(file: Path, programs: list[Path]) -> ModelNotFoundError:
    names = " or ".join(program.name for program in programs)
    return ModelNotFoundError(f"{file} holds only weights, and its program is missing. Put {names} beside it.")


def _only_a_checkpoint(file: Path) -> ModelFormatError:
    return ModelFormatError(f"{file} is a training checkpoint, which has weights but no program. {EXPORT_CHECKPOINT}")

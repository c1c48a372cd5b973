"""From the path that a user holds to the files of one model.

| Layout      | Program                                        | Weights                                |
|-------------|------------------------------------------------|----------------------------------------|
| PIR         | `<prefix>.json`                                | `<prefix>.pdiparams`                   |
| legacy      | `<prefix>.pdmodel`                             | `<prefix>.pdiparams`                   |
| fixed names | `<dir>/__model__`, `__model__.json` or `model` | `<dir>/params` or `<dir>/__params__`   |
| separate    | the same                                       | `<dir>/<variable name>`, one file each |

Suffixes and fixed names match in any case, as they do on Windows and macOS, where many models are made.
"""

from pathlib import Path

from cinn_py.errors import ArgumentError, ModelFormatError, ModelNotFoundError
from cinn_py.frontend.paddle.contents import COPY_AGAIN, EXPORT_CHECKPOINT

# A model exported in both formats under one prefix is read from the first.
_PROGRAM_SUFFIXES = (".json", ".pdmodel")
_WEIGHTS_SUFFIX = ".pdiparams"
_CHECKPOINT_SUFFIX = ".pdparams"
_ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz")
_FIXED_PROGRAMS = ("__model__.json", "__model__", "model")
_FIXED_WEIGHTS = ("params", "__params__")

_WHAT_TO_PASS = (
    "Pass the folder, the prefix or the program file (.json, .pdmodel or __model__) of an inference model, "
    "or both of its files if they have other names."
)


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_ARCHIVE_SUFFIXES) and path.is_file()


def find_program(path: Path, weights: Path | None = None) -> Path:
    """The program file meant by a folder, a prefix, or either of a model's two files.

    If the file of `weights` is named too, the program may have any name.
    """
    if path.is_file():
        if weights and _holds_weights(path):
            raise ArgumentError(f"{path} holds weights. Pass the program first, and the weights second.")
        return path if weights else _program_of_file(path)
    if path.is_dir() and (program := _program_in_folder(path)):
        return program
    if program := _program_at_prefix(path):
        return program
    raise _no_model_at(path)


def model_name(program: Path) -> str:
    return program.parent.name or program.stem


def find_combined_weights(program: Path) -> Path | None:
    """The file with all of the program's weights, or None if each has a file of its own."""
    weights = program.with_suffix(_WEIGHTS_SUFFIX)
    if program.name.lower() in _FIXED_PROGRAMS:
        return _first_file([*map(program.with_name, _FIXED_WEIGHTS), weights])
    if found := _first_file([weights]):
        return found
    remedy = "Put the file that was exported with the program there, or pass its path after the program's."
    if checkpoint := _first_file([program.with_suffix(_CHECKPOINT_SUFFIX)]):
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
            f"{' or '.join(_FIXED_WEIGHTS)} file. Copy the whole folder that Paddle exported."
        )
    return weight


def _holds_weights(file: Path) -> bool:
    """A tensor record starts with a version and a count of levels that are both zero. No program does."""
    with file.open("rb") as stream:
        return stream.read(12) == bytes(12)


def _program_of_file(file: Path) -> Path:
    name, suffix = file.name.lower(), file.suffix.lower()
    if suffix in _PROGRAM_SUFFIXES:
        return file
    if suffix == _CHECKPOINT_SUFFIX:
        raise _only_a_checkpoint(file)
    if suffix == ".cinn":
        raise ModelFormatError(f"{file} is already compiled, and is no Paddle model. Open it with cinn.load.")
    if suffix == _WEIGHTS_SUFFIX:
        programs = _with_program_suffixes(file.with_suffix(""))
    elif name in _FIXED_WEIGHTS:
        programs = list(map(file.with_name, _FIXED_PROGRAMS))
    elif program := _program_at_prefix(file):
        return program
    elif name in _FIXED_PROGRAMS:
        return file
    else:
        raise ModelFormatError(f"{file} is neither a Paddle program nor its weights. {_WHAT_TO_PASS}")
    if program := _first_file(programs):
        return program
    raise _only_weights(file, programs)


def programs_in(folder: Path) -> list[Path]:
    files = sorted(file for file in folder.iterdir() if file.is_file() and not file.name.startswith("."))
    by_prefix: dict[str, Path] = {}
    for file in sorted(filter(_is_program, files), key=lambda file: (not file.suffix, file.name.lower())):
        by_prefix.setdefault(file.stem, file)
    return list(by_prefix.values())


def _program_in_folder(folder: Path) -> Path | None:
    programs = programs_in(folder)
    if len(programs) > 1:
        names = ", ".join(program.name for program in programs)
        raise ModelNotFoundError(f"{folder} holds {len(programs)} models: {names}. Pass the one you mean.")
    return programs[0] if programs else None


def _is_program(file: Path) -> bool:
    name, suffix = file.name.lower(), file.suffix.lower()
    if name == "model":  # too common a name to count without weights beside it
        return find_combined_weights(file) is not None
    if suffix != ".json":
        return suffix in _PROGRAM_SUFFIXES or name in _FIXED_PROGRAMS
    # Models often come with other JSON, such as config.json.
    if _first_file([file.with_suffix(_WEIGHTS_SUFFIX)]) and not _first_file([file.with_suffix(".pdmodel")]):
        return True
    with file.open("rb") as stream:
        return b'"base_code"' in stream.read(256)


def _program_at_prefix(prefix: Path) -> Path | None:
    return _first_file(_with_program_suffixes(prefix))


def _with_program_suffixes(prefix: Path) -> list[Path]:
    # Appended, because a prefix such as `model.v2` has a dot of its own.
    return [Path(f"{prefix}{suffix}") for suffix in _PROGRAM_SUFFIXES]


def _first_file(paths: list[Path]) -> Path | None:
    """The first of these paths in one folder that is a file, or else the first that is one in another case."""
    if exact := next(filter(Path.is_file, paths), None):
        return exact
    if not paths or not paths[0].parent.is_dir():
        return None
    by_name = {file.name.lower(): file for file in sorted(paths[0].parent.iterdir())}
    return next((file for path in paths if (file := by_name.get(path.name.lower())) and file.is_file()), None)


def _no_model_at(path: Path) -> Exception:
    """The error for a path with no model, which says what is there instead."""
    if path.is_dir():
        nearby = sorted(path.iterdir())
    else:
        nearby = [Path(f"{path}{suffix}") for suffix in (_WEIGHTS_SUFFIX, _CHECKPOINT_SUFFIX)]
    if weights := _first_file([file for file in nearby if file.suffix.lower() == _WEIGHTS_SUFFIX]):
        return _only_weights(weights, _with_program_suffixes(weights.with_suffix("")))
    if checkpoint := _first_file([file for file in nearby if file.suffix.lower() == _CHECKPOINT_SUFFIX]):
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

"""What tuning has found, as JSON Lines. A record is plain data: it can only pick among a strategy's own options."""

import json
import math
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, BinaryIO, Literal, TypeAlias, get_args

from cinn_py.errors import ArgumentError, RecordWarning
from cinn_py.target import KIB, Target

VERSION = 1

Path: TypeAlias = str | os.PathLike[str]
Label: TypeAlias = bool | int | float | str | None
Settings: TypeAlias = Mapping[str, Label]
"""The option that each knob takes. Those left out take their defaults."""
Outcome: TypeAlias = Literal["timed", "refused", "wrong", "crashed", "hung"]


@dataclass(frozen=True)
class Trial:
    """What became of one candidate."""

    knobs: Settings
    outcome: Outcome
    ratio: float | None = None
    """Its time over that of the default, if it was timed."""


@dataclass(frozen=True)
class Record:
    workload: str
    """A digest of the kernel's ops, shapes and strides."""
    cpu: str
    threads: int
    kernel: str
    """The kernel's name and shape, for people to read."""
    knobs: Settings
    """The winning knobs, which are empty if the default won."""
    seconds: float
    default_seconds: float
    trials: Sequence[Trial] = ()
    """The trials since the workload's last record, so that tuning can resume."""


def cpu_name(cpu: Target) -> str:
    """A name that is equal for machines on which the same knobs should win."""
    return f"{cpu.cpu}/{8 * cpu.vector_bytes}-bit/L1-{cpu.l1_bytes // KIB}K/L2-{cpu.l2_bytes // KIB}K"


def append(path: Path, records: Iterable[Record]) -> None:
    """Appends records to a file. Any number of processes may do so at once."""
    text = "".join(json.dumps({"version": VERSION, **asdict(record)}) + "\n" for record in records).encode()
    try:
        with open(_checked(path), "ab+") as file:
            _lock(file, is_shared=False)
            size = file.seek(0, os.SEEK_END)
            is_torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"  # a writer was killed halfway
            file.write(b"\n" + text if is_torn and text else text)
    except OSError as error:
        raise ArgumentError(f"cannot write records to {path}: {error.strerror}") from None


def read(path: Path) -> list[Record]:
    """The records in a file, oldest first. A line that is not one is skipped with a warning."""
    try:
        with open(_checked(path), "rb") as file:
            _lock(file, is_shared=True)
            lines = file.read().splitlines()
    except OSError as error:
        raise ArgumentError(f"cannot read records from {path}: {error.strerror}") from None
    records = []
    for number, line in enumerate(lines, start=1):
        try:
            records += [_parse(line)] if line.strip() else []
        except ValueError as error:
            warnings.warn(f"skipping line {number} of {path}: {error}", RecordWarning, stacklevel=2)
    return records


def best_settings(path: Path, cpu: Target, threads: int) -> dict[str, Settings]:
    """The `latest_settings` in a file."""
    records = read(path)
    if not (settings := latest_settings(records, cpu, threads)) and records:
        message = f"the records in {path} are for {records[-1].cpu}, and this is {cpu_name(cpu)}; tune here too"
        warnings.warn(message, RecordWarning, stacklevel=3)
    return settings


def latest_settings(records: Sequence[Record], cpu: Target, threads: int) -> dict[str, Settings]:
    """By workload, the knobs of its latest record for this CPU: for this many threads, if there is one."""
    usable = [record for record in records if record.cpu == cpu_name(cpu)]
    return {record.workload: record.knobs for record in sorted(usable, key=lambda record: record.threads == threads)}


def _lock(file: BinaryIO, is_shared: bool) -> None:
    import fcntl  # Windows has none, and must get as far as our own error

    fcntl.flock(file, fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX)


def _checked(path: Path) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"`records` is the path of a JSON Lines file, not {path!r}")
    return path


def _parse(line: bytes) -> Record:
    try:
        fields = json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        raise ValueError("it is torn, or is not JSON") from None
    if (version := _field(fields, "version", int)) != VERSION:
        raise ValueError(f"it has version {version}, and this cinn_py reads version {VERSION}")
    return Record(
        workload=_field(fields, "workload", str),
        cpu=_field(fields, "cpu", str),
        threads=_field(fields, "threads", int),
        kernel=_field(fields, "kernel", str),
        knobs=_knobs(fields),
        seconds=_positive(fields, "seconds"),
        default_seconds=_positive(fields, "default_seconds"),
        trials=tuple(map(_trial, _field(fields, "trials", list | None) or ())),
    )


def _trial(fields: Any) -> Trial:
    if (outcome := _field(fields, "outcome", str)) not in get_args(Outcome):
        raise ValueError(f"a trial has the unknown outcome {outcome!r}")
    return Trial(_knobs(fields), outcome, _positive(fields, "ratio") if outcome == "timed" else None)


def _knobs(fields: Any) -> Settings:
    knobs = _field(fields, "knobs", dict)
    return {name: _field(knobs, name, Label) for name in knobs}


def _positive(fields: Any, name: str) -> float:
    number: float = _field(fields, name, int | float)
    if not 0 < number < math.inf:
        raise ValueError(f"its {name!r} is not a positive number")
    return number


def _field(fields: Any, name: str, kind: Any) -> Any:
    if not isinstance(fields, dict) or not isinstance(fields.get(name), kind):
        raise ValueError(f"its {name!r} is missing or of the wrong type")
    return fields.get(name)

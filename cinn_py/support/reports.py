"""Formats results as tables and charts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cinn_py.errors import ArgumentError
from cinn_py.support import extras

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def duration(seconds: float) -> str:
    for unit, size in ("s", 1), ("ms", 1e-3):
        if seconds >= size:
            return f"{seconds / size:.2f} {unit}"
    return f"{seconds * 1e6:.1f} us"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def first_and_last(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) < 3 else f"{names[0]} .. {names[-1]}"


def table(columns: Sequence[str], rows: Iterable[Sequence[str]], *, numbers: range) -> str:
    """One line for each row. The columns at the positions `numbers` are aligned to the right."""
    lines = [columns, *rows]
    formats = [f"{'>' if i in numbers else '<'}{max(len(line[i]) for line in lines)}" for i in range(len(columns))]
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)


@contextmanager
def chart(path: str | os.PathLike[str]) -> Iterator[Axes]:
    """Axes to draw on, which are then saved in the format that the path's suffix names."""
    extras.require("plot")
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 5.5), layout="constrained")
    yield figure.add_subplot()
    with writing(path):
        figure.savefig(path)


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise ArgumentError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from None

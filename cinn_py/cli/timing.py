"""Timing the calls of an executable."""

import statistics
import time
from collections.abc import Sequence

import click

import cinn_py as cinn
from cinn_py.cli.display import progress_bar
from cinn_py.compiler.samples import Array
from cinn_py.support.reports import counted, duration

_USUAL_SECONDS, _MOST_RUNS = 1.0, 1000


def report_latency(executable: cinn.Executable, inputs: Sequence[Array], repeats: int | None = None) -> None:
    """Time `repeats` calls: by default, as many as fit in about a second."""
    repeats = repeats or min(max(int(_USUAL_SECONDS / _seconds_of_call(executable, inputs)), 1), _MOST_RUNS)
    seconds: list[float] = []
    with progress_bar("Timing") as progress:
        while len(seconds) < repeats:
            seconds.append(_seconds_of_call(executable, inputs))
            progress(len(seconds), repeats)
    click.echo(
        f"Latency: {duration(statistics.median(seconds))} median, {duration(min(seconds))} best "
        f"({counted(repeats, 'run')}, {counted(executable.threads, 'thread')})"
    )


def _seconds_of_call(executable: cinn.Executable, inputs: Sequence[Array]) -> float:
    start = time.perf_counter()
    executable(*inputs)
    return time.perf_counter() - start

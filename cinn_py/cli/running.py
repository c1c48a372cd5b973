"""The commands that run a model on inputs: `cinn-py run`, `profile` and `verify`."""

import statistics
import time
from collections.abc import Sequence
from typing import Any

import click
import numpy as np

import cinn_py as cinn
from cinn_py.cli import arrays, models, options
from cinn_py.cli.display import progress_bar
from cinn_py.compiler.samples import Array
from cinn_py.support.reports import counted, duration

_USUAL_SECONDS, _MOST_RUNS = 1.0, 1000


@click.command()
@options.model
@options.sources
@options.build
@options.records
@click.option("--seed", type=click.IntRange(0), default=0, help="The seed of random inputs.")
@click.option("--repeats", type=click.IntRange(1), help="How many runs to time.  [default: about a second's worth]")
@click.option("-o", "--output", type=click.Path(dir_okay=False), help="Save the outputs, by name, as an .npz file.")
def run(model: str, sources: tuple[str, ...], seed: int, repeats: int | None, output: str | None, **build: Any) -> None:
    """Run a Paddle model, and print its outputs and latency.

    MODEL is a folder, a prefix, a .json, .pdmodel or .tar file, or a saved .cinn file. INPUTS are .npy files, in the
    model's order or as NAME=FILE, or .npz files of arrays named after the inputs. Without any, the inputs are random,
    and sized by --shape or the hints. The model is built as `compile` builds it.
    """
    executable, inputs = arrays.executable_and_inputs(model, sources, build, seed)
    results = {spec.name: array for spec, array in zip(executable.outputs, executable(*inputs), strict=True)}
    for spec, array in zip(executable.inputs, inputs, strict=True):
        click.echo(f"{'Input' if sources else 'Random input'} {cinn.TensorSpec(spec.name, array.shape, spec.dtype)}")
    for name, array in results.items():
        click.echo(f"Output {cinn.TensorSpec(name, array.shape, array.dtype.name)}")
        click.echo(np.array2string(array, precision=5, threshold=60, max_line_width=120))
    if output:
        arrays.save(output, results)
    report_latency(executable, inputs, repeats)


@click.command()
@options.model
@options.sources
@options.build
@options.records
@click.option("--top", type=click.IntRange(1), help="Show only this many of the slowest kernels.")
@click.option("--roofline", type=click.Path(dir_okay=False), help="Draw the roofline, as .png, .svg or .pdf.")
@click.option("--trace", type=click.Path(dir_okay=False), help="Write a Chrome trace.")
def profile(
    model: str, sources: tuple[str, ...], top: int | None, roofline: str | None, trace: str | None, **build: Any
) -> None:
    """Time each kernel of a model against this machine's limits.

    MODEL and INPUTS are as for `run`.
    """
    executable, inputs = arrays.executable_and_inputs(model, sources, build)
    result = cinn.profile(executable, *inputs)
    click.echo(result.table(top))
    if trace:
        result.save_trace(trace)
    if roofline:
        result.plot(roofline)


@click.command()
@options.model
@options.sources
@options.build
@options.records
@click.option(
    "--tolerance", type=float, default=1e-3, show_default=True, help="As a share of a tensor's largest value."
)
def verify(model: str, sources: tuple[str, ...], tolerance: float, **build: Any) -> None:
    """Compare a model with its exact, unfused build.

    If they differ, name the first layer that does, and exit with status 1. MODEL and INPUTS are as for `run`.
    """
    subject, build = models.opened(model, build)
    inputs = arrays.read_inputs(subject.inputs, sources) if sources else ()
    result = cinn.verify(subject, *inputs, tolerance=tolerance, **build)
    click.echo(result)
    if not result:
        raise click.exceptions.Exit(1)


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

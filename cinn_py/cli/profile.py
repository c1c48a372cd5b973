"""`cinn-py profile`."""

from typing import Any

import click

import cinn_py as cinn
from cinn_py.cli import arrays, options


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

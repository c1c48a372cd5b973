"""`cinn-py verify`."""

from typing import Any

import click

import cinn_py as cinn
from cinn_py.cli import arrays, models, options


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

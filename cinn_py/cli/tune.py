"""`cinn-py tune`."""

import time
from typing import Any

import click

import cinn_py as cinn
from cinn_py.cli import models, options
from cinn_py.support import extras

_INTERRUPTED = 130


@click.command()
@options.model
@options.build
@click.option(
    "--budget", type=click.FloatRange(0, min_open=True), default=60.0, show_default=True, help="Seconds in all."
)
@click.option(
    "--records", type=click.Path(dir_okay=False), required=True, help="The file to resume from and append to."
)
@click.option("--timeout", type=float, help="The seconds that a candidate may take beyond the default's.")
@click.option("--cluster", metavar="ADDRESS", help="Measure on the workers of this Dask scheduler.")
@click.option("--plot", type=click.Path(dir_okay=False), help="Draw the history of the search, as .png, .svg or .pdf.")
def tune(
    model: str, budget: float, records: str, timeout: float | None, cluster: str | None, plot: str | None, **build: Any
) -> None:
    """Find the fastest knobs for a model's kernels.

    MODEL is as for `run`. The records serve a build with the same --shape, --hint, --target and --exact.
    """
    start = time.monotonic()
    if plot:
        extras.require("plot")
    subject, build = models.opened(model, build)
    try:
        seconds_left = max(budget - (time.monotonic() - start), 1e-3)
        tuning = cinn.tune(subject, budget=seconds_left, records=records, timeout=timeout, cluster=cluster, **build)
    except KeyboardInterrupt:
        click.echo(f"Interrupted. What was measured is in {records}; run the same command to resume.", err=True)
        raise click.exceptions.Exit(_INTERRUPTED) from None
    click.echo(tuning)
    if plot:
        tuning.plot(plot)

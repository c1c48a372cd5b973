"""`cinn-py inspect`."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import click

import cinn_py as cinn
from cinn_py.cli import models, options
from cinn_py.cli.display import show_table
from cinn_py.compiler.samples import random_inputs
from cinn_py.compiler.subjects import request_of
from cinn_py.graph.nodes import nodes_of
from cinn_py.graph.program import Program
from cinn_py.support.reports import duration

if TYPE_CHECKING:
    from cinn_py.insight.inspection import Inspection

_KERNEL_VIEWS = ("knobs", "schedule", "loops", "vectorisation", "llvm", "assembly")


@click.command()
@options.model
@options.build
@options.records
@click.option("--time", "is_timed", is_flag=True, help="Also time each kernel, on random inputs.")
@click.option(
    "--show", "views", type=click.Choice(["graph", *_KERNEL_VIEWS]), multiple=True, help="Print this instead."
)
@click.option("--kernel", "number", type=click.IntRange(1), help="The one kernel to show.  [default: all]")
@click.option("--after", metavar="PASS", help="Print the graph after this pass, such as layout, select or fold.")
def inspect(
    model: str, is_timed: bool, views: tuple[str, ...], number: int | None, after: str | None, **build: Any
) -> None:
    """List a model's inputs, outputs, ops and fused kernels.

    MODEL is as for `run`. Work is counted, and kernels are timed, with the free dimensions at their hints.
    """
    subject, build = models.opened(model, build)
    if after:
        click.echo(cinn.inspect(subject, after=after, **build).graph)
        return
    if views or number:
        _show(cinn.inspect(subject, **build), views, number)
        return
    _describe(subject, build)
    executable = models.compiled(subject, build)
    columns = ["#", "Fused ops", "Result", "MFLOP", "MB"]
    rows = [
        [str(number), " + ".join(step.ops), step.shape, f"{step.flops / 1e6:.2f}", f"{step.bytes / 1e6:.2f}"]
        for number, step in enumerate(executable.steps, start=1)
    ]
    if is_timed:
        columns += ["Time", "Share", "GFLOP/s"]
        times = executable.time_steps(*random_inputs(executable.inputs, executable.hints))
        times = [max(seconds, 1e-9) for seconds in times]  # a coarse clock may not tick during a tiny kernel
        for row, step, seconds in zip(rows, executable.steps, times, strict=True):
            row += [duration(seconds), f"{seconds / sum(times):.1%}", f"{step.flops / seconds / 1e9:.1f}"]
    click.echo()
    show_table(columns, rows, text_columns=3)


def _show(inspection: "Inspection", views: tuple[str, ...], number: int | None) -> None:
    kernels = dict(enumerate(inspection.kernels, start=1))
    if number and number not in kernels:
        raise click.BadParameter(f"the model has {len(kernels)} kernels", param_hint="--kernel")
    if "graph" in views:
        click.echo(inspection.graph)
    wanted = [view for view in views if view != "graph"] if views else ["knobs", "loops", "vectorisation"]
    for position, kernel in kernels.items():
        for view in wanted if number in (None, position) else ():
            click.echo(f"--- {view} of kernel {position}: {kernel.name}\n{getattr(kernel, view)}")


def _describe(subject: Program | cinn.Executable, build: models.Build) -> None:
    request = request_of(subject, **build)
    for role, specs in ("Input", subject.inputs), ("Output", subject.outputs):
        for spec in specs:
            click.echo(f"{role} {spec}")
    ops = Counter(node.op.name for node in nodes_of(request.outputs))
    click.echo(f"Ops ({ops.total()}): {', '.join(f'{count} {name}' for name, count in ops.most_common())}")

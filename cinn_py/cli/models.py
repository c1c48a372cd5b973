"""From a command's MODEL and the options of `compile` to the build that it looks at."""

import time
from typing import Any

import click

import cinn_py as cinn
from cinn_py.cli.display import progress_bar
from cinn_py.graph.program import Program
from cinn_py.support.reports import counted, duration

Build = dict[str, Any]
"""The options of `compile` that the user gave, by their names in Python."""

_FLAGS = {"shapes": "--shape", "hints": "--hint"}


def is_saved(model: str) -> bool:
    return model.lower().endswith(".cinn")


def opened(model: str, options: Build) -> tuple[Program | cinn.Executable, Build]:
    """A Paddle model and the options to compile it with, or a saved executable, which needs none."""
    build = {name: value for name, value in options.items() if value or type(value) is int}
    if not is_saved(model):
        return cinn.load_paddle_model(model), build
    threads = build.pop("threads", None)
    if build:
        flags = " and ".join(_FLAGS.get(name, f"--{name}") for name in build)
        raise click.UsageError(f"{model} is already compiled; give {flags} to `compile`.")
    return cinn.load(model, threads=threads), {}


def compiled(subject: Program | cinn.Executable, build: Build) -> cinn.Executable:
    if not isinstance(subject, Program):
        return subject
    start = time.perf_counter()
    with progress_bar("Compiling") as progress:
        executable = cinn.compile(subject, **build, progress=progress)
    click.echo(f"Compiled to {counted(len(executable.steps), 'kernel')} in {duration(time.perf_counter() - start)}")
    return executable

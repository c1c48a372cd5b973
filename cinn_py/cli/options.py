"""The arguments and options that several commands take."""

import re
from collections.abc import Callable
from typing import Any

import click

from cinn_py.target import TARGETS

Shapes = dict[str, tuple[int, ...]]


def _parsed_shapes(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Shapes:
    shapes = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        if not name or not re.fullmatch(r"\d+([,x]\d+)*", sizes):
            raise click.BadParameter(f"{text!r} is not a name and its sizes, such as x=1,3,224,224")
        shapes[name] = tuple(map(int, re.split("[,x]", sizes)))
    return shapes


model = click.argument("model", type=click.Path())
sources = click.argument("sources", metavar="[INPUTS]...", nargs=-1)
shapes = click.option(
    "--shape",
    "shapes",
    metavar="NAME=SIZES",
    multiple=True,
    callback=_parsed_shapes,
    help="Fix the free dimensions of an input, as in x=1,3,224,224.",
)
hints = click.option(
    "--hint",
    "hints",
    metavar="NAME=SIZES",
    multiple=True,
    callback=_parsed_shapes,
    help="The shape of an input at which to be fastest. Its dimensions stay free.",
)
threads = click.option("--threads", type=int, help="How many threads to use.  [default: one for each core]")
records = click.option(
    "--records", type=click.Path(dir_okay=False), help="Use the knobs that `tune` wrote to this file."
)
exact = click.option("--exact", is_flag=True, help="Keep the model's arithmetic as it is written.")
target = click.option(
    "--target", type=click.Choice(list(TARGETS)), help="The processors to run on.  [default: this one]"
)


def build(command: Callable[..., Any]) -> Callable[..., Any]:
    """The options that choose a build, which mean the same to every command. `tune` has its own --records."""
    return shapes(hints(threads(target(exact(command)))))

"""The `cinn-py` command."""

from typing import Any

import click

from cinn_py import CinnError, __version__
from cinn_py.cli.compile import cache, compile
from cinn_py.cli.demo import demo
from cinn_py.cli.inspect import inspect
from cinn_py.cli.quantize import quantize
from cinn_py.cli.running import profile, run, verify
from cinn_py.cli.tune import tune


class _Commands(click.Group):
    """Shows a user's mistake as a message, and keeps tracebacks for our own."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CinnError as error:
            raise click.ClickException(str(error)) from error


@click.group(
    cls=_Commands,
    commands=[run, compile, inspect, profile, verify, tune, quantize, cache, demo],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="cinn-py")
def main() -> None:
    """Compile Paddle models to native CPU code, and run them."""

"""`cinn-py compile`, and `cinn-py cache` for the programs that earlier compiles have left."""

from typing import Any

import click

import cinn_py as cinn
from cinn_py.cli import options
from cinn_py.cli.display import progress_bar
from cinn_py.runtime import cache as store
from cinn_py.support.files import as_path
from cinn_py.support.reports import counted


@click.command()
@options.model
@click.option("-o", "--output", type=click.Path(dir_okay=False), required=True, help="The file to write.")
@click.option(
    "--emit",
    type=click.Choice(["cinn", "c"]),
    default="cinn",
    show_default=True,
    help="A file for cinn.load, or an object file (.o) and a header (.h) for C.",
)
@options.build
@options.records
def compile(model: str, output: str, emit: str, **build: Any) -> None:
    """Compile a Paddle model, and save it.

    MODEL is a folder, a prefix, a .json or .pdmodel file, or a .tar archive. Dimensions that --shape does not fix
    stay free.
    """
    from cinn_py.compiler.api import executable_for
    from cinn_py.compiler.request import request_for

    program = cinn.load_paddle_model(model)
    request = request_for(program, None, **build)
    with progress_bar("Compiling") as progress:
        if emit == "c":
            from cinn_py.compiler.export_c import emit_c

            written = list(emit_c(request, as_path(output), progress))
        else:
            executable_for(request, progress).save(output)
            written = [as_path(output)]
    for path in written:
        click.echo(f"Wrote {path} ({path.stat().st_size / 1e6:,.2f} MB) for {build['target'] or request.cpu.cpu}")


@click.command()
@click.option("--clear", "is_cleared", is_flag=True, help="Delete every entry. Running programs are not disturbed.")
def cache(is_cleared: bool) -> None:
    """Show where compiled programs, their weights and their kernels are kept, and how much room they take.

    CINN_PY_CACHE names another folder.
    """
    try:
        if is_cleared:
            click.echo(f"Deleted {counted(store.clear(), 'program')}")
        programs, weights, kernels = map(store.entries, (store.PROGRAM, store.WEIGHT, store.KERNEL))
    except OSError as error:
        raise click.ClickException(f"cannot use {error.filename}: {error.strerror}") from error
    click.echo(f"Folder: {store.folder()}")
    click.echo(f"Programs: {len(programs)} of at most {store.MAX_ENTRIES}, in {_size(programs)}")
    click.echo(f"Weights: {len(weights)}, in {_size(weights)}")
    click.echo(f"Kernels: {len(kernels)} of at most {store.MAX_KERNELS}, in {_size(kernels)}")
    limit = (store.MAX_BYTES + store.MAX_KERNEL_BYTES) / 2**20
    click.echo(f"Size: {_size(programs + weights + kernels)} of at most {limit:,.0f} MiB")


def _size(entries: list[store.Entry]) -> str:
    return f"{sum(entry.bytes for entry in entries) / 2**20:,.1f} MiB"

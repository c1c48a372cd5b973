"""`cinn-py cache`."""

import click

from cinn_py.runtime import cache as store
from cinn_py.support.reports import counted


@click.command()
@click.option("--clear", "is_cleared", is_flag=True, help="Delete every entry. Running programs are not disturbed.")
def cache(is_cleared: bool) -> None:
    """Show where compiled programs are kept, and how much room they take.

    CINN_PY_CACHE names another folder.
    """
    try:
        if is_cleared:
            click.echo(f"Deleted {counted(store.clear(), 'program')}")
        sizes = [entry.bytes for entry in store.entries()]
    except OSError as error:
        raise click.ClickException(f"cannot use {error.filename}: {error.strerror}") from error
    click.echo(f"Folder: {store.folder()}")
    click.echo(f"Programs: {len(sizes)} of at most {store.MAX_ENTRIES}")
    click.echo(f"Size: {sum(sizes) / 2**20:,.1f} MiB of at most {store.MAX_BYTES / 2**20:,.0f} MiB")

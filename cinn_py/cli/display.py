"""Text, tables and progress bars. Results go to standard output, and progress only to a terminal."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Column, Table

_PIPE_WIDTH = 200  # wide enough that a row stays on one line for grep


def show_table(columns: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int) -> None:
    """The columns after the first `text_columns` hold numbers."""
    headers = [Column(name, overflow="fold") for name in columns[:text_columns]]
    headers += [Column(name, justify="right", overflow="fold") for name in columns[text_columns:]]
    table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False)  # shapes look like markup
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    console.print(table)


@contextmanager
def progress_bar(activity: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with the work done and the work in all."""
    console = Console(stderr=True)
    columns = activity, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(activity, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)

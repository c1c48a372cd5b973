"""Shows on standard error how tuning goes: as a bar on a terminal, and elsewhere as a line now and then."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress

from cinn_py.support.reports import counted
from cinn_py.tuning.results import Tuning

_LINES = 10


@contextmanager
def showing(budget: float, *, is_wanted: bool) -> Iterator[Callable[[Tuning], None]]:
    console = Console(stderr=True, quiet=not is_wanted, highlight=False)
    has_bar, lines = is_wanted and console.is_terminal, 0
    with Progress(
        "Tuning", BarColumn(), "{task.description}", console=console, transient=True, disable=not has_bar
    ) as bar:
        task = bar.add_task("", total=budget)

        def show(so_far: Tuning) -> None:
            nonlocal lines
            kernels = f"{len(so_far.kernels)} of {counted(len(so_far.kernels) + so_far.unmeasured, 'kernel')}"
            text = f"{so_far.elapsed:.0f} of {budget:.0f} s, {counted(len(so_far.history), 'trial')} on {kernels}"
            bar.update(task, completed=so_far.elapsed, description=text)
            if not has_bar and (due := int(_LINES * so_far.elapsed / budget)) > lines:
                console.print(f"Tuning: {text}")
                lines = due

        yield show

"""The entry point. Optuna and Dask load only once tuning starts, and that time is part of the budget."""

from __future__ import annotations

import math
import numbers
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from cinn_py.errors import ArgumentError
from cinn_py.runtime.executable import Executable
from cinn_py.runtime.threads import thread_count
from cinn_py.support import extras
from cinn_py.support.float_mode import default_float_mode
from cinn_py.tuning.results import Tuning

if TYPE_CHECKING:
    from cinn_py.compiler.records import Path
    from cinn_py.compiler.request import Shapes
    from cinn_py.compiler.workloads import Scheduled
    from cinn_py.graph.program import Program
    from cinn_py.ops import Op
    from cinn_py.schedules.strategy import Knobs
    from cinn_py.target import TargetChoice
    from cinn_py.tuning.jobs import Machines


@default_float_mode()
def tune(
    subject: Program | Executable | Op[Any] | str | Callable[[Knobs], Scheduled],
    /,
    *arguments: Any,
    budget: float = 60.0,
    records: Path | None = None,
    outputs: Sequence[object] | None = None,
    shapes: Shapes | None = None,
    hints: Shapes | None = None,
    threads: int | None = None,
    target: TargetChoice = None,
    exact: bool = False,
    timeout: float | None = None,
    cluster: str | None = None,
    progress: bool = True,
) -> Tuning:
    """Search the knobs of `subject` for `budget` seconds of wall-clock time, and append the winners to `records`.

    `subject` is a program or an executable; an op or its name, followed by its `arguments`, with arrays for tensors;
    or a function from knobs to a schedule and its inputs. The others take sample inputs, or get random ones.
    `outputs`, `shapes`, `hints`, `threads`, `target` and `exact` should be those that `compile` will get. Samples
    fix a program's shapes, unless `hints` is given.

    A candidate may take `timeout` seconds longer to compile and measure than the default did. `cluster` is the
    address of a Dask scheduler. Ctrl-C saves what is known, and a later call with the same `records` resumes.
    """
    start = time.monotonic()
    _check_seconds("budget", budget)
    if timeout is not None:
        _check_seconds("timeout", timeout)
    count = subject.threads if isinstance(subject, Executable) else thread_count(threads)
    extras.require("tune")
    with closing(_machines(cluster)) as machines:  # first, so that a worker starts up while the graph is optimised
        from cinn_py.tuning.progress import showing
        from cinn_py.tuning.tasks import subject_of
        from cinn_py.tuning.tuner import Tuner

        checked = subject_of(subject, arguments, outputs, shapes, hints, threads, target, exact)
        tuner = Tuner(checked, machines, records, count, timeout, start)
        with showing(budget, is_wanted=progress) as show:
            return tuner.run(budget, show)


def _check_seconds(name: str, seconds: Any) -> None:
    if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real) or not 0 < float(seconds) < math.inf:
        raise ArgumentError(f"`{name}` must be a positive number of seconds, not {seconds!r}")


def _machines(cluster: str | None) -> Machines:
    if cluster is None:
        from cinn_py.tuning.sandbox import Sandbox

        return Sandbox()
    extras.require("cluster")
    from cinn_py.tuning.cluster import Cluster

    return Cluster(cluster)

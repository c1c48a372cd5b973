"""Finishes the refusal of a placement with steps that have been tried, so that its advice can be followed."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from cinn_py.errors import ScheduleError
from cinn_py.schedules.nest import Loop, Nest
from cinn_py.schedules.primitives import compute_at, compute_with
from cinn_py.schedules.primitives.compute_at import PlacementError
from cinn_py.schedules.state import ScheduleState


@contextlib.contextmanager
def advising(state: ScheduleState) -> Iterator[None]:
    try:
        yield
    except PlacementError as error:
        steps = [step for nest, site in error.moves for step in _accepted_steps(state, nest, site)]
        advice = f"use {' or '.join(steps)}" if steps else "leave it where it is, and move what it reads"
        raise ScheduleError(f"{error}; {advice}") from None


def _accepted_steps(state: ScheduleState, nest: Nest, site: Loop | None) -> Iterator[str]:
    """The calls that would inline `nest`, or bring it into `site`."""
    name = nest.stage.name
    steps: dict[str, Callable[[ScheduleState], object]] = {
        f"compute_inline({name})": functools.partial(compute_at.compute_inline, nest=nest)
    }
    if site is not None:
        for place in compute_at.compute_at, compute_at.reverse_compute_at:
            steps[f"{place.__name__}({name}, {site})"] = functools.partial(place, nest=nest, site=site)
        for loop in nest.loops[state.nests[site.stage].depth(site) :][:1]:
            steps[f"compute_with({loop}, {site})"] = functools.partial(compute_with.compute_with, loop=loop, site=site)
    for text, step in steps.items():
        with contextlib.suppress(ScheduleError):
            step(state)
            yield text

"""Axes that arrive as data. The op is converted once for each axis that it may get, and the run takes one of those."""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from cinn_py.errors import ShapeError, UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.blocks import Assignments, choose
from cinn_py.frontend.paddle.known import Datum
from cinn_py.graph.nodes import Value

Choices = Mapping[Datum, int]
_MOST_VARIANTS = 128


class AxisFromData(Exception):
    """A converter needs to know which of `rank` axes `datum` names."""

    def __init__(self, datum: Datum, rank: int) -> None:
        self.datum, self.rank = datum, rank


def for_any_axes(
    b: Builder, convert: Callable[[Choices], Assignments], chosen: Choices, variants: int = 1
) -> Assignments:
    try:
        return convert(chosen)
    except AxisFromData as question:
        datum, rank = question.datum, question.rank
    if variants * rank > _MOST_VARIANTS:
        raise UnsupportedError(f"its axes come from data, and allow more than {_MOST_VARIANTS} combinations")
    axis = b.take(np.arange(rank), b.cast(datum.value(b), "int64"))  # which wraps it, and checks its range
    failures: list[ShapeError] = []
    fitting: list[int] = []
    for candidate in range(rank):
        try:
            names = list(for_any_axes(b, convert, {**chosen, datum: candidate}, variants * rank))
            fitting.append(candidate)
        except ShapeError as error:
            failures.append(error)
    if not fitting:
        raise failures[0] if failures else ShapeError("a 0-d tensor has no axis")
    if failures:
        fits = b.reduce_any(b.equal(axis, np.array(fitting)))
        axis = b.provided(fits, axis, f"the axis must be one of {fitting}; for others, {failures[0]}")

    # Each is converted anew inside its branch, since what is made before a branch is computed before it.
    def among(first: int, *others: int) -> list[Value]:
        if others:
            return choose(b, b.equal(axis, first), functools.partial(among, first), functools.partial(among, *others))
        return list(for_any_axes(b, convert, {**chosen, datum: first}, variants * rank).values())

    if len(fitting) == 1:  # No branch reads the axis, which must still be checked.
        results = [b.provided(b.equal(axis, fitting[0]), x, "the axis is out of range") for x in among(*fitting)]
        return dict(zip(names, results, strict=True))
    return dict(zip(names, among(*fitting), strict=True))

"""Lets a recursive walk go as deep as its expression does, such as a sum of thousands of terms.

Python's recursion limit is one setting for the whole process, so it is left alone. Each thread counts its own depth,
though, so a walk that runs short of room carries on in a new thread and waits for it.
"""

from __future__ import annotations

import contextvars
import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, ParamSpec, TypeVar

if TYPE_CHECKING:
    from cinn_py.ir.expr import Expr

P = ParamSpec("P")
T = TypeVar("T")

SHALLOW = 16
"""An expression of this depth is walked in what is left of any stack."""


def with_room(function: Callable[P, T], *args: P.args, **named: P.kwargs) -> T:
    """Call `function` with at least two thirds of the recursion limit to spare."""
    try:
        sys._getframe(sys.getrecursionlimit() // 3)
    except ValueError:
        pass
    else:
        from concurrent.futures import ThreadPoolExecutor  # here, since it is slow to import and seldom needed

        with ThreadPoolExecutor(1, "cinn_py") as thread:
            return thread.submit(contextvars.copy_context().run, functools.partial(function, *args, **named)).result()
    return function(*args, **named)


def below(e: Expr, visit: Callable[P, T]) -> Callable[P, T]:
    """Wraps `visit` for a recursive call on the operands of `e`, with more stack if `e` is deep."""
    return visit if e.depth <= SHALLOW else functools.partial(with_room, visit)

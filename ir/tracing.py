"""The context in which an op's function runs: its name, and the conditions it puts on free dimensions."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from cinn_py.errors import ArgumentError, ShapeError
from cinn_py.ir.expr import Const, Expr


@dataclass(frozen=True, eq=False)
class Requirement:
    """A condition on free dimensions that is checked on entry, and what to say if it fails."""

    condition: Expr
    message: str
    kind: Literal["shape", "memory"] = "shape"


@dataclass
class Trace:
    op_name: str
    requirements: list[Requirement] = field(default_factory=list)


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextmanager
def tracing(op_name: str) -> Iterator[Trace]:
    """Collect requirements, and blame `op_name` for indices out of range."""
    trace = Trace(op_name)
    token = _current.set(trace)
    try:
        yield trace
    finally:
        _current.reset(token)


def current_trace() -> Trace | None:
    return _current.get()


def require(condition: Expr | bool, message: str) -> None:
    """Raise a ShapeError unless `condition` holds: now if that can be told, else when the program is called."""
    if isinstance(condition, Expr) and not isinstance(condition, Const):
        trace = _current.get()
        if trace is None:
            raise ArgumentError(f"outside an op nothing would check `{condition}`; pass it to Schedule.require")
        trace.requirements.append(Requirement(condition, message))
    elif not condition:
        raise ShapeError(message)

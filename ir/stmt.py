"""The tree of loops that a schedule lowers to, and that code generation and the interpreter run.

Statements are never changed. They are not frozen only because that would triple the time to make one.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from cinn_py.ir.expr import Expr, Load, Var

if TYPE_CHECKING:
    from cinn_py.ir.reductions import Reducer
    from cinn_py.ir.tensor import Tensor
    from cinn_py.ir.tracing import Requirement


class Mode(Enum):
    """How a loop runs. The value is its name in print."""

    SERIAL = "range"
    PARALLEL = "parallel"
    VECTOR = "vector"
    UNROLLED = "unrolled"


class BorderStep(Var):
    """The variable of a loop that is unrolled in the interior, and left rolled in this copy for a border."""

    __slots__ = ()


class Vectors(NamedTuple):
    """How a vector loop is cut into vectors. None leaves the choice to `codegen/vectorize.py`."""

    lanes: int | None = None
    interleave: int | None = None
    """The vectors that one step takes. A reduction combines them before they join its accumulators."""


AUTOMATIC = Vectors()


@dataclass(eq=False, slots=True)
class Store:
    target: Load
    value: Expr


@dataclass(eq=False, slots=True)
class Accumulate:
    """Combine a tuple of values into a tuple of elements. The steps of one reduction may run in any order."""

    targets: tuple[Load, ...]
    values: tuple[Expr, ...]
    reducer: Reducer


@dataclass(eq=False, slots=True)
class Let:
    """Evaluates `value` once, and binds it to `var` for the rest of the enclosing body."""

    var: Var
    value: Expr


@dataclass(eq=False, slots=True)
class Prefetch:
    """Start bringing an element into the cache. It may lie outside its tensor."""

    target: Load


@dataclass(eq=False, slots=True)
class If:
    condition: Expr
    body: Body
    otherwise: Body = ()


@dataclass(eq=False, slots=True)
class For:
    var: Var
    begin: Expr
    end: Expr
    mode: Mode
    body: Body
    vectors: Vectors = AUTOMATIC


@dataclass(eq=False, slots=True)
class While:
    condition: Expr
    body: Body


@dataclass(eq=False, slots=True)
class Allocate:
    """Uninitialised memory that lives as long as the body runs."""

    tensor: Tensor
    body: Body


Stmt: TypeAlias = Store | Accumulate | Let | Prefetch | If | For | While | Allocate
Body: TypeAlias = tuple[Stmt, ...]


@dataclass(frozen=True, eq=False)
class Function:
    """One kernel: it reads its inputs and fills its outputs, none of which overlap."""

    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    body: Body
    requirements: tuple[Requirement, ...] = ()
    """The conditions on the free dimensions, for a kernel that is a program by itself."""
    streamed: frozenset[Tensor] = frozenset()
    """The outputs that are written with non-temporal stores."""
    is_trusted: bool = True
    """The indices are known to fit in 64 bits, as those of built-in ops with ordinary settings do."""

    def __str__(self) -> str:
        from cinn_py.ir.printer import show_function

        return show_function(self)

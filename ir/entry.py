"""The entry function of a program: a tree of actions, whose leaves call kernels on addresses.

A program in which nothing depends on data is one `Run`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from cinn_py.ir.expr import Dim, Expr, Extent, Shape
from cinn_py.ir.stmt import Function
from cinn_py.ir.tracing import Requirement
from cinn_py.support.immutable import immutable

CONSTANTS, ARENA, FIRST_ARGUMENT = 1, 2, 3
"""Positions among the buffers of a run. The inputs and then the outputs start at `FIRST_ARGUMENT`."""

LENGTH = Dim("length of a stretch", hint=4096)
"""The only free dimension of a kernel that runs over a list."""


class Heap:
    """A buffer that the run allocates, grows as needed, and frees however it ends."""


@dataclass(frozen=True)
class Indirect:
    """A buffer whose distance from the constants is the int64 at the offset `slot` among them."""

    slot: int


Buffer: TypeAlias = int | Heap | Indirect


@immutable
class Address:
    buffer: Buffer
    offset: Extent = 0  # in bytes


@immutable
class KernelCall:
    kernel: Function | str
    """A kernel to emit with the entry function, or the key of one that is compiled apart."""
    addresses: tuple[Address, ...]
    """One for each input and then each output of the kernel."""
    layers: tuple[str, ...] = ()
    """The layers of the model to name in an error."""
    lengths: tuple[Extent, ...] = ()
    """For a list: the size of each tensor, for which `addresses` has a row. The kernel gets chunks of them."""
    sizes: Mapping[Dim, Expr] = field(default_factory=dict)
    """For a kernel that has free dimensions of its own: the value of each."""


@immutable
class Run:
    """A straight-line piece: checks `requirements`, allocates its memory, and makes the calls."""

    calls: tuple[KernelCall, ...]
    scratch: Address = Address(ARENA)
    """The end of the intermediate values in their buffer. The kernels' own scratch follows."""
    requirements: tuple[Requirement, ...] = ()
    result_bytes: Mapping[Heap, Extent] = field(default_factory=dict)
    keeps_contents: bool = False
    """Whether the buffers of the results keep what they hold when they have to grow."""


@immutable
class ReadSize:
    """Give `dim` the int64 in `source`, which must not be negative."""

    dim: Dim
    source: Buffer
    layer: str


@immutable
class SetSizes:
    """Assigns several dimensions simultaneously."""

    sizes: Mapping[Dim, Extent]


@immutable
class Swap:
    first: Heap
    second: Heap


@immutable
class Branch:
    condition: Buffer
    then: tuple[Action, ...]
    otherwise: tuple[Action, ...]


@immutable
class Repeat:
    """Repeats `body` while the bool in `condition` holds. A signal may end the run between two iterations."""

    condition: Heap
    body: tuple[Action, ...]


@immutable
class ReturnBuffer:
    """Hands the caller an output of data-dependent size. The buffer `descriptor` gets its address and shape."""

    heap: Heap
    descriptor: int
    shape: Shape


Action: TypeAlias = Run | ReadSize | SetSizes | Swap | Branch | Repeat | ReturnBuffer


@immutable
class Entry:
    dims: tuple[Dim, ...]
    """The dimensions that the shapes of the inputs give."""
    requirements: tuple[Requirement, ...]
    """The conditions that are checked before the run."""
    extents: tuple[Extent, ...]
    """The extents of every input and then every output. They are 0 for an output of data-dependent size."""
    body: tuple[Action, ...]

    @property
    def is_static(self) -> bool:
        return all(isinstance(action, Run) for action in self.body)


def actions_in(body: Iterable[Action]) -> Iterator[Action]:
    """Every action, in the order of the text."""
    for action in body:
        yield action
        if isinstance(action, Branch | Repeat):
            yield from actions_in(action.body if isinstance(action, Repeat) else action.then + action.otherwise)


def runs_in(body: Iterable[Action]) -> list[Run]:
    return [action for action in actions_in(body) if isinstance(action, Run)]


def dims_set_in(body: Iterable[Action]) -> list[Dim]:
    """The dimensions that come from data."""
    dims: list[Dim] = []
    for action in actions_in(body):
        dims += [action.dim] if isinstance(action, ReadSize) else action.sizes if isinstance(action, SetSizes) else []
    return list(dict.fromkeys(dims))

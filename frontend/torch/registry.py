"""The table of converters, and what a converter is told about its call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar

import torch
from torch.utils._pytree import tree_leaves

from cinn_py import ir
from cinn_py.frontend.torch.sizes import Sizes
from cinn_py.frontend.torch.tensors import dtype_of
from cinn_py.graph.nodes import Value

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class AtenCall:
    """One node of PyTorch's graph. PyTorch has checked its arguments and worked out the types of its results."""

    node: torch.fx.Node
    sizes: Sizes
    value_of: Callable[[torch.fx.Node], Any]
    storages: Mapping[torch.fx.Node, tuple[Value, Value]]
    """For each input that `as_strided` reads: its whole storage as a vector, and its offset there."""
    next_stream: Callable[[], tuple[Value, int]]
    """The program's seed, and a number that no other draw has had."""

    @property
    def name(self) -> str:
        """The op's name without its overload, as in `add`."""
        return str(getattr(self.node.target, "overloadpacket", self.node.target).__name__)

    @property
    def examples(self) -> list[Any]:
        """PyTorch's fake tensor or symbolic number for each result."""
        return list(tree_leaves(self.node.meta.get("val")))

    @property
    def dtype(self) -> str:
        """The dtype of the first result, after PyTorch's type promotion."""
        return dtype_of(self.examples[0])

    @property
    def shape(self) -> ir.Shape:
        return self.sizes.shape_of(self.examples[0])


Call = AtenCall  # the name under which it was released
Table = dict[str, Callable[..., Any]]

CONVERTERS: Table = {}
"""By ATen's name. `max.dim` is one overload, and `add` serves each overload that has no entry of its own."""
COMPLEX_CONVERTERS: Table = {}
"""For the calls with a complex operand or result. Such a tensor is a real one with a last axis of 2."""


def converter(*names: str, takes_complex: bool = False) -> Callable[[F], F]:
    """Register a function of a `AtenCall` and the op's arguments, all by position and with their defaults filled in.

    The importer casts and reshapes each result to the type that PyTorch expects, so a converter need not.
    """
    return _register_in(names, [CONVERTERS, COMPLEX_CONVERTERS] if takes_complex else [CONVERTERS])


def complex_converter(*names: str) -> Callable[[F], F]:
    """Register a converter for the calls of an op that have a complex operand or result."""
    return _register_in(names, [COMPLEX_CONVERTERS])


def _register_in(names: Sequence[str], tables: Sequence[Table]) -> Callable[[F], F]:
    def register(convert: F) -> F:
        for table in tables:
            table.update(dict.fromkeys(names, convert))
        return convert

    return register


def find_converter(target: Any, table: Table = CONVERTERS) -> Callable[..., Any] | None:
    """Python's operators on numbers, such as `operator.mul`, are listed as `python.mul`, and `torch.cond` as
    `higher_order.cond`.
    """
    if isinstance(target, torch._ops.OpOverload):
        overload = str(target).removeprefix("aten.")
        return table.get(overload) or table.get(overload.rpartition(".")[0])
    if isinstance(target, torch._ops.HigherOrderOperator):
        return table.get(f"higher_order.{target.name()}")
    is_python = getattr(target, "__module__", None) in ("_operator", "builtins", "math", "torch")
    return table.get(f"python.{target.__name__}") if is_python else None


import_module("cinn_py.frontend.torch.converters")  # they fill the table, before any user can add to it

"""The parts of an LLVM module, each held as its text. Nothing is checked here, since LLVM verifies the whole."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, eq=False, slots=True)
class Type:
    text: str
    suffix: str = ""
    """The type's part in the name of an overloaded intrinsic."""
    lanes: int | None = None
    element: Type | None = None

    def __call__(self, constant: int | str) -> Value:
        """A number, or a constant as LLVM spells it."""
        return Value(self, str(constant))

    def __str__(self) -> str:
        return self.text


class Value:
    __slots__ = ("name", "opcode", "text", "type")

    def __init__(self, kind: Type, name: str, opcode: str = "") -> None:
        self.type, self.name, self.opcode = kind, name, opcode
        self.text = f"{kind.text} {name}"
        """The value as an operand, with its type."""

    @property
    def is_constant(self) -> bool:
        return self.name[0] not in "%@"


VOID, POINTER, LABEL = Type("void"), Type("ptr", "p0"), Type("label")


class Block(Value):
    __slots__ = ("function", "lines")

    def __init__(self, function: Function) -> None:
        super().__init__(LABEL, function.new_name())
        self.function, self.lines = function, list[str]()


class Function(Value):
    """An LLVM function. One that never gets a block is a declaration."""

    def __init__(self, module: Module, symbol: str, result: Type, parameters: Sequence[Type]) -> None:
        super().__init__(POINTER, f"@{symbol}")
        self.module, self.symbol, self.result = module, symbol, result
        self.linkage = self.attributes = ""
        self.new_name = map("%.{}".format, itertools.count()).__next__
        self.args = [Value(kind, self.new_name()) for kind in parameters]
        self.blocks: list[Block] = []
        module.functions[symbol] = self

    def append_block(self) -> Block:
        self.blocks.append(Block(self))
        return self.blocks[-1]

    def __str__(self) -> str:
        head = f"{self.result} {self.name}({', '.join([arg.text for arg in self.args])}) {self.attributes}"
        if not self.blocks:
            return f"declare {head}"
        body = ["\n  ".join([f"{block.name[1:]}:", *block.lines]) for block in self.blocks]
        return "\n".join([f"define {self.linkage} {head} {{", *body, "}"])


class Module:
    def __init__(self) -> None:
        self.functions: dict[str, Function] = {}
        self._variables: dict[str, str] = {}

    def unused(self, symbol: str) -> str:
        """`symbol`, with a number if that is taken."""
        candidates = itertools.chain([symbol], (f"{symbol}.{number}" for number in itertools.count(1)))
        return next(name for name in candidates if name not in self.functions and name not in self._variables)

    def declared(self, symbol: str, result: Type, parameters: Sequence[Type]) -> Function:
        return self.functions.get(symbol) or Function(self, symbol, result, parameters)

    def variable(self, symbol: str, contents: Value, alignment: int, *, is_constant: bool) -> Value:
        """The address of data that is private to the module."""
        kind = "constant" if is_constant else "global"
        self._variables[symbol] = f"private {kind} {contents.text}, align {alignment}"
        return POINTER(f"@{symbol}")

    def __str__(self) -> str:
        variables = [f"@{symbol} = {definition}" for symbol, definition in self._variables.items()]
        return "\n\n".join([*variables, *map(str, self.functions.values())]) + "\n"

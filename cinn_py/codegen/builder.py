"""Writes LLVM instructions as lines of text. llvmlite's own builder is several times slower."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from cinn_py.codegen.llvm import I1, I32, constant_in_lanes, filled_like, integers, shaped_like, vector_of
from cinn_py.codegen.module import POINTER, VOID, Block, Function, Module, Type, Value

_RELATIONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_UNLIKELY = ', !prof !{!"branch_weights", i32 1, i32 99}'


def _binary(opcode: str) -> Callable[[Builder, Value, Value], Value]:
    return lambda b, x, y: b.emit(x.type, opcode, f"{x.text}, {y.name}")


def _conversion(opcode: str) -> Callable[[Builder, Value, Type], Value]:
    return lambda b, x, kind: x if x.type is kind else b.emit(kind, opcode, f"{x.text} to {kind.text}")


def _comparison(opcode: str, prefix: str) -> Callable[[Builder, str, Value, Value], Value]:
    plain = ("==", "!=") if opcode == "icmp" else ()  # integers are equal or not, whatever their sign
    codes = {sign: code if sign in plain else prefix + code for sign, code in _RELATIONS.items()}
    return lambda b, sign, x, y: b.emit(shaped_like(x, I1), opcode, f"{codes[sign]} {x.text}, {y.name}")


class Phi(Value):
    """A phi node. It must come before the other instructions of its block."""

    def __init__(self, block: Block, kind: Type) -> None:
        super().__init__(kind, block.function.new_name(), "phi")
        self._lines, self._position, self._sources = block.lines, len(block.lines), list[str]()
        block.lines.append("")

    def add_incoming(self, value: Value, source: Block) -> None:
        self._sources.append(f"[{value.name}, {source.name}]")
        self._lines[self._position] = f"{self.name} = phi {self.type} {', '.join(self._sources)}"


class Builder:
    """Appends instructions to `block`."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.function: Function = block.function
        self.module: Module = block.function.module

    def emit(self, kind: Type, opcode: str, operands: str) -> Value:
        name = self.function.new_name()
        self.block.lines.append(f"{opcode} {operands}" if kind is VOID else f"{name} = {opcode} {operands}")
        return Value(kind, name, opcode)

    # Arithmetic

    add, sub, mul, add_nsw = _binary("add"), _binary("sub"), _binary("mul"), _binary("add nsw")
    sdiv, udiv, srem, urem = _binary("sdiv"), _binary("udiv"), _binary("srem"), _binary("urem")
    and_, or_, xor = _binary("and"), _binary("or"), _binary("xor")
    shl, lshr, ashr = _binary("shl"), _binary("lshr"), _binary("ashr")
    fadd, fsub, fmul, fdiv = _binary("fadd"), _binary("fsub"), _binary("fmul"), _binary("fdiv")
    icmp_signed, icmp_unsigned = _comparison("icmp", "s"), _comparison("icmp", "u")
    fcmp_ordered, fcmp_unordered = _comparison("fcmp", "o"), _comparison("fcmp", "u")
    trunc, sext, zext = _conversion("trunc"), _conversion("sext"), _conversion("zext")
    fptrunc, fpext = _conversion("fptrunc"), _conversion("fpext")
    sitofp, uitofp = _conversion("sitofp"), _conversion("uitofp")
    fptosi, fptoui = _conversion("fptosi"), _conversion("fptoui")
    bitcast, ptrtoint = _conversion("bitcast"), _conversion("ptrtoint")

    def fneg(self, x: Value) -> Value:
        return self.emit(x.type, "fneg", x.text)

    def is_nan(self, x: Value) -> Value:
        return self.emit(shaped_like(x, I1), "fcmp", f"uno {x.text}, {x.name}")

    def not_(self, condition: Value) -> Value:
        return self.xor(condition, filled_like(condition, I1(1)))

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.emit(if_true.type, "select", f"{condition.text}, {if_true.text}, {if_false.text}")

    def freeze(self, x: Value) -> Value:
        """The same value, which LLVM's peepholes do not look through."""
        return self.emit(x.type, "freeze", x.text)

    # Vectors

    def insert_element(self, vector: Value, scalar: Value, lane: int) -> Value:
        return self.emit(vector.type, "insertelement", f"{vector.text}, {scalar.text}, i32 {lane}")

    def extract_element(self, vector: Value, lane: Value) -> Value:
        assert vector.type.element is not None
        return self.emit(vector.type.element, "extractelement", f"{vector.text}, {lane.text}")

    def shuffle(self, vector: Value, picks: Sequence[int], second: Value | None = None) -> Value:
        """Picks lanes from two vectors. Those of `second` are numbered after those of `vector`."""
        assert vector.type.element is not None
        operands = f"{vector.text}, {(second or vector.type('undef')).text}, {integers(I32, picks).text}"
        return self.emit(vector_of(vector.type.element, len(picks)), "shufflevector", operands)

    def splat(self, scalar: Value, lanes: int) -> Value:
        if scalar.is_constant:
            return constant_in_lanes(scalar, lanes)
        first = self.insert_element(vector_of(scalar.type, lanes)("undef"), scalar, 0)
        picks = f"<{lanes} x i32> zeroinitializer"
        return self.emit(first.type, "shufflevector", f"{first.text}, {first.type.text} undef, {picks}")

    # Memory

    def stack_space(self, kind: Type, alignment: int = 8) -> Value:
        """An alloca in the entry block: only there can LLVM promote it to registers, and a loop not repeat it."""
        name = self.function.new_name()
        self.function.blocks[0].lines.insert(0, f"{name} = alloca {kind}, align {alignment}")
        return Value(POINTER, name)

    def element_pointer(self, base: Value, element: Type, offset: Value) -> Value:
        """The address of an element. A vector of offsets gives a vector of pointers."""
        return self.emit(shaped_like(offset, POINTER), "getelementptr", f"{element.text}, {base.text}, {offset.text}")

    def element_at(self, base: Value, element: Type, offset: int) -> Value:
        return self.emit(POINTER, "getelementptr", f"{element.text}, {base.text}, i64 {offset}") if offset else base

    def load(self, pointer: Value, kind: Type, alignment: int | None = None) -> Value:
        return self.emit(kind, "load", f"{kind.text}, {pointer.text}{f', align {alignment}' if alignment else ''}")

    def store(self, value: Value, pointer: Value, alignment: int | None = None) -> None:
        self.emit(VOID, "store", f"{value.text}, {pointer.text}{f', align {alignment}' if alignment else ''}")

    def store_non_temporal(self, value: Value, pointer: Value, alignment: int) -> None:
        self.emit(VOID, "store", f"{value.text}, {pointer.text}, align {alignment}, !nontemporal !{{i32 1}}")

    def fence(self) -> None:
        self.emit(VOID, "fence", "seq_cst")

    def claim(self, pointer: Value, value: Value) -> Value:
        """Atomically put `value` in place of a zero, and tell whether there was one."""
        operands = f"{pointer.text}, i64 0, {value.text} monotonic monotonic"
        outcome = self.emit(Type("{i64, i1}"), "cmpxchg", operands)
        return self.emit(I1, "extractvalue", f"{outcome.text}, 1")

    # Control

    def call(self, callee: Value, args: Sequence[Value]) -> Value:
        """Call a function, or through a pointer one that returns nothing."""
        result = callee.result if isinstance(callee, Function) else VOID
        return self.emit(result, "call", f"{result.text} {callee.name}({', '.join([arg.text for arg in args])})")

    def intrinsic(self, name: str, overloads: Sequence[Type], result: Type, args: Sequence[Value]) -> Value:
        symbol = ".".join(["llvm", name, *[kind.suffix for kind in overloads]])
        return self.call(self.module.declared(symbol, result, [arg.type for arg in args]), args)

    def phi(self, kind: Type) -> Phi:
        return Phi(self.block, kind)

    def branch(self, target: Block) -> None:
        self.emit(VOID, "br", target.text)

    def cbranch(self, condition: Value, if_true: Block, if_false: Block, *, is_rare: bool = False) -> None:
        self.emit(VOID, "br", f"{condition.text}, {if_true.text}, {if_false.text}{_UNLIKELY if is_rare else ''}")

    def ret(self, value: Value | None = None) -> None:
        self.emit(VOID, "ret", value.text if value else "void")

    def if_then(self, condition: Value, *, is_rare: bool = False) -> AbstractContextManager[None]:
        arm, after = self.function.append_block(), self.function.append_block()
        self.cbranch(condition, arm, after, is_rare=is_rare)
        return self.inside(arm, after)

    @contextmanager
    def inside(self, arm: Block, after: Block) -> Iterator[None]:
        """Emits into `arm`, branches to `after` unless `arm` is terminated, and continues there."""
        self.block = arm
        yield
        if not (self.block.lines and self.block.lines[-1].startswith(("br ", "ret "))):
            self.branch(after)
        self.block = after

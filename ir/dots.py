"""The widening dot product: a few products of narrow integers, summed in int32, which many CPUs do in one instruction.

The operands of `dot` are int32 and the sum wraps, so its meaning is the same on every target. The ranges that the
operands provably keep to decide which instruction may compute it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cinn_py.ir import dtypes, values
from cinn_py.ir.expr import Const, Expr, Prim
from cinn_py.support.immutable import immutable
from cinn_py.target import Target

OPERATIONS = ("dot", "word", "within")
_DEEPEST_ANALYSIS = 8


class Range(NamedTuple):
    """Inclusive bounds of an integer."""

    least: int
    greatest: int

    @classmethod
    def of(cls, dtype: str) -> Range:
        return cls(*map(int, dtypes.limits(dtype)))

    def holds(self, other: Range) -> bool:
        return self.least <= other.least and other.greatest <= self.greatest

    def union(self, other: Range) -> Range:
        return Range(min(self.least, other.least), max(self.greatest, other.greatest))


INT8, UINT8, INT16 = map(Range.of, ("int8", "uint8", "int16"))
SMALL_WEIGHTS = Range(-64, 64)
"""Two products of these with uint8 values still fit in int16."""


def dot(left: Sequence[Expr], right: Sequence[Expr]) -> Expr:
    return values.apply("dot", *left, *right)


def sides_of(e: Prim) -> tuple[Sequence[Expr], Sequence[Expr]]:
    return e.args[: len(e.args) // 2], e.args[len(e.args) // 2 :]


def word(parts: Sequence[Expr]) -> Expr:
    """An int32 of the low bytes of four values, or the low halves of two. It is one load if they lie side by side."""
    return values.apply("word", *(part.astype("int32") for part in parts))


def byte_of(word: Expr, position: Expr) -> Expr:
    """The signed byte of an int32 at `position`, counted from the low end."""
    return word << 24 - 8 * position >> 24


def spelled_out(e: Prim) -> Expr:
    """The portable expansion of a `dot`, a `word` or a `within`."""
    if e.op == "within":
        return e.args[0]
    bits = 32 // len(e.args)
    fields = (part.astype(f"uint{bits}").astype("int32") << i * bits for i, part in enumerate(e.args))
    total: Expr = functools.reduce(operator.add, map(operator.mul, *sides_of(e)) if e.op == "dot" else fields)
    return total


def within(x: Expr, bounds: Range) -> Expr:
    """`x`, with the unchecked promise that it keeps to `bounds`."""
    return x if bounds.holds(range_of(x)) else values.apply("within", x, *bounds)


def range_of(e: Expr, depth: int = _DEEPEST_ANALYSIS) -> Range:
    """Bounds of an integer value, as far as its form proves them."""
    whole = found = Range.of(e.dtype)
    inner = functools.partial(range_of, depth=depth - 1)
    match e if depth else None:
        case Const(value):
            found = Range(value, value)
        case Prim("within", [_, Const(least), Const(greatest)]):
            found = Range(least, greatest)
        case Prim("cast", [x]) if x.dtype in (dtypes.BOOL, *dtypes.INTEGERS):
            found = inner(x)
        case Prim("select", [_, x, y]):
            found = inner(x).union(inner(y))
        case Prim("min" | "max" | "add" as op, [x, y]):
            pairs = zip(inner(x), inner(y), strict=True)
            found = Range(*(min(pair) if op == "min" else max(pair) if op == "max" else sum(pair) for pair in pairs))
        case Prim("sub", [x, y]):
            found = Range(*map(operator.sub, inner(x), reversed(inner(y))))
        case Prim("and", [_, Const(mask)] | [Const(mask), _]) if mask >= 0:
            found = Range(0, mask)
        case Prim("shr", [x, Const(count)]) if count >= 0:
            found = Range(*(bound >> count for bound in inner(x)))
    return found if whole.holds(found) else whole


def narrowed(e: Expr) -> Expr:
    """An int32 value in the narrowest dtype that a dot product takes and that provably holds it. Others stay."""
    fitting = (x for x in ("int8", "uint8", "int16") if e.dtype == "int32" and Range.of(x).holds(range_of(e)))
    dtype = next(fitting, e.dtype)
    return e.args[0] if isinstance(e, Prim) and e.op == "cast" and e.args[0].dtype == dtype else e.astype(dtype)


def narrow_factors(term: Expr) -> tuple[Expr, Expr] | None:
    """The factors of an int32 product, if both fit in int16."""
    match term:
        case Prim("mul", [a, b]) if term.dtype == "int32" and INT16.holds(range_of(a)) and INT16.holds(range_of(b)):
            return a, b
    return None


@immutable
class DotInstruction:
    """An instruction that sums `group` products in each 32-bit lane. It is exact for operands in its two ranges."""

    name: str
    left: Range
    right: Range
    group: int
    speedup: float
    """Its products per cycle, with the instructions that complete it, over those of a float32 FMA."""
    temporaries: int
    """The vector registers that it needs beside its operands and accumulators."""
    intrinsics: Mapping[tuple[str, int], str]
    """LLVM's name for it, by the CPU feature and the lanes."""

    def widths(self, target: Target) -> dict[int, str]:
        """The intrinsic for each number of lanes that `target` has one for."""
        usable = (key for key in self.intrinsics if key[0] in target.features and key[1] <= target.lanes(4))
        return {lanes: self.intrinsics[feature, lanes] for feature, lanes in usable}


def _vnni(name: str) -> dict[tuple[str, int], str]:
    forms = [("avxvnni", 4), ("avxvnni", 8), ("avx512vnni", 4), ("avx512vnni", 8), ("avx512vnni", 16)]
    return {(feature, lanes): f"x86.avx512.{name}.{32 * lanes}" for feature, lanes in forms}


_PMADDUBSW = {
    ("ssse3", 4): "x86.ssse3.pmadd.ub.sw.128",
    ("avx2", 8): "x86.avx2.pmadd.ub.sw",
    ("avx512bw", 16): "x86.avx512.pmaddubs.w.512",
}
_PMADDWD = {
    ("sse2", 4): "x86.sse2.pmadd.wd",
    ("avx2", 8): "x86.avx2.pmadd.wd",
    ("avx512bw", 16): "x86.avx512.pmaddw.d.512",
}
VPMADDWD = DotInstruction("vpmaddwd", INT16, INT16, 2, 1.5, 1, _PMADDWD)
INSTRUCTIONS = (
    DotInstruction("vpdpbusd", UINT8, INT8, 4, 4, 0, _vnni("vpdpbusd")),
    DotInstruction("sdot", INT8, INT8, 4, 4, 0, {("dotprod", 4): "aarch64.neon.sdot.v4i32.v16i8"}),
    DotInstruction("udot", UINT8, UINT8, 4, 4, 0, {("dotprod", 4): "aarch64.neon.udot.v4i32.v16i8"}),
    # vpmaddubsw saturates each pair of products to int16, so one side must give up a bit.
    DotInstruction("vpmaddubsw", UINT8, SMALL_WEIGHTS, 4, 2, 2, _PMADDUBSW),
    DotInstruction("vpmaddubsw", Range(0, 128), INT8, 4, 2, 2, _PMADDUBSW),
    DotInstruction("vpdpwssd", INT16, INT16, 2, 2, 0, _vnni("vpdpwssd")),
    VPMADDWD,
)


class DotPlan(NamedTuple):
    """How a target computes dot products of operands in given ranges."""

    instruction: DotInstruction
    is_swapped: bool
    flipped: int | None = None
    """The side whose bytes have the wrong sign. Their top bits are flipped, and that bit's own product is taken off."""
    splits_bytes: bool = False
    """The operands are bytes and the instruction takes int16, so it runs on the even bytes and then on the odd."""

    @property
    def group(self) -> int:
        """The products in a 32-bit lane."""
        return 4 if self.splits_bytes else self.instruction.group

    @property
    def speedup(self) -> float:
        return self.instruction.speedup * (0.8 if self.splits_bytes else 1 if self.flipped is None else 0.6)

    @property
    def temporaries(self) -> int:
        return self.instruction.temporaries + (4 if self.splits_bytes or self.flipped is not None else 0)


@functools.lru_cache(maxsize=256)
def plan_dot(left: Range, right: Range, target: Target) -> DotPlan | None:
    """The fastest exact way, or None if `target` has no instruction for these ranges."""
    are_bytes = all(INT8.holds(side) or UINT8.holds(side) for side in (left, right))
    options = {None: (left, right)} | ({0: (_flipped(left), right), 1: (left, _flipped(right))} if are_bytes else {})
    plans = [
        DotPlan(instruction, is_swapped, flipped, are_bytes and instruction.group == 2)
        for instruction in INSTRUCTIONS
        for flipped, sides in options.items()
        for is_swapped in (False, True)
        if instruction.left.holds(sides[is_swapped]) and instruction.right.holds(sides[not is_swapped])
        if instruction.widths(target) and (flipped is None or instruction.speedup == 4)
    ]
    return max(plans, key=lambda plan: plan.speedup, default=None)


def _flipped(bytes: Range) -> Range:
    return UINT8 if INT8.holds(bytes) else INT8

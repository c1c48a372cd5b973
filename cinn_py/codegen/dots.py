"""Emits the widening dot product with the instructions that `ir/dots.py` lists."""

import functools
from collections.abc import Callable, Sequence

from cinn_py.codegen import llvm
from cinn_py.codegen.builder import Builder
from cinn_py.codegen.llvm import I8, I32
from cinn_py.codegen.module import Type, Value
from cinn_py.ir import dtypes, values
from cinn_py.ir.dots import INT8, VPMADDWD, DotInstruction, Range, byte_of, plan_dot, range_of, sides_of, word
from cinn_py.ir.expr import Const, Expr, Load, Prim
from cinn_py.ir.shapes import replaced
from cinn_py.target import Target

_I16 = llvm.integer_type(16)
_ZERO, _TOP_BITS = (Const(dtypes.wrap(bits, "int32"), "int32") for bits in (0, 0x80808080))


def accumulated_dot(e: Prim) -> tuple[Expr, Prim] | None:
    """The accumulator and the `dot` of `e`, if it is a dot or adds one to something."""
    match e:
        case Prim("dot"):
            return _ZERO, e
        case Prim("add", [accumulator, Prim("dot") as dot]):
            return accumulator, dot
    return None


def emit_dot(b: Builder, accumulator: Expr, dot: Prim, spread: Callable[[Expr], Value], target: Target) -> Value | None:
    """Adds `dot` to `accumulator` in every lane, or returns None if `target` has no instruction for it."""
    sides = sides_of(dot)
    ranges = [functools.reduce(Range.union, map(range_of, side)) for side in sides]
    if (plan := plan_dot(ranges[0], ranges[1], target)) is None:
        return None

    def added(total: Value, pair: Sequence[Value]) -> Value:
        return _in_registers(b, plan.instruction, target, total, *pair[:: -1 if plan.is_swapped else 1])

    total = spread(accumulator)
    for start in range(0, len(sides[0]), plan.group):
        words = [_word(side[start : start + plan.group], plan.group) for side in sides]
        if plan.splits_bytes:
            halves = [_split_bytes(b, spread(each), bounds) for each, bounds in zip(words, ranges, strict=True)]
            total = functools.reduce(added, zip(*halves, strict=True), total)
        elif plan.flipped is None:
            total = added(total, list(map(spread, words)))
        else:
            flipped, top_bits = (replaced(words, plan.flipped, x) for x in (words[plan.flipped] ^ _TOP_BITS, _TOP_BITS))
            excess = added(spread(_ZERO), list(map(spread, top_bits)))
            total = b.sub(added(total, list(map(spread, flipped))), excess)
    return total


def _word(parts: Sequence[Expr], group: int) -> Expr:
    """The parts side by side in an int32, which may be the very one that they were taken from."""
    bare = [part.args[0] if isinstance(part, Prim) and part.op == "within" else part for part in parts]
    match bare:
        case [Prim("shr", [Prim("shl", [source, _]), _]), _, _, _] if source.dtype == "int32":
            if all(part is byte_of(source, Const(i)) for i, part in enumerate(bare)):
                return source
    return word([*parts, *[_ZERO] * (group - len(parts))])


def loads_of(e: Prim) -> Sequence[Load] | None:
    """The loads that a `word` is made of, if they lie side by side in memory."""
    loads = [load for part in e.args if (load := _loaded(part, 4 // len(e.args))) is not None]
    is_whole = len(loads) == len(e.args) and all(_follows(load, loads[0], i) for i, load in enumerate(loads))
    return loads if is_whole else None


def _loaded(part: Expr, itemsize: int) -> Load | None:
    """The load of `itemsize` bytes that gives `part` its low bytes, if there is one."""
    while isinstance(part, Prim) and part.op in ("cast", "within") and part.args[0].dtype in dtypes.INTEGERS:
        if dtypes.itemsize(part.args[0].dtype) < itemsize:
            return None
        part = part.args[0]
    return part if isinstance(part, Load) and dtypes.itemsize(part.dtype) == itemsize else None


def _follows(load: Load, first: Load, distance: int) -> bool:
    return load.tensor is first.tensor and load.args[0] is values.as_expr(first.args[0] + distance)


def _split_bytes(b: Builder, words: Value, bounds: Range) -> Sequence[Value]:
    """The even bytes and the odd bytes, each widened to int16."""
    halves = _as(b, words, _I16, 2)
    eight, shift_down = llvm.filled_like(halves, _I16(8)), b.ashr if INT8.holds(bounds) else b.lshr
    return [b.bitcast(shift_down(x, eight), words.type) for x in (b.shl(halves, eight), halves)]


def _as(b: Builder, words: Value, element: Type, per_lane: int) -> Value:
    return b.bitcast(words, llvm.vector_of(element, (llvm.lanes_of(words) or 1) * per_lane))


def _in_registers(b: Builder, instruction: DotInstruction, target: Target, *operands: Value) -> Value:
    """Applies the instruction to vectors of any length, by cutting or padding them to a width that it has."""
    lanes, widths = llvm.lanes_of(operands[0]) or 1, instruction.widths(target)
    width = min((width for width in widths if width >= lanes), default=max(widths))
    if width == lanes:
        return _apply(b, instruction, target, *operands)
    result = operands[0]
    for start in range(0, lanes, width):
        picks = [min(start + i, lanes) for i in range(width)]
        piece = _apply(b, instruction, target, *(b.shuffle(x, picks) for x in operands))
        placed = b.shuffle(piece, [i - start if start <= i < start + width else width for i in range(lanes)])
        result = b.shuffle(result, [i + lanes * (start <= i < start + width) for i in range(lanes)], placed)
    return result


def _apply(b: Builder, instruction: DotInstruction, target: Target, total: Value, left: Value, right: Value) -> Value:
    lanes = llvm.lanes_of(total) or 1
    name = instruction.widths(target)[lanes]
    match instruction.name:
        case "vpmaddwd":
            return b.add(total, b.intrinsic(name, [], total.type, [_as(b, x, _I16, 2) for x in (left, right)]))
        case "vpmaddubsw":
            pairs = b.intrinsic(name, [], llvm.vector_of(_I16, 2 * lanes), [_as(b, x, I8, 4) for x in (left, right)])
            return _apply(
                b, VPMADDWD, target, total, b.bitcast(pairs, total.type), llvm.filled_like(total, I32(0x10001))
            )
    narrow = [_as(b, x, I8 if instruction.group == 4 else _I16, instruction.group) for x in (left, right)]
    return b.intrinsic(name, [], total.type, [total, *narrow])

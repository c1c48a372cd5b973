"""GEMMs of float32 by weights that stay narrow in memory, and are widened in registers.

Halves, and bytes with a scale for each column, use the float GEMM. Scales for groups of rows, and 4-bit weights, have
a kernel here, which sums each group before it scales it.
"""

from cinn_py import ir, ops
from cinn_py.cpu import gemm
from cinn_py.cpu.panel_loops import matrix_product, prefetch_panels, tile_output
from cinn_py.graph.implementation import Implementation
from cinn_py.graph.nodes import Node, Value, apply
from cinn_py.graph.passes.narrow_values import Narrow, integer_range, narrow_form
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.ir import Expr, Tensor, estimate
from cinn_py.ir.dots import Range
from cinn_py.ir.shapes import as_extent, ceil_div, size_of
from cinn_py.ir.tensor import Role
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Floats, Integers
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies.common import hold_in_registers, with_role
from cinn_py.schedules.strategies.cpu_model import MODEL
from cinn_py.schedules.strategies.register_tiles import register_tile, rows_for
from cinn_py.schedules.strategy import Call, Knobs
from cinn_py.target import Target

RULES = Rules()
_NIBBLES = 8
"""The 4-bit weights in a word."""
_INT4, _UINT4 = Range(-8, 7), Range(0, 15)
_SMALLEST_GROUP = 8
_SPARE_REGISTERS = 4
"""For the constants and the temporaries that unpack the weights."""


@RULES.at(ops.matmul)
def keep_weights_narrow(node: Node, context: Context) -> Value | None:
    x, w = node.operands
    if x.dtype != "float32" or x.is_constant or not w.is_constant or not gemm.is_worth_packing(x, w):
        return None
    # Weights that are smaller than the activations save little memory, and would be widened over and over.
    if w.rank != 2 or x.rank < 2 or estimate(size_of(x.shape[:-1])) > estimate(w.shape[1]):
        return None
    if (weights := narrow_form(w, sees_scales=not context.is_exact)) is None:
        return None
    groups = max((estimate(p.shape[0]) for p in weights.parameters), default=1)
    group = estimate(w.shape[0]) // groups
    fits = all(p.shape[0] in (1, groups) and p.shape[1] in (1, w.shape[1]) for p in weights.parameters)
    if not fits or (groups > 1 and group < _SMALLEST_GROUP):
        return None
    nibbles = _as_nibbles(weights) if weights.is_bytes and group % _NIBBLES == 0 else None
    weights = nibbles or weights
    scale = weights.scale or apply(ops.full, (1, 1), 1, "float32")
    if nibbles or groups > 1:
        y = _grouped_product(x, weights.values, _spread(scale, groups, w), nibbles is not None, context.cpu)
    else:
        y = gemm.packed_product(node, weights.values, context)
        y = y * scale.flatten() if weights.scale else y
    if weights.zero is None:
        return y
    sums = apply(ops.reduce_sum, x.reshape((*x.shape[:-1], groups, group)), -1)
    return y - sums @ _spread(weights.zero * scale, groups, w)


def _spread(parameter: Value, groups: int, w: Value) -> Value:
    return apply(ops.broadcast_to, parameter, (groups, w.shape[1]))


def _as_nibbles(weights: Narrow) -> Narrow | None:
    """The same weights with values from -8 to 7, if four bits hold them."""
    bounds, values = integer_range(weights.values), weights.values.astype("int8")
    if _INT4.holds(bounds):
        return Narrow(values, weights.scale, weights.zero)
    zero = weights.zero or apply(ops.full, (1, 1), 0, "float32")
    return Narrow(values - 8, weights.scale, zero - 8) if _UINT4.holds(bounds) else None


def _grouped_product(x: Value, values: Value, scales: Value, are_nibbles: bool, cpu: Target) -> Value:
    rows, columns = estimate(size_of(x.shape[:-1])), estimate(values.shape[1])
    width = register_tile(rows, columns, 4, cpu.with_fewer_registers(_SPARE_REGISTERS)).columns
    width = min(width, cpu.registers // 8 * cpu.lanes(4))  # each vector of a one-row tile needs four registers
    panels = apply(pack_nibbles if are_nibbles else gemm.pack_matrix, values, width)
    return apply(grouped_matmul, x, panels, apply(gemm.pack_matrix, scales, width), columns, cpu.lanes(4))


@op(internal=True)
def pack_nibbles(w: Integers, width: int) -> Tensor:
    """Packs [k, n] as words [panels, k / 8, width]. Each holds eight rows of one column, plus 8, from its low end."""
    depth, columns = w.shape

    def word(panel: Expr, step: Expr, lane: Expr) -> Expr:
        column = panel * width + lane
        fields = [(w[step * _NIBBLES + i, column] + 8).astype("int32") << 4 * i for i in range(_NIBBLES)]
        return ir.select(column < columns, sum(fields[1:], fields[0]), 0)

    return ir.compute((ceil_div(columns, width), depth // _NIBBLES, width), word, "packed")


def _nibble(word: Expr, position: Expr) -> Expr:
    """A weight of `pack_nibbles` as a float. It stays in place, under an exponent that makes its last bit worth 1."""
    half = ir.select(position < 4, word, word >> 16)
    masks, ones = [15 << 4 * i for i in range(4)], [23 - 4 * i for i in range(4)]

    def at_position(numbers: list[int], dtype: str) -> Expr:
        return ir.choose(position % 4, [ir.const(number, dtype) for number in numbers])

    bits = half & at_position(masks, "int32") | at_position([127 + n << 23 for n in ones], "int32")
    return ir.bitcast(bits, "float32") - at_position([2**n + 8 for n in ones], "float32")


@op(internal=True)
def grouped_matmul(x: Floats, panels: Integers, scales: Floats, columns: int, lanes: int) -> Tensor:
    """`x @ w`, where each group of rows of `w` has its own scales. The panels hold bytes, or words of nibbles."""
    (_, groups, width), per_word = scales.shape, _NIBBLES if panels.dtype == "int32" else 1
    length = as_extent(panels.shape[1] // groups)
    group, step, part = ir.reduce_axis(groups, "group"), ir.reduce_axis(length, "k"), ir.reduce_axis(per_word, "part")

    def element(row: tuple[Expr, ...], column: Expr) -> Expr:
        k = group * length + step
        stored = panels[column // width, k, column % width]
        weight = _nibble(stored, part) if per_word > 1 else stored.astype(x.dtype)
        partial = ir.sum(x[(*row, k * per_word + part)] * weight, [step, part])
        return ir.sum(partial * scales[column // width, group, column % width], group)

    return matrix_product(x, columns, lanes, element)


def sum_by_groups(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    """Sums each group in a register tile, and then adds that, scaled, to a second tile."""
    panels, (terms, accumulator) = call.arguments["panels"], call.reductions
    width, spare = panels.shape[-1], cpu.with_fewer_registers(_SPARE_REGISTERS)
    tiles = tile_output(s, call, width, lambda rows: rows_for(rows, width, 4, spare), knobs, cpu)
    s.compute_at(accumulator, tiles[-1])
    hold_in_registers(s, accumulator)
    (group,) = with_role(s.loops(accumulator), Role.REDUCTION)
    s.compute_at(terms, group)
    *rows, lanes, own_group, step, part = s.loops(terms)
    s.reorder(own_group, step, part, *rows, lanes)
    s.unroll(part, *rows)
    s.vectorize(lanes)
    prefetch_panels(s, panels, tiles, [group, step], width)


NARROW_WEIGHTS = Implementation(RULES, (grouped_matmul,), sum_by_groups, conflict_stride=MODEL.conflict_stride)

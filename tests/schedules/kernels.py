"""Small kernels of every kind. Their inputs are small whole numbers, so that any order of summing is exact."""

from dataclasses import dataclass

import numpy as np

import cinn_py as cinn
from cinn_py import ir, ops, schedules
from cinn_py.ir.dtypes import limits
from cinn_py.ir.rewriting import statements, substitution
from cinn_py.ir.stmt import Allocate
from cinn_py.ir.values import as_expr


@dataclass
class Kernel:
    inputs: list
    outputs: list
    sizes: dict

    def arrays(self, seed=0):
        random = np.random.default_rng(seed)
        at_sizes = substitution({dim: as_expr(size) for dim, size in self.sizes.items()})
        shapes = [[at_sizes(as_expr(extent)).value for extent in tensor.shape] for tensor in self.inputs]
        return [_data_for(x, shape, shapes[0], random) for x, shape in zip(self.inputs, shapes, strict=True)]


def _data_for(tensor, shape, table, random):
    """`extremes` holds the limits of its type, and `ids` rows of the first input, sometimes with one that is not."""
    data = random.integers(-3, 4, shape).astype(tensor.dtype)
    if tensor.name not in ("extremes", "ids"):
        return data
    least, greatest = limits(tensor.dtype)
    edges = [least, least + 1, greatest - 1, greatest, greatest // 2, 9, 0]
    edges = [least, greatest, np.nan, 2.0**63, -(2.0**63), 2.0**31, 2.5] if tensor.dtype == "float32" else edges
    if tensor.name == "extremes":
        return np.where(random.random(shape) < 0.5, random.choice(np.array(edges, tensor.dtype), shape), data)
    data = random.integers(-table[0], max(table[0], 1), shape).astype(tensor.dtype)
    if data.size and all(table) and random.random() < 0.3:
        data.flat[random.integers(data.size)] = random.choice([least, greatest, table[0], -table[0] - 1])
    return data


def matmul(m, n, k):
    a, b, bias = ir.placeholder((m, k), name="A"), ir.placeholder((k, n), name="B"), ir.placeholder((n,), name="bias")
    r = ir.reduce_axis(k, "r")
    c = ir.compute((m, n), lambda i, j: ir.sum(a[i, r] * b[r, j], r), "C")
    return [a, b, bias], [ir.compute((m, n), lambda i, j: ir.maximum(c[i, j] + bias[j], 0), "D")]


def padded_convolution(h, w, channels):
    """With a padding stage, and taps that count from -1."""
    x, weights = ir.placeholder((h, w), name="x"), ir.placeholder((3, 3, channels), name="weights")

    def pad(y, z):
        return ir.select((y >= 1) & (y <= h) & (z >= 1) & (z <= w), x[y - 1, z - 1], 0)

    padded = ir.compute((h + 2, w + 2), pad, "padded")
    dy, dz = ir.reduce_axis((-1, 2), "dy"), ir.reduce_axis((-1, 2), "dz")

    def element(y, z, c):
        return ir.sum(padded[y + dy + 1, z + dz + 1] * weights[dy + 1, dz + 1, c], [dy, dz])

    return [x, weights], [ir.compute((h, w, channels), element, "conv")]


def strided_convolution(channels, width, inputs):
    """With the padding as a condition of the sum."""
    x, weights = ir.placeholder((width, inputs), name="x"), ir.placeholder((5, inputs, channels), name="weights")
    tap, c = ir.reduce_axis((-2, 3), "tap"), ir.reduce_axis(inputs, "c")

    def element(z, o):
        at = 2 * z + tap
        return ir.sum(x[at, c] * weights[tap + 2, c, o], [tap, c], where=(at >= 0) & (at < width))

    conv = ir.compute(((width + 1) // 2, channels), element, "conv")
    return [x, weights], [ir.compute(conv.shape[::-1], lambda o, z: conv[z, o] * 2, "transposed")]


def stencil_chain(h, w, _):
    x = ir.placeholder((h, w), name="x")
    doubled = ir.compute((h, w), lambda i, j: x[i, j] * 2, "doubled")
    across = ir.compute(
        (h, w), lambda i, j: doubled[i, ir.maximum(j - 1, 0)] + doubled[i, ir.minimum(j + 1, w - 1)], "across"
    )
    down = ir.compute(
        (h, w), lambda i, j: ir.select(i > 0, across[i - 1, j], 1) + across[i, j] - across[i // 2, w - 1 - j], "down"
    )
    return [x], [down]


def bordered(h, w, _):
    """Each stage reads the last across another kind of border."""
    x = ir.placeholder((h, w), name="x")

    def kept(i, j):
        return ir.select((i == 0) | (j > w - 2), mirrored[i // 2, j], mirrored[i - 1, j + 1])

    def stencil(source, mode, name):
        padded = ir.padded(source, mode)
        return ir.compute((h, w), lambda i, j: padded[i - 2, j] * 2 - padded[i + 1, j + 1], name)

    mirrored = stencil(stencil(stencil(x, "wrap", "wrapped"), "edge", "clamped"), "reflect", "mirrored")
    return [x], [ir.compute((h, w), kept, "kept")]


def several_outputs(h, w, extra):
    """Outputs of three shapes, with a producer that they share and one that comes between them."""
    x, r = ir.placeholder((h + 2, w + 1), name="x"), ir.reduce_axis(3, "r")
    gray = ir.compute(x.shape, lambda i, j: x[i, j] * 3, "gray")
    down = ir.compute((h, w + 1), lambda i, j: gray[i + 2, j] - gray[i, j], "down")
    across = ir.compute((h, w + 1), lambda i, j: ir.sum(gray[i + r, j], r), "across")
    edges = ir.compute((h, w), lambda i, j: down[i, j] * across[i, j + 1], "edges")
    shifted = ir.compute(x.shape, lambda i, j: x[i, j] - 1, "shifted")
    half = ir.compute((h // 2, w, extra), lambda i, j, k: gray[2 * i + 1, j] + shifted[i, j] * k, "half")
    return [x], [edges, half, ir.compute((h, w), lambda i, j: gray[i + 1, j + 1] + shifted[i, j], "sharp")]


def triangular(n, columns, _):
    """Sums over ranges that depend on the row, with weights from a table, and then over ranges that are data."""
    x, ends = ir.placeholder((n, columns), name="x"), ir.placeholder((n, 2), "int8", "ends")
    doubled, taps = ir.compute(x.shape, lambda i, j: x[i, j] * 2, "doubled"), np.float32([3, -1, 2])

    def upper(i, j):
        return ir.sum(doubled[k := ir.reduce_axis((i, n), "k"), j], k)

    def banded(i, j):
        k = ir.reduce_axis((ir.maximum(i - 2, 0), i + 1), "k")
        return ir.sum(suffix[k, j] * taps[i - k], k)

    def ragged(i, j):
        k = ir.reduce_axis((ends[i, 0], ends[i, 1]), "k")
        return ir.max(ir.padded(band)[k, j], k) + band[i, j]

    suffix = ir.compute(x.shape, upper, "suffix")
    band = ir.compute(x.shape, banded, "band")
    return [x, ends], [ir.compute(x.shape, ragged, "ragged")]


def reductions(rows, columns, _):
    x = ir.placeholder((rows, columns), "int32", "x")
    i, j = ir.reduce_axis(rows, "p"), ir.reduce_axis(columns, "q")
    top = ir.compute((rows,), lambda row: ir.max(x[row, j], j), "top")
    gap = ir.compute((rows, columns), lambda row, column: top[row] - x[row, column], "gap")
    return [x], [ir.compute((), lambda: ir.sum(gap[i, j], [i, j], where=(j > 0) & (x[i, j - 1] > 0)), "total")]


def argmax(rows, columns, depth):
    x = ir.placeholder((rows, columns, depth), name="x")
    r = ir.reduce_axis(columns, "r")
    value, position = ir.compute((rows, depth), lambda i, k: tuple(ir.first_max(x[i, r, k], r, r)), "best")
    return [x], [ir.compute((rows, depth), lambda i, k: position[i, k] * 8 + value[i, k].astype("int64"), "coded")]


def scan(rows, columns, _):
    x = ir.placeholder((rows, columns), name="x")
    squared = ir.compute(x.shape, lambda i, j: x[i, j] * x[i, j], "squared")
    totals = ir.buffer(x.shape, "float32", "totals")
    with ir.stage(x.shape, ordered=[1], name="scan") as (i, j):
        totals[i, j] = squared[i, j] + ir.select(j > 0, totals[i, j - 1], 0)
    return [x], [ops.cumsum(totals, 0, reverse=True)]


def flattened(rows, columns, _):
    """Its indices divide by an extent."""
    x, gains = ir.placeholder((rows, columns), name="x"), ir.placeholder((columns,), name="gains")
    scaled, width = ir.compute(x.shape, lambda i, j: x[i, j] * gains[j], "scaled"), ir.maximum(columns, 1)
    width = width if isinstance(columns, int) else columns
    return [x, gains], [ir.compute((rows * columns,), lambda i: scaled[i // width, (i + 1) % width], "flat")]


def cropped(rows, columns, _):
    """It is in bounds only under the requirement of its slice."""
    x = ir.placeholder((rows, columns), name="x")
    part = ops.strided_slice(x, [1], [columns - 9], [5], [2])
    return [x], [ir.compute((rows, columns - 4), lambda i, j: part[i, j % 5] + x[i, j + 4], "cropped")]


def gather(rows, columns, count):
    """Checked indices of both widths."""
    x, ids = ir.placeholder((rows + 1, columns), name="x"), ir.placeholder((count + 4, 2), "int64", "ids")
    doubled = ir.compute(x.shape, lambda i, j: x[i, j] * 2, "doubled")

    def element(k, j):
        return doubled[ids[k, 0], j] - x[ir.clamp(ids[k, 1], -(2**31), 2**31 - 1).astype("int32"), j]

    return [x, ids], [ir.compute((count + 4, columns), element, "taken")]


def interpolation(rows, columns, length):
    """The neighbours of positions that are floats."""
    x, where = ir.placeholder((rows, length + 1), "uint8", "x"), ir.placeholder((columns,), name="extremes")
    wide = ir.compute(x.shape, lambda i, j: x[i, j].astype("int32"), "wide")

    def element(i, j):
        left = ir.floor(where[j]).astype(ir.INDEX)
        guarded = ir.select((left >= 1) & (left <= length), wide[i, left - 1], 7)
        return wide[i, ir.minimum(ir.maximum(left, 0) + 1, length)] + wide[i, ir.clamp(left - i, 0, length)] + guarded

    return [x, where], [ir.compute((rows, columns), element, "sampled")]


def hashed(rows, columns, slots):
    """Products, and quotients by numbers of any sign, of integers at their limits."""
    x, keys = ir.placeholder((slots + 1,), "int32", "x"), ir.placeholder((rows, columns), "int64", "extremes")
    r = ir.reduce_axis(rows, "r")

    def term(j):
        key, other = keys[r, j].astype(ir.INDEX), keys[0, j].astype("int32").astype(ir.INDEX)
        return x[(key * 3 + j) % (slots + 1)] + x[ir.minimum(abs((r + 5) // other), slots)]

    return [x, keys], [ir.compute((columns,), lambda j: ir.sum(term(j), r), "hashed")]


def compaction(rows, columns, _):
    """A routine that keeps an index, and overruns its output if a row has more than five positive elements."""
    x = ir.placeholder((rows, columns), name="x")
    shifted, kept = ir.compute(x.shape, lambda i, j: x[i, j] - 1, "shifted"), ir.buffer((rows, 5), "float32", "kept")
    with ir.stage(kept.shape, name="clear") as at:
        kept[at] = 0
    with ir.stage((rows,), name="compact") as (i,):
        count = ir.local((), ir.INDEX, "count")
        count[()] = 0
        with ir.loop(0, columns) as j, ir.when(shifted[i, j] > 0):
            kept[i, count[()]] = shifted[i, j]
            count[()] += 1
    return [x], [kept]


DEFINITIONS = (
    *(matmul, padded_convolution, strided_convolution, stencil_chain, reductions, argmax, scan),
    *(flattened, cropped, gather, interpolation, hashed, compaction, bordered, several_outputs, triangular),
)
LEAST_SIZES = {cropped: (0, 9, 0)}


def kernel(define, sizes, free=(), hints=(6, 6, 6)):
    """`free` are the positions of the sizes that the kernel learns only when it is called."""
    extents = [ir.Dim("mnk"[axis], hints[axis]) if axis in free else size for axis, size in enumerate(sizes)]
    return Kernel(*define(*extents), {extents[axis]: sizes[axis] for axis in free})


def stored(s):
    """The shape in which each intermediate tensor is stored."""
    return {stmt.tensor.name: stmt.tensor.shape for stmt in statements(s.lower().body) if isinstance(stmt, Allocate)}


def assert_same_results(s, case):
    """The schedule gives the unscheduled results, both interpreted and compiled."""
    arrays = case.arrays()
    expected = ir.interpret(schedules.Schedule(case.outputs).lower(case.inputs), *arrays)
    np.testing.assert_equal(ir.interpret(s.lower(case.inputs), *arrays), expected)
    np.testing.assert_equal(cinn.build(s, case.inputs, threads=2)(*arrays), expected)

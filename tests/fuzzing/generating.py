"""From a seed to a graph: a theme, a first input, the trials, and a chain of motifs."""

import contextlib
import math
import platform

import numpy as np

from cinn_py.ir.dtypes import FLOATS
from tests.fuzzing.graphs import Graph, Trial
from tests.fuzzing.growing import CHANNELS, EXTENTS, Chooser
from tests.fuzzing.layers import Layers
from tests.fuzzing.reference import MOST_ELEMENTS, CostError, UndefinedError
from tests.ops.sampling import SMALL

_TARGETS = [None, None, "x86-64", "avx2"] if platform.machine() == "x86_64" else [None]
_COMMON = [
    *("unary", "binary", "binary", "affine", "select", "convert", "transpose", "reshape", "slice", "concat", "concat"),
    *("split", "pad", "move", "gather", "reduce", "normalise", "scan", "product", "branch"),
]
_THEMES = {
    "image": ["conv"] * 8 + ["pooling"] * 3 + ["deconv", "bottleneck", "excite", "affine", "batch_norm", "residual"],
    "sequence": ["attention"] * 4 + ["product"] * 4 + ["normalise", "conv", "affine"],
    "any": ["transpose", "reshape", "reduce", "move", "pooling"],
}
_OPENINGS = {"image": ["dense_conv", "dense_conv", "bottleneck"], "sequence": ["attention"]}
"""These reach the most intricate kernels, and seldom fit once other motifs have changed the shape."""


@np.errstate(all="ignore")
def generate(seed, front_end, is_small=False):
    """A graph that `front_end` can express."""
    choose = Chooser(seed)
    theme = choose.pick(["image", "image", "sequence", "any"])
    shape, hints, trials = _first_input(choose, theme, SMALL if is_small else MOST_ELEMENTS // 2)
    graph = Graph(seed, hints, trials, {"exact": choose.chance(0.3), "target": choose.pick(_TARGETS)})
    layers, floats = Layers(graph, front_end), [dtype for dtype in front_end.dtypes if dtype in FLOATS]
    pool = layers.pool
    pool.append(layers.input(shape, choose.pick(front_end.dtypes if theme == "any" else ["float32"] * 6 + floats)))

    wanted, motifs = choose.between(*(3, 7) if is_small else (4, 25)), _COMMON + _THEMES[theme]
    for turn in range(200):
        if len(pool) > 1 and sum(bool(line.reads) for line in graph.lines) >= wanted:
            break
        is_opening = turn < 2 and not is_small and choose.chance(0.6)
        motif = getattr(layers, choose.pick(_OPENINGS.get(theme, motifs) if is_opening else motifs))
        with contextlib.suppress(UndefinedError, CostError):
            pool.append(motif(pool[-1] if choose.chance(0.75) else choose.pick(pool)))

    read = {name for line in graph.lines for name in line.reads}
    graph.outputs = [name for name in pool[:-1] if name not in read] + pool[-1:]
    graph.outputs += [choose.pick(graph.lines).name for _ in range(choose.pick([0, 0, 1, 2]))]
    if "updates" not in front_end.lacks and choose.chance(0.3) and (alike := layers.alike(pool[0], pool[1:])):
        graph.updates = {pool[0]: choose.pick(alike)}
    graph.prune()
    return graph


def _first_input(choose, theme, most_elements):
    """Its shape, with names for the free dimensions; their hints; and the trials."""
    pick = choose.pick
    while True:
        if theme == "image":
            least = pick([0, 7, 7])
            sides = [pick(EXTENTS[least:-3]) for _ in range(pick([1, 2, 2, 2, 2, 2, 2, 2, 3]))]
            shape = [pick([1, 1, 2, 3]), *sides, pick(CHANNELS[pick([0, least]) :])]
        elif theme == "sequence":
            shape = [pick([1, 2, 3]), pick(EXTENTS), pick([6, 8, 16, 24, 30, 64, 96, 512])]
        else:
            shape = [pick([*EXTENTS, 1, 2, 3, 1031, 5000]) for _ in range(choose.between(1, 5))]
        may_be_free = range(len(shape) - (theme != "any")) if choose.chance(0.6) else ()
        free = {axis: "nmkpq"[axis] for axis in may_be_free if choose.chance(0.6)}
        sizes = [{name: shape[axis] for axis, name in free.items()}]
        for choices in ((0, 1, 1, 2, 3, 5), (1, 2, 7, 11, 29, 53, 97, 211, 1009)):
            sizes.append({name: pick([n, *choices]) for name, n in sizes[0].items()})
        counts = [math.prod(each.get(free.get(axis), n) for axis, n in enumerate(shape)) for each in sizes]
        if max(counts) <= most_elements:
            hints = {name: pick([n, n, 1, 64, pick(EXTENTS)]) for name, n in sizes[0].items()}
            flavours = ["plain", *choose.random.sample(["plain", "special", "special", "offset"], 2)]
            return [free.get(axis, n) for axis, n in enumerate(shape)], hints, list(map(Trial, sizes, flavours))

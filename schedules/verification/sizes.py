"""The sizes at which to look for faults in a function that is not affine in its free dimensions.

isl cannot multiply or divide by a symbol, as a reshape or a fused loop does. With the dimensions involved fixed, it is
exact again, and a fault that it finds is real.
"""

from collections.abc import Iterable, Mapping, Sequence

from cinn_py.ir.dtypes import INDEX
from cinn_py.ir.expr import Dim, Expr, Prim
from cinn_py.ir.rewriting import subexpressions
from cinn_py.schedules.verification import sets

_SMALL = (2, 3, 5, 7)


def nonlinear_dims(roots: Iterable[Expr]) -> list[Dim]:
    dims: set[Dim] = set()
    for e in subexpressions(roots):
        if isinstance(e, Prim) and e.dtype == INDEX and e.op in ("mul", "floordiv", "mod"):
            dims |= {source for x in e.args[e.op != "mul" :] for source in x.free if isinstance(source, Dim)}
    return sorted(dims, key=lambda dim: dim.name)


def sample_sizes(dims: Sequence[Dim], assumptions: Sequence[Expr]) -> list[dict[Dim, int]]:
    """Two small sizes, 1, 0 and the hints, each moved to the nearest that the assumptions allow."""
    small = [_SMALL[i % len(_SMALL)] for i in range(len(dims))]
    rows = [small, [8 - n for n in small], [1] * len(small), [0] * len(small), [dim.hint for dim in dims]]
    moved = [_nearest_allowed(dict(zip(dims, row, strict=True)), assumptions) for row in rows]
    return [dict(row) for row in dict.fromkeys(tuple(sizes.items()) for sizes in moved)]


def _nearest_allowed(wanted: Mapping[Dim, int], assumptions: Sequence[Expr]) -> dict[Dim, int]:
    sizes: dict[Dim, int] = {}
    for dim, size in wanted.items():
        if any(dim in assumption.free for assumption in assumptions):
            translator = sets.Translator(sizes)
            size = sets.nearest(translator.number(dim), translator.allowed(wanted, assumptions), size)
        sizes[dim] = size
    return sizes

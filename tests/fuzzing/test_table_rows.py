"""Each row of the op table, fused with random neighbours and still held to its own error bound.

The motifs reach the intricate kernels with a few dozen ops. These short chains reach all the other ops.
"""

import numpy as np
import pytest

from cinn_py.ir import dtypes
from tests.ops.cases import Cases
from tests.ops.rows import ROWS
from tests.ops.sampling import EFFORT, LARGE, SMALL, Draw, Operand
from tests.ops.table import is_float, widened

_NEED_THEIR_OWN_VALUES = ("cholesky", "triangular_solve", "bitcast")  # the bits of a NaN are not defined
_COMMON = (
    *("add", "multiply", "subtract", "relu", "where", "reduce_max", "reduce_sum"),
    *("transpose", "transpose", "reshape", "reshape", "slice", "concat"),
)


class GraphDraw(Draw):
    """Gives earlier results, and their shapes, wherever they fit."""

    def __init__(self, key, dtype, budget):
        super().__init__(key, dtype, budget)
        self.pool = []
        self._is_tame = self.chance()  # without special values, results can feed sums

    def _recent(self, fits):
        candidates = [x for x in self.pool if fits(x)]
        return self.pick(candidates[-2:] if self.chance(0.7) else candidates) if candidates else None

    def shape(self, ranks=(0, 4), least=0, share=1):
        def fits(x):
            has_room = x.array.size * share <= 4 * self.budget and min(x.shape, default=least) >= least
            return x.dtype == self.dtype and ranks[0] <= x.rank <= ranks[1] and has_room

        earlier = self._recent(fits)
        return earlier.shape if earlier else super().shape(ranks, least, share)

    def _earlier(self, shape, dtype):
        return self._recent(lambda x: x.dtype == dtype and repr(x.shape) == repr(tuple(shape)))

    def tensor(self, shape, dtype=None):
        if earlier := self._earlier(shape, dtype or self.dtype):
            return earlier
        is_plain = self._is_tame and dtype is None and self.dtype in dtypes.FLOATS
        return super().plain(shape) if is_plain else super().tensor(shape, dtype)

    def plain(self, shape):
        earlier = self._earlier(shape, self.dtype)
        return earlier if earlier and np.all(np.abs(widened(earlier.array)) < 8) else super().plain(shape)


def has_negative_zero(args):
    arrays = [widened(x.array) for x in args if isinstance(x, Operand) and is_float(x.array)]
    return any(np.any((array == 0) & np.signbit(array)) for array in arrays)


@pytest.mark.parametrize("seed", range(12 * EFFORT))
def test_random_graph_of_table_rows(seed):
    """Only results whose bits are defined feed later steps, so that no error can grow."""
    dtype = "float32" if seed % 2 else Draw(seed).pick(dtypes.ALL)
    d, cases, inner = GraphDraw(("graph", seed), dtype, LARGE // 4 if seed % 8 == 1 else SMALL), Cases(), set()
    for _ in range(d.integer(4, 12)):
        d.dtype = d.pick(d.pool[-3:]).dtype if d.pool else dtype
        names = [name for name in (_COMMON if d.chance() else ROWS) if name not in _NEED_THEIR_OWN_VALUES]
        row = d.pick([ROWS[name] for name in names if d.dtype in ROWS[name].dtypes])
        args = row.sample(d)
        inner |= {x.value for x in args if isinstance(x, Operand) and d.chance(0.9)}
        results = cases.call(row, args, d.dtype)
        if row.signs_zeros or not has_negative_zero([*args, *results]):
            d.pool += [x for x in results if not (row.ulps and is_float(x.array))]
    cases.outputs = [output for output in cases.outputs if output[0] not in inner]
    cases.check(cases.run())

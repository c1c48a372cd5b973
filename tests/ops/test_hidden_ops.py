"""Ops that builders do not offer, in the interpreter, which refuses any access outside a tensor or before a write."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cinn_py import ir
from cinn_py.graph.nodes import make_node
from cinn_py.ops.decoding import viterbi
from cinn_py.ops.searching import search_sorted
from cinn_py.ops.signals import fourier_rows, overlap_add
from tests.ops.test_definitions import unscheduled

random = np.random.default_rng(0)


def interpreted(op, *args):
    arrays = [arg for arg in args if isinstance(arg, np.ndarray)]
    return ir.interpret(unscheduled(make_node(op, *args).traced, []), *arrays)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (9, 3), (1, 9)])
def test_fourier_rows(shape):
    real, imaginary = random.standard_normal((2, *shape))
    expected = np.fft.fft(real + 1j * imaginary)
    assert_allclose(interpreted(fourier_rows, real, imaginary), [expected.real, expected.imag], atol=1e-13)


def test_overlap_add():
    (blocks,) = interpreted(overlap_add, np.arange(6).reshape(2, 3), 2)
    assert blocks.tolist() == [[0, 1], [2 + 3, 4], [5, 0]]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [0, 1, 8])
def test_search_sorted(side, length):
    ordered, values = np.sort(random.integers(0, 5, (1, length))), random.integers(-1, 6, (1, 70))
    (found,) = interpreted(search_sorted, ordered, values, side == "right")
    assert_array_equal(found[0], np.searchsorted(ordered[0], values[0], side))


def test_viterbi_finds_the_best_of_all_paths():
    emissions, (*transitions, start, stop) = random.standard_normal((2, 4, 3)), random.standard_normal((5, 3))
    scores, paths = interpreted(viterbi, emissions, np.array(transitions), start, stop, np.array([4, 2]))
    for row, length in enumerate([4, 2]):
        totals = {
            path: start[path[0]]
            + stop[path[-1]]
            + emissions[row, range(length), path].sum()
            + sum(transitions[i][j] for i, j in itertools.pairwise(path))
            for path in itertools.product(range(3), repeat=length)
        }
        assert paths[row].tolist() == [*max(totals, key=totals.get), *[0] * (4 - length)]
        assert scores[row] == pytest.approx(max(totals.values()))

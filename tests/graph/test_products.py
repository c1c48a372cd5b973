"""Matrix products whose right operand is no constant, and the padding of the rows that products walk down."""

import numpy as np
import pytest

from cinn_py import ir
from cinn_py.graph.fusion import fuse
from cinn_py.graph.passes import optimise
from cinn_py.graph.placement import place
from cinn_py.graph.program import graph_of
from cinn_py.target import host
from tests.graph.running import assert_close, compiled, kernels, program_of, random


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    ("left", "right"),
    [((203, 70), (70, 37)), ((7, 1030), (1030, 301)), ((3, 13, 21), (3, 21, 50)), ((2, 4100), (4100, 5))],
)
def test_a_product_packs_its_right_operand_on_the_way(left, right, is_transposed):
    x, y = random(*left), random(*right)
    order = [*range(y.ndim - 2), -1, -2] if is_transposed else list(range(y.ndim))
    exe = compiled(lambda b, x, y: x @ b.transpose(y, order), left, y.transpose(order).shape)
    assert [ops[-2:] for ops in kernels(exe)] == [("pack_matrix", "packed_matmul")]
    assert_close(exe(x, y.transpose(order))[0], x.astype("float64") @ y)


def test_every_size_of_such_a_product_may_be_free():
    m, k, n = ir.Dim("m", 200), ir.Dim("k", 64), ir.Dim("n", 100)
    exe = compiled(lambda b, x, y: x @ b.transpose(y, [1, 0]), (m, k), (n, k))
    for rows, depth, columns in [(1, 1, 1), (211, 67, 9), (5, 3, 333)]:
        x, y = random(rows, depth), random(columns, depth, seed=1)
        assert_close(exe(x, y)[0], x.astype("float64") @ y.T)


def test_panels_that_serve_several_products_are_packed_once():
    x, y = random(2, 3, 9, 6), random(3, 6, 20)
    exe = compiled(lambda b, x, y: x @ y, x.shape, y.shape)
    assert kernels(exe) == [("pack_matrix",), ("packed_matmul",)]
    assert_close(exe(x, y)[0], x @ y)


def test_one_row_is_multiplied_without_packing():
    x, y = random(1, 50), random(50, 70)
    exe = compiled(lambda b, x, y: x @ y, x.shape, y.shape)
    assert kernels(exe) == [("matmul",)]
    assert_close(exe(x, y)[0], x @ y)


def test_rows_a_large_power_of_two_apart_are_padded():
    first, second = random(8, 512), random(1024, 8)

    def graph(b, x):
        return b.concat([y := b.relu(x @ first), b.softmax(y)], 1) @ second

    inputs, [(_, output)] = graph_of(program_of(graph, (9, 8)), None)
    outputs = optimise([output], host(), False)
    placement = place(inputs, outputs, fuse(outputs))
    assert {view.strides for value, view in placement.views.items() if value.shape == (9, 512)} == {(1040, 1)}
    x = random(9, 8)
    y = np.maximum(x @ first, 0)
    assert_close(compiled(graph, x.shape)(x)[0], np.hstack([y, np.exp(y) / np.exp(y).sum(1, keepdims=True)]) @ second)

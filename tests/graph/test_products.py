"""Matrix products whose right operand is no constant, attention, and the padding of rows."""

from dataclasses import replace

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import ir
from cinn_py.compiler.pipeline import kernels_of, optimise
from cinn_py.compiler.request import request_for
from cinn_py.cpu import gemm
from cinn_py.frontend.builder import Builder
from cinn_py.ir.tensor import Role
from cinn_py.schedules.strategies.register_tiles import is_deep, register_tile
from cinn_py.target import host
from tests.graph.running import assert_close, compiled, kernels, program_of, random
from tests.ops.fences import fenced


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


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize(
    ("batch", "rows", "depth", "columns"),
    [((), 8, 128, 1056), ((), 7, 150, 1031), ((2,), 3, 70, 1024), ((), 5, 4100, 1027), ((), 9, "k", "n")],
)
def test_few_rows_take_a_large_right_operand_in_slabs(monkeypatch, batch, rows, depth, columns, dtype):
    checked, pack_at = [], gemm.pack_at

    def verifying(s, panels, site, lanes):
        pack_at(s, panels, site, lanes)
        checked.append((site.role, s.verify()))

    monkeypatch.setattr(gemm, "pack_at", verifying)
    sizes = [(depth, columns)] if isinstance(depth, int) else [(300, 1100), (1, 1), (0, 5), (600, 30)]
    if depth == "k":
        depth, columns = ir.Dim("k", 300), ir.Dim("n", 1100)
    b = Builder()
    x, y = b.input("x", (*batch, rows, depth), dtype), b.input("y", (*batch, depth, columns), dtype)
    exe = cinn.compile(b.build([("z", b.relu(x @ y))]), target=replace(host(), l3_bytes=2**17))
    assert [role for role, _ in checked] == [Role.REDUCTION]
    for k, n in sizes:
        x, y = (np.rint(3 * random(*batch, *shape)).astype(dtype) for shape in [(rows, k), (k, n)])
        np.testing.assert_array_equal(exe(fenced(x, at_end=True), fenced(y, at_end=True))[0], np.maximum(x @ y, 0))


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

    placement, _ = kernels_of(optimise(request_for(program_of(graph, (9, 8)), None, None, 1, False, None)))
    assert {view.strides for value, view in placement.views.items() if value.shape == (9, 512)} == {(1040, 1)}
    x = random(9, 8)
    y = np.maximum(x @ first, 0)
    assert_close(compiled(graph, x.shape)(x)[0], np.hstack([y, np.exp(y) / np.exp(y).sum(1, keepdims=True)]) @ second)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def attention(b, q, k, v, mask):
    scores = b.where(b.greater(mask, -1.0), q @ b.transpose(k, [0, 1, 3, 2]) * 0.25, -np.inf)
    return b.relu(b.softmax(scores) @ v)


@pytest.mark.parametrize("is_free", [False, True])
def test_attention_is_one_kernel(is_free):
    def shapes(batch, queries, keys):
        return (batch, 2, queries, 9), (batch, 2, keys, 9), (batch, 2, keys, 27), (queries, keys)

    exe = compiled(
        attention, *shapes(*((ir.Dim("n", 1), ir.Dim("q", 200), ir.Dim("k", 35)) if is_free else (1, 200, 35)))
    )
    assert [ops.count("packed_matmul") for ops in kernels(exe) if "softmax" in ops] == [2]
    for sizes in [(1, 200, 35), *([(3, 1, 1), (2, 7, 300)] if is_free else [])]:
        q, k, v, mask = (random(*shape, seed=seed) for seed, shape in enumerate(shapes(*sizes)))
        mask[:, 0] = 0
        scores = np.where(mask > -1, q.astype("float64") @ k.swapaxes(2, 3) * 0.25, -np.inf)
        assert_close(exe(q, k, v, mask)[0], np.maximum(softmax(scores) @ v, 0))


@pytest.mark.parametrize(("axis", "keeps_weights", "heads"), [(1, False, 2), (2, True, 2), (2, False, 1)])
def test_what_only_resembles_attention_is_not_fused(axis, keeps_weights, heads):
    q, k, v = random(heads, 8, 5), random(heads, 5, 8, seed=1), random(2, 8, 7)
    exe = compiled(
        lambda b, q, k, v: [(p := b.softmax(q @ k, [axis])) @ v, *[p][:keeps_weights]], q.shape, k.shape, v.shape
    )
    assert ("softmax",) in kernels(exe)
    assert_close(exe(q, k, v)[0], softmax((q @ k).swapaxes(axis, 2)).swapaxes(axis, 2) @ v)


def test_attention_on_flattened_stacks_is_one_kernel_too():
    q, k, v, mask = random(6, 8, 5), random(6, 5, 9), random(6, 9, 7), random(2, 1, 1, 9)

    def graph(b, q, k, v, mask):
        return b.reshape(b.softmax(b.reshape(q @ k, (2, 3, 8, 9)) + mask), (6, 8, 9)) @ v

    exe = compiled(graph, q.shape, k.shape, v.shape, mask.shape)
    assert len(kernels(exe)) == 1
    assert_close(exe(q, k, v, mask)[0], softmax(q @ k + mask.repeat(3, 0)[:, 0]) @ v)


@pytest.mark.parametrize(("rows", "columns", "tile_rows"), [(169, 1000, range(3, 7)), (4096, 8, [8])])
def test_a_register_tile_is_neither_flat_nor_needlessly_tall(rows, columns, tile_rows):
    assert register_tile(rows, columns, 4, replace(host(), vector_bytes=32, registers=16)).rows in tile_rows


@pytest.mark.parametrize(("depth", "columns"), [(2100, 330), (4200, 70)])
def test_a_deep_product_is_blocked_along_its_sum(depth, columns):
    w, cpu = np.rint(3 * random(depth, columns)), replace(host(), l2_bytes=2**18)
    program = program_of(lambda b, x: b.relu(x @ b.constant(w)), (ir.Dim("m", 100), depth))
    exe = cinn.compile(program, target=cpu, threads=2)
    for rows in (1, 100, 811):
        x = np.rint(3 * random(rows, depth))
        np.testing.assert_array_equal(exe(fenced(x, at_end=True))[0], np.maximum(x @ w, 0))
    assert is_deep(100, depth, 4, cpu)


def test_softmax_gives_zero_for_what_would_be_subnormal():
    x = np.float32([[0, -80, -87, -88, -100, -1e4, -np.inf]])
    (y,) = compiled(lambda b, x: b.softmax(x), x.shape)(x)
    np.testing.assert_allclose(y[0], [1, np.exp(-80), np.exp(-87), 0, 0, 0, 0], rtol=1e-6)

"""What each graph pass removes, and that the results stay right."""

import re

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import ir
from cinn_py.graph.passes.arena import plan_arena
from cinn_py.graph.passes.buffers import place
from cinn_py.graph.passes.fusion import fuse
from cinn_py.graph.program import graph_of
from tests.graph.running import assert_close, compiled, conv, kernels, program_of, random


def channels_first_conv(b, x, w):
    return b.channels_first(b.conv(b.channels_last(x), w, 1, w.shape[0] // 2))


def test_constants_are_folded_and_dead_and_repeated_nodes_dropped():
    table = random(8, 8)

    def graph(b, x):
        b.exp(x)
        return b.softmax(x) + b.softmax(x) * b.tanh(b.constant(table) @ table)

    exe = compiled(graph, (8, 8))
    assert kernels(exe) == [("softmax", "multiply", "add")]
    x = random(8, 8, seed=1)
    softmax = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    assert_close(exe(x)[0], softmax + softmax * np.tanh(table @ table))


@pytest.mark.parametrize(("exact", "ops"), [(False, ("add", "relu")), (True, ("add", "multiply", "add", "relu"))])
def test_batch_norm_goes_into_the_weights_unless_exact(exact, ops):
    w, (mean, scale, bias), variance = random(3, 3, 5, 8), random(3, 8), random(8) ** 2 + 0.5
    exe = compiled(
        lambda b, x: b.relu(
            b.batch_norm(b.conv(x, w, 1, 1), *map(b.constant, (mean, variance, scale, bias)), 1e-5, -1)
        ),
        (1, 6, 7, 5),
        exact=exact,
    )
    assert kernels(exe) == [("packed_conv", *ops)]
    x = random(1, 6, 7, 5)
    assert_close(exe(x)[0], np.maximum((conv(x, w) - mean) / np.sqrt(variance + 1e-5) * scale + bias, 0))


@pytest.mark.parametrize("centre", [1.0, 2.0**20])
def test_a_shift_that_centres_the_data_is_taken_before_any_product(centre):
    w, ones = random(3, 3, 5, 8), np.ones(5, "float32")
    offsets = np.round(random(1, 6, 7, 5) * 4) * np.float32(centre * 2**-22)

    def graph(b, x):
        centred = x * 0.5 + -centre / 2
        normalised = b.batch_norm(x, b.constant(ones * centre), b.constant(ones * 9), None, None, 0.0, -1)
        return [b.conv(centred, w), (x * 2.0 + -centre * 2) @ w[0, 0], normalised]

    results = compiled(graph, offsets.shape)(offsets + centre)
    wanted = [conv(offsets / 2, w, [(0, 0)] * 2), offsets * 2 @ w[0, 0], offsets / 3]
    for got, want in zip(results, wanted, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize(("data", "weights", "factor"), [(1e-30, 1e20, 1e30), (1e30, 1e-20, 1e-30), (1, 1, np.inf)])
def test_an_extreme_factor_stays_out_of_the_weights(data, weights, factor):
    x, w = random(5, 6) * data, random(6, 8) * weights
    np.testing.assert_allclose(compiled(lambda b, x: x @ w * factor, x.shape)(x)[0], x @ w * factor, 1e-4)


def test_a_gate_with_a_large_offset_is_not_a_hard_swish():
    x = np.arange(-8, 8, dtype="float32") / 2 - 1e6
    exe = compiled(lambda b, x: x * b.clip(x + 1e6, 0.0, 3.0) / 3.0, x.shape)
    assert_close(exe(x)[0], x * np.clip(x + 1e6, 0, 3) / 3, 1e-6)


@pytest.mark.parametrize("columns", [7, 16], ids=["padded", "whole"])
@pytest.mark.parametrize(("gate_shape", "scales_weights"), [((1, 1, 6), True), ((2, 1, 6), False)])
def test_one_gate_for_all_rows_scales_the_weights(gate_shape, scales_weights, columns):
    x, gate, w = random(2, 40, 6), random(*gate_shape), random(6, columns)
    exe = compiled(lambda b, x, gate: (x * gate) @ w, x.shape, gate_shape)
    assert ("pack_matrix" in kernels(exe)[0]) == scales_weights
    assert_close(exe(x, gate)[0], (x * gate) @ w)


def test_a_layer_with_two_readers_keeps_its_weights():
    w, factor = random(6, 8), random(8)
    exe = compiled(lambda b, x: [(y := x @ w) * factor, b.relu(y)], (5, 6))
    assert sum("packed_matmul" in ops for ops in kernels(exe)) == 1
    x = random(5, 6)
    assert_close(exe(x)[0], x @ w * factor)


@pytest.mark.parametrize("exact", [False, True])
def test_hard_swish_is_recognised_unless_exact(exact):
    exe = compiled(lambda b, x: x * b.clip(x + 3.0, 0.0, 6.0) / 6.0, (100,), exact=exact)
    x = random(100) * 4
    want = x * np.clip(x + 3, 0, 6) / 6
    assert (kernels(exe) == [("hard_swish",)]) != exact
    assert_close(exe(x)[0], want, 0 if exact else 1e-6)


def test_the_mean_of_a_widening_pointwise_layer_is_taken_before_it():
    x, w = random(2, 6, 7, 3), random(1, 1, 3, 20)
    exe = compiled(lambda b, x: (y := b.conv(x, w)) * b.sigmoid(b.reduce_mean(y, [1, 2], True)), x.shape)
    assert kernels(exe) == [("reduce_mean",), ("packed_matmul", "sigmoid"), ("packed_matmul", "multiply")]
    y = x @ w[0, 0]
    assert_close(exe(x)[0], y / (1 + np.exp(-y.mean((1, 2), keepdims=True))))


@pytest.mark.parametrize(("height", "order"), [(12, [3, 2]), (3, [2, 3])])
def test_an_image_is_resized_across_while_it_has_fewest_rows(height, order):
    def graph(b, x):
        return b.resize(b.resize(x, 2, height, "linear"), 3, 9, "cubic")

    x = random(1, 2, 5, 4)
    listing = cinn.inspect(program_of(graph, x.shape), after="algebra").graph
    assert [int(axis) for axis in re.findall(r"resize\([^,]+, (\d)", listing)] == order
    assert_close(compiled(graph, x.shape)(x)[0], compiled(graph, x.shape, exact=True)(x)[0], 1e-6)


def test_taking_along_one_axis_keeps_the_layout():
    x, w, columns = random(1, 8, 5, 6), random(1, 1, 8, 8), np.array([0, 0, 3, 5])

    def graph(b, x):
        return channels_first_conv(b, b.take(channels_first_conv(b, x, w), b.constant(columns), 3), w)

    exe = compiled(graph, x.shape)
    assert sum(ops.count("transpose") for ops in kernels(exe)) == 2
    assert_close(exe(x)[0], np.einsum("nchw,cd,de->nehw", x[..., columns], w[0, 0], w[0, 0]))


def test_the_transposes_between_layers_cancel():
    first, second, bias = random(3, 3, 6, 8), random(1, 1, 16, 8), random(8, 1, 1)

    def graph(b, x):
        y = b.relu(channels_first_conv(b, x, first) + bias)
        gated = y * b.sigmoid(b.reduce_mean(y, [2, 3], True))
        return b.reduce_max(channels_first_conv(b, b.concat([y, gated], 1), second), [2, 3])

    exe = compiled(graph, (2, 6, 9, 10))
    assert sum("transpose" in ops for ops in kernels(exe)) == 1
    x = random(2, 6, 9, 10)
    y = np.maximum(conv(x.transpose(0, 2, 3, 1), first) + bias.ravel(), 0)
    gated = y / (1 + np.exp(-y.mean((1, 2), keepdims=True)))
    assert_close(exe(x)[0], (np.concatenate([y, gated], -1) @ second[0, 0]).max((1, 2)))


@pytest.mark.parametrize("seed", range(6))
def test_random_chains_of_transposes_and_reshapes(seed):
    rng = np.random.default_rng(seed)
    x = random(2, 1, 6, 4, 3)
    chains = []
    for _ in range(5):
        steps, y = [], x
        for _ in range(4):
            y = y.transpose(order := rng.permutation(y.ndim))
            axis = int(rng.integers(y.ndim))
            head, extent, tail = y.shape[:axis], y.shape[axis], y.shape[axis + 1 :]
            shapes = [(*head, 1, extent, *tail), (*head, -1, *tail[1:]), (*head, 2 - extent % 2, -1, *tail)]
            y = y.reshape(shapes[rng.integers(3)])
            y = y + (shift := random(*y.shape[-1:]))
            steps.append((order.tolist(), y.shape, shift))
        chains.append((steps, y))

    def chain(b, value, steps):
        for order, shape, shift in steps:
            value = b.reshape(b.transpose(value, order), shape) + shift
        return value

    results = compiled(lambda b, value: [chain(b, value, steps) for steps, _ in chains], x.shape)(x)
    for got, (_, want) in zip(results, chains, strict=True):
        np.testing.assert_array_equal(got, want)


def test_an_epilogue_takes_a_residual_and_a_diamond():
    w = random(8, 8)
    exe = compiled(lambda b, x: (y := x @ w + x) * b.tanh(y), (ir.Dim("rows"), 8))
    assert kernels(exe) == [("packed_matmul", "add", "tanh", "multiply")]
    x = random(13, 8)
    assert_close(exe(x)[0], (x @ w + x) * np.tanh(x @ w + x))


@pytest.mark.parametrize(
    ("shape", "size", "channels", "stride", "is_free"),
    [((1, 67, 45, 8), 1, 52, 1, False), ((2, 40, 41, 3), 3, 40, 2, False), ((1, 64, 64, 8), 1, 32, 2, True)],
)
def test_a_large_cheap_product_is_made_in_bands_inside_its_window(shape, size, channels, stride, is_free):
    w, filters, padding = random(size, size, shape[-1], channels), random(3, 3, 1, channels), size // 2
    declared = (ir.Dim("n", 1), ir.Dim("h", 64), ir.Dim("w", 64), shape[-1]) if is_free else shape
    exe = compiled(lambda b, x: b.conv(b.silu(b.conv(x, w, 1, padding)), filters, stride, 1, 1, channels), declared)
    assert [ops[1:] for ops in kernels(exe)] == [("silu", "depthwise_conv")]
    for x in [random(*shape), *([random(3, 5, 70, 8), random(1, 130, 1, 8)] if is_free else [])]:
        y = conv(x, w, [(padding, padding)] * 2)
        assert_close(exe(x)[0], conv(y / (1 + np.exp(-y)), filters * np.eye(channels))[:, ::stride, ::stride])


def test_a_second_window_gets_a_kernel_of_its_own():
    x, w = random(1, 96, 96, 4), random(4, 64)
    exe = compiled(lambda b, x: b.max_pool(b.max_pool(x @ w, (1, 2), (1, 2)), (2, 1), (2, 1)), x.shape)
    assert kernels(exe) == [("packed_matmul", "max_pool"), ("max_pool",)]
    assert_close(exe(x)[0], (x @ w).reshape(1, 48, 2, 48, 2, 64).max((2, 4)))


def test_a_broadcast_operand_is_not_computed_once_per_element():
    exe = compiled(lambda b, x, y: x * b.reshape(b.exp(y), (1, 1, 8)), (4, 50, 8), (8,))
    assert kernels(exe) == [("exp",), ("multiply",)]


@pytest.mark.parametrize(
    "discard", [lambda b, y, i: b.where(b.less(i, 4), y, 0.0), lambda b, y, i: b.slice(y, [0], [0], [1], [1])]
)
def test_fusion_does_not_hide_a_bad_index(discard):
    exe = compiled(lambda b, x: discard(b, b.take(x, i := b.input("i", (2,), "int64"), 0), i), (4,))
    with pytest.raises(IndexError, match="index 9"):
        exe(random(4), np.array([0, 9]))


def test_the_operands_of_a_concat_are_made_in_place():
    w = random(6, 8)
    exe = compiled(lambda b, x: b.concat([b.relu(x @ w), b.concat([x * 2.0, -x], 1), x], 1), (ir.Dim("rows"), 6))
    assert sorted(kernels(exe)) == [("identity",), ("multiply",), ("negative",), ("packed_matmul", "relu")]
    x = random(7, 6)
    assert_close(exe(x)[0], np.concatenate([np.maximum(x @ w, 0), x * 2, -x, x], 1))


def test_a_value_can_be_several_outputs_and_an_operand_twice():
    exe = compiled(lambda b, x: [y := -x, b.reshape(y, (12,)), b.concat([y, y], 1), x, y], (3, 4))
    x = random(3, 4)
    results = exe(x)
    for got, want in zip(results, [-x, -x.ravel(), np.concatenate([-x, -x], 1), x, -x], strict=True):
        np.testing.assert_array_equal(got, want)
    assert not np.shares_memory(results[0], results[-1])


def test_the_arena_of_a_chain_holds_two_values():
    def chain(b, x):
        for _ in range(20):
            x = b.softmax(x)
        return x

    inputs, [(_, output)] = graph_of(program_of(chain, (16, 64)), None)
    assert plan_arena(place(inputs, [output], fuse([output], (), pytest.fail)))[1] == 2 * 16 * 64 * 4


@pytest.mark.parametrize("hint", [3, 8])
def test_windows_on_a_free_axis_that_a_slice_keeps_shorter_than_a_tile(hint):
    w = random(1, 2, 3, 8)

    def graph(b, x):
        short = b.slice(x, [2], [None], [4], [1])
        return [b.max_pool(short, [1, 2], 1), b.conv(short, w), short @ w[0, 0]]

    exe = compiled(graph, (1, 2, ir.Dim("w", hint), 3))
    for x in (random(1, 2, 2, 3), random(1, 2, 9, 3)):
        short, (pooled, convolved, product) = x[:, :, :4], exe(x)
        np.testing.assert_array_equal(pooled, np.maximum(short[:, :, :-1], short[:, :, 1:]))
        assert_close(convolved, conv(short, w, [(0, 0)] * 2))
        assert_close(product, short @ w[0, 0])

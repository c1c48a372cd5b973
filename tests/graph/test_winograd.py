"""Winograd's method against the definition of a convolution."""

import numpy as np
import pytest

from cinn_py import ir
from cinn_py.cpu import winograd
from cinn_py.cpu.winograd import ConvAxis, Tiling, plan_winograd
from cinn_py.schedules import Knobs
from cinn_py.target import TARGETS
from tests.graph.running import assert_close, compiled, conv, kernels, random


@pytest.mark.parametrize(
    ("shape", "outputs", "window", "strides", "paddings", "tile", "block"),
    [
        ((1, 9, 11, 8), 16, (3, 3), (1, 1), ((1, 1), (1, 1)), (4, 4), 6),
        ((3, 7, 5, 13), 21, (3, 3), (1, 1), ((0, 0), (0, 0)), (2, 2), 2),
        ((2, 13, 6, 20), 40, (3, 3), (1, 1), ((2, 0), (0, 3)), (4, 2), 1),
        ((1, 1, 1, 72), 5, (3, 3), (1, 1), ((1, 1), (1, 1)), (2, 2), 7),
        ((1, 9, 8, 8), 9, (5, 2), (1, 1), ((2, 2), (0, 1)), (2, 5), 3),
        ((2, 11, 9, 8), 9, (5, 4), (1, 1), ((2, 2), (1, 1)), (4, 5), 3),
        ((2, 4, 12, 9), 8, (1, 7), (1, 1), ((0, 0), (3, 3)), (1, 3), 4),
        ((1, 17, 5, 3), 16, (7, 1), (2, 3), ((3, 2), (0, 0)), (3, 1), 2),
        ((1, 23, 30, 3), 8, (3, 13), (2, 2), ((1, 1), (4, 0)), (3, 3), 5),
    ],
)
def test_any_window_tile_and_block(monkeypatch, tmp_path, shape, outputs, window, strides, paddings, tile, block):
    monkeypatch.setenv("CINN_PY_CACHE", str(tmp_path))
    monkeypatch.setattr(winograd, "plan_winograd", lambda *_: Tiling(tile, block, 16))
    x, w = random(*shape), random(*window, shape[-1], outputs)
    exe = compiled(lambda b, x, w: b.conv(x, w, strides, paddings), x.shape, w.shape, threads=2)
    assert "winograd_conv" in kernels(exe)[-1]
    assert_close(exe(x, w)[0], conv(x, w, paddings)[:, :: strides[0], :: strides[1]])


@pytest.mark.parametrize("is_free", [False, True])
@pytest.mark.parametrize(("size", "stride", "paddings"), [(7, 2, (0, 0)), (5, 3, (2, 1)), (3, 1, (-1, -2))])
def test_a_pixel_that_no_window_reads_reaches_no_output(monkeypatch, tmp_path, size, stride, paddings, is_free):
    monkeypatch.setenv("CINN_PY_CACHE", str(tmp_path))
    monkeypatch.setattr(
        winograd, "plan_winograd", lambda _, axes, *__: Tiling([a.tiles(a.wants_long_tiles)[-1] for a in axes], 3, 16)
    )
    x, w = random(1, 22, 19, 4), random(size, size, 4, 8)
    shape = (1, ir.Dim("h", 22), ir.Dim("w", 22), 4) if is_free else x.shape
    fast, direct = (compiled(lambda b, x: b.conv(x, w, stride, [paddings]), shape, exact=e) for e in (False, True))
    assert "winograd_conv" in kernels(fast)[-1]
    (want,) = direct(x)
    rows, columns = ((n - 1) * stride + size - paddings[0] for n in want.shape[1:3])
    x[:, rows:] = x[:, :, columns:] = np.nan
    assert np.isnan(x).any()
    assert_close(fast(x)[0], want)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (5, 1), (7, 2)])
def test_the_error_and_the_spread_of_a_nan_are_as_documented(size, stride):
    w = random(size, size, 16, 64)
    w -= w.mean((0, 1, 2))  # so that the offset cancels in every output
    exe = compiled(lambda b, x: b.conv(x, w, stride), (1, 64, 64, 16))
    assert "winograd_conv" in kernels(exe)[-1]
    x = random(1, 64, 64, 16) + 1000
    want = conv(x, w, [(0, 0)] * 2)[:, ::stride, ::stride]
    assert (abs(exe(x)[0] - want) <= 1e-6 * x.max() * abs(w).sum((0, 1, 2))).all()
    x[0, 30, 33, 5] = np.nan
    spoiled, readers = (
        np.argwhere(np.isnan(y[0, ..., 0])) for y in (exe(x)[0], conv(x, w, [(0, 0)] * 2)[:, ::stride, ::stride])
    )
    distances = abs(spoiled[:, None] - readers).max(-1)
    assert distances.min(1).max() <= 5 and not distances.min(0).any()


def test_a_strided_stem_serves_every_size():
    w = random(7, 7, 3, 64)
    exe = compiled(lambda b, x: b.conv(x, w, 2, 3), (ir.Dim("n", 1), ir.Dim("h", 224), ir.Dim("w", 224), 3))
    assert kernels(exe) == [("stack_taps",), ("winograd_conv",)]
    for x in (random(2, 31, 40, 3), random(1, 1, 2, 3)):
        assert_close(exe(x)[0], conv(x, w, [(3, 3)] * 2)[:, ::2, ::2])


def test_it_is_chosen_for_a_large_layer_and_serves_every_size():
    w, bias = random(3, 3, 32, 32), random(32)
    shape = (ir.Dim("n", 1), ir.Dim("h", 32), ir.Dim("w", 32), 32)
    one, two = (compiled(lambda b, x: b.relu(b.conv(x, w, 1, 1) + bias), shape, threads=n) for n in (1, 2))
    assert kernels(two) == [("winograd_conv", "add", "relu")]
    for size in [(1, 32, 32), (3, 5, 18), (1, 1, 1), (2, 41, 7)]:
        x = random(*size, 32)
        assert_close(two(x)[0], np.maximum(conv(x, w) + bias, 0))
        np.testing.assert_array_equal(one(x)[0], two(x)[0])
    assert two(random(0, 4, 4, 32))[0].shape == (0, 4, 4, 32)


@pytest.mark.parametrize(("shape", "exact"), [((1, 32, 32, 32), True), ((1, 4, 4, 32), False)])
def test_exact_and_small_layers_are_direct(shape, exact):
    exe = compiled(lambda b, x: b.conv(x, random(3, 3, 32, 32), 1, 1), shape, exact=exact)
    assert kernels(exe) == [("packed_conv",)]


def test_a_block_leaves_room_for_weights_that_fit_the_cache():
    cpu = TARGETS["avx512"]
    plan = plan_winograd(1, [ConvAxis(56, 3)] * 2, 64, 64, cpu, Knobs())
    points = (plan.tile[0] + 2) * (plan.tile[1] + 2)
    assert 4 * points * (64 * 64 + plan.block * (64 + plan.width)) < cpu.l2_bytes


@pytest.mark.parametrize("target", ["avx2", "avx512"])
def test_it_is_chosen_where_a_panel_of_the_direct_method_overflows_the_cache(target):
    assert plan_winograd(1, [ConvAxis(7, 3)] * 2, 512, 512, TARGETS[target], Knobs()).tile == (2, 2)


@pytest.mark.parametrize(("window", "dilations"), [((3, 3), (2, 3)), ((5, 3), (3, 1))])
def test_dilated_windows_at_every_size(window, dilations):
    w, shape = random(*window, 32, 40), (ir.Dim("n", 1), ir.Dim("h", 48), ir.Dim("w", 48), 32)
    paddings = [(size // 2 * step, size // 2 * step + 1) for size, step in zip(window, dilations, strict=True)]
    exe = compiled(lambda b, x: b.conv(x, w, 1, paddings, dilations), shape)
    assert kernels(exe) == [("dilated_winograd_conv",)]
    spread = np.zeros((*((np.array(window) - 1) * dilations + 1), 32, 40))
    spread[:: dilations[0], :: dilations[1]] = w
    for x in (random(2, 25, 14, 32), random(1, 1, 2, 32)):
        assert_close(exe(x)[0], conv(x, spread, paddings))

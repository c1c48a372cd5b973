"""`from_torch`, and the converters that PyTorch's samples do not reach."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.export import Dim
from torch.nn import functional
from torch.utils._pytree import tree_leaves

import cinn_py as cinn
from cinn_py.frontend.torch.registry import CONVERTERS
from cinn_py.frontend.torch.tensors import as_array

aten = torch.ops.aten


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, tensors):
        return self.function(*tensors)


def imported(function, *tensors, free=None):
    return cinn.from_torch(torch.export.export(Function(function), (tensors,), dynamic_shapes=free and (free,)))


def check(function, *tensors, executable=None, tolerance=1e-5):
    results = (executable or cinn.compile(imported(function, *tensors)))(*map(as_array, tensors))
    for position, (ours, eager) in enumerate(zip(results, tree_leaves(function(*tensors)), strict=True)):
        wanted = as_array(torch.as_tensor(eager))
        np.testing.assert_allclose(ours, wanted, tolerance, tolerance, err_msg=f"output {position}", strict=True)


def test_nothing_else_imports_torch():
    script = "import sys, cinn_py.cli, cinn_py.frontend.paddle, cinn_py.frontend; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_weights_are_copied_and_dimensions_stay_free():
    model = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Flatten(2)).eval()
    free = ({0: Dim("batch"), 3: Dim.DYNAMIC},)
    program = cinn.from_torch(torch.export.export(model, (torch.randn(2, 3, 9, 20),), dynamic_shapes=free))
    x = torch.randn(1, 3, 9, 31)
    expected = model(x).detach()
    model[0].weight.data.zero_()
    np.testing.assert_allclose(cinn.compile(program)(x)[0], expected, atol=1e-5)


def test_sizes_outside_the_exported_range_are_refused():
    def function(x):
        return x[:20] * x.shape[0]

    program = imported(function, torch.ones(8), free=({0: 2 * Dim("half", min=3, max=6)},))
    executable = cinn.compile(program)
    check(function, torch.randn(12), executable=executable)
    for size, message in [(4, ">= "), (22, "<= "), (7, "whole number")]:
        with pytest.raises(cinn.ShapeError, match=message):
            executable(np.ones(size, "float32"))
    with pytest.raises(cinn.ShapeError, match="<= "):
        cinn.compile(program, shapes={program.inputs[0].name: [22]})


def test_a_free_size_may_be_scaled_by_a_fraction():
    def function(x):
        return functional.interpolate(x, scale_factor=1.7, mode="bilinear") + 1

    program = imported(function, torch.ones(1, 2, 4, 5), free=({2: Dim.DYNAMIC},))
    check(function, x := torch.randn(1, 2, 10, 5), executable=cinn.compile(program))
    assert cinn.compile(program, shapes={program.inputs[0].name: x.shape}).outputs[0].shape == (1, 2, 17, 8)


def test_sizes_may_come_from_data():
    def function(x, count):
        kept, n = x.clone(), count.item()
        kept[x > 0] = x[x > 0].cumsum(0)
        torch._check(n <= 3)
        return x.nonzero(), x[x[:, 0] > 0].sum(0), kept, x[:n] * n, torch.zeros(n + 1)

    x = torch.randn(4, 3).relu()
    executable = cinn.compile(imported(function, x, torch.tensor(2)))
    for tensors in [(x, torch.tensor(1)), (x * 0, torch.tensor(0)), (x + 1, torch.tensor(3))]:
        check(function, *tensors, executable=executable)
    with pytest.raises(cinn.ShapeError, match="<= 3"):
        executable(x, 4)


def test_an_input_that_the_module_changes_is_changed():
    def function(x, total):
        before = total + 0
        total[1:].add_(x)
        return before, total * 2

    executable, total = cinn.compile(imported(function, torch.ones(2), torch.ones(3))), np.ones(3, "float32")
    assert [y.tolist() for y in executable([2.0, 3.0], total)] == [[1, 1, 1], [2, 6, 8]]
    assert total.tolist() == [1, 3, 4]


def test_complex_arrays_cross_the_boundary_also_from_a_file(tmp_path, monkeypatch):
    def function(z, scale):
        scale.mul_(2)
        return z * scale, z.abs(), torch.view_as_complex(torch.view_as_real(z)[z.real > 0])

    z, scale = torch.randn(5, dtype=torch.complex64), torch.tensor(1 + 2j, dtype=torch.complex128)
    program = imported(function, z, scale, free=({0: Dim("n")}, None))
    assert [(len(x.shape), x.dtype) for x in program.inputs] == [(1, "complex64"), (0, "complex128")]
    assert [(len(x.shape), x.dtype) for x in program.outputs] == [(1, "complex64"), (1, "float32"), (1, "complex64")]
    assert cinn.verify(program)
    cinn.compile(program, shapes={program.inputs[0].name: [5]}).save(tmp_path / "net.cinn")
    as_saved = cinn.load(tmp_path / "net.cinn")
    monkeypatch.setattr("cinn_py.compiler.api.usable_target", lambda _: None)
    for executable in as_saved, cinn.load(tmp_path / "net.cinn"):
        target = np.array(1 + 2j)
        for ours, eager in zip(executable(z.tolist(), target), function(z, scale.clone()), strict=True):
            np.testing.assert_allclose(ours, eager.numpy(), 1e-6, strict=True)
        assert target == 2 + 4j
    with pytest.raises(cinn.DTypeError, match="must be complex64, not float32"):
        as_saved(torch.view_as_real(z), target)


def test_what_cannot_be_converted_is_named():
    with pytest.raises(cinn.ArgumentError, match="not a Linear"):
        cinn.from_torch(nn.Linear(2, 2))
    with pytest.raises(cinn.UnsupportedError, match=r"aten\.i0\.default .*, aten\.polygamma\.default"):
        imported(lambda x: x.i0().polygamma(2), torch.ones(2))
    with pytest.raises(cinn.UnsupportedError, match=r"aten\.exp\.default.*complex"):
        imported(torch.exp, torch.ones(2, dtype=torch.complex64))


def test_types_promote_as_in_pytorch():
    def function(small, flags, half, scalar):
        mixed = [small + 100, small / 2, small * 0.5, small < 1.5, small - scalar, flags + flags, flags.sum()]
        return [*mixed, half * scalar, half + small, half * scalar.item(), torch.where(flags, small, 2.5)]

    tensors = [torch.tensor([1, 200], dtype=torch.uint8), torch.tensor([True, False]), torch.tensor([0.1, 3]).half()]
    check(function, *tensors, torch.tensor(0.3, dtype=torch.float64), tolerance=0)


def test_ops_beyond_the_core_match():
    def function(x, labels):
        rows, images = x[0, 0], [functional.interpolate(x, (3, 5), mode=mode) for mode in ("bicubic", "nearest-exact")]
        products = [
            rows[0].addmv(rows, rows[1]),
            rows.dist(rows.t()),
            rows.norm(),
            rows.diagonal_scatter(rows[0, 1:], 1),
        ]
        return (
            images,
            products,
            functional.adaptive_max_pool2d(x, 2),
            functional.one_hot(labels, 3),
            x.round(decimals=1),
            x.unfold(2, 3, 1),
            rows[0].index_put((labels.expand(2, 1, 2),), rows[1, :2]),
            x.masked_select(x > 0),
        )

    check(function, torch.randn(1, 2, 4, 4), torch.tensor([2, 0]))


def test_integers_convolve_and_pool_exactly():
    def function(x, w):
        settings = {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2), "groups": 2}
        return (
            functional.conv2d(x, w, w[:, 0, 0, 0], **settings),
            functional.conv_transpose2d(x, w, output_padding=1, **settings),
            [functional.avg_pool2d(x, 3, 2, 1, True, counts_padding) for counts_padding in (False, True)],
        )

    x, w = torch.randint(-(2**55), 2**55, (2, 4, 6, 5)), torch.randint(-3, 4, (4, 2, 3, 2))
    for ours, eager in zip(cinn.compile(imported(function, x, w))(x, w), tree_leaves(function(x, w)), strict=True):
        np.testing.assert_array_equal(ours, eager.numpy(), strict=True)


def test_gradients_and_lists_beyond_the_core_match():
    def function(x, ids):
        bags, *bag_facts = aten._embedding_bag(x, ids, offsets := ids[:2], False, 1)
        return [
            aten._embedding_bag_backward(bags, ids, offsets, *bag_facts, 4, False, 1, False, None),
            aten._pdist_backward(x.flatten()[:6], x, 3.0, torch.pdist(x, 3.0)),
            aten.replication_pad1d_backward(x, x[:, :2], [2, -1]),
            aten.masked_scatter_backward(x, x > 0, [12]),
            aten.embedding_renorm(x, ids, 1.0, 2.0),
            functional.adaptive_max_pool2d(x.round()[None], (3, 2), True),
            torch._foreach_addcdiv([x, x[0]], [x, x[1]], [x[2], x[3]], [0.5, 2]),
            [x.median(0), x.fmax(x.sqrt()), x[0].copysign(x * 0), torch.pdist(x[:1])],
        ]

    check(function, torch.randn(4, 3), torch.tensor([0, 2, 3, 3, 1]))


def test_backward_ops_match():
    def function(x, w, ids):
        def convolution_backward(is_transposed, extra):
            settings = ([2, 1], [1, 0], [1, 2], is_transposed, extra, 2)
            dy = aten.convolution(x, w, None, *settings).sin()
            return aten.convolution_backward(dy, x, w, [4], *settings, [True] * 3)

        window = ([3, 2], [2, 2], [1, 1])
        pooled, positions = aten.max_pool2d_with_indices(x, *window, [1, 2], True)
        means, rows = aten.avg_pool2d(x, *window, True), x[0, 0]
        _, *group_statistics = aten.native_group_norm(x, w[:, 0, 0, 0].clone(), None, 2, 4, 35, 2, 1e-5)
        _, *layer_statistics = aten.native_layer_norm(x, [7, 5], rows, rows, 1e-5)
        return [
            convolution_backward(False, [0, 0]),
            convolution_backward(True, [1, 1]),
            aten.max_pool2d_with_indices_backward(pooled, x, *window, [1, 2], True, positions),
            [aten.avg_pool2d_backward(means, x, *window, True, True, divisor) for divisor in (None, 5)],
            aten._adaptive_avg_pool2d_backward(means, x),
            aten.native_group_norm_backward(
                x.cos(), x, *group_statistics, w[:, 0, 0, 0].clone(), 2, 4, 35, 2, [True] * 3
            ),
            aten.native_layer_norm_backward(x.cos(), x, [7, 5], *layer_statistics, rows, rows, [True] * 3),
            aten.embedding_dense_backward(rows, ids, 4, 1, True),
            functional.fold(x.reshape(2, 4, 35), (4, 9), 2, (1, 2), (1, 0)),
        ]

    check(
        function, torch.randn(2, 4, 7, 5), torch.randn(4, 2, 3, 2), torch.tensor([0, 3, 1, 3, 3, 0, 1]), tolerance=1e-4
    )


def test_attention_and_its_gradient_match_with_shared_heads_and_a_blind_query():
    def function(q, k, v, mask):
        y, sums = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=mask)
        backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
        causal = functional.scaled_dot_product_attention(q, q, q, is_causal=True, scale=0.3)
        return y, causal, backward(q.cos(), q, k, v, y, sums, 0.0, False, attn_mask=mask)

    mask = torch.randn(3, 5).index_fill(0, torch.tensor(1), -torch.inf)
    check(function, torch.randn(2, 4, 3, 8), torch.randn(2, 2, 5, 8), torch.randn(2, 2, 5, 8), mask)


@pytest.mark.parametrize("length", [130, 67])
def test_long_fourier_transforms_match(length):
    """One length is split into factors, and the prime becomes a convolution."""

    def function(x):
        return (spectrum := torch.fft.rfft(x)), torch.fft.irfft(spectrum, length)

    check(function, torch.randn(2, length, dtype=torch.float64), tolerance=1e-12)


def test_random_ops_have_their_distributions():
    def function(x):
        return (
            torch.rand(5000),
            torch.rand_like(x),
            torch.randn(5000),
            torch.randperm(5000),
            torch.randint(2, 9, [5000]),
        )

    executable, x = cinn.compile(imported(function, torch.ones(5000))), np.ones(5000, "float32")
    uniform, other, normal, permutation, integers = executable(x, seed=1)
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3
    assert stats.kstest(normal, "norm").pvalue > 1e-3
    assert stats.chisquare(np.bincount(integers)[2:]).pvalue > 1e-3 and (integers.min(), integers.max()) == (2, 8)
    assert sorted(permutation) == list(range(5000))
    correlations = np.corrcoef([uniform, other, normal, permutation, np.arange(5000), *executable(x, seed=2)[:2]])
    assert np.abs(correlations - np.eye(7)).max() < 0.06
    np.testing.assert_array_equal(executable(x, seed=1)[2], normal)


def test_layers_statistics_and_complex_ops_beyond_the_core_match():
    def function(x, w, ids):
        z, gains = torch.polar(x.abs(), x), x.sum(1, keepdim=True)
        _, owners, *_ = aten._embedding_bag(x, ids, offsets := ids[:2], False, 0, False, x[0])
        return [
            functional.bilinear(x, x, w),
            aten._cdist_backward(x[:, :2].contiguous(), x, w[0, :2], 2.0, torch.cdist(x, w[0, :2])),
            aten._weight_norm_interface_backward(x.cos(), x, gains, x.norm(dim=1, keepdim=True), 0),
            aten._embedding_bag_per_sample_weights_backward(x[:2], x, ids, offsets, owners, 0),
            aten.replication_pad2d_backward(w, w[:, :2, :1], [1, 1, 0, 1]),
            [x.kthvalue(2, 0), x.signbit(), x.fmin(x.sqrt()), ids.repeat_interleave(ids, output_size=5)],
            [z.angle(), z.sum(0), z.mean(), torch.cat([z, z[ids]])],
        ]

    check(function, torch.randn(4, 3), torch.randn(2, 3, 3), torch.tensor([0, 2, 3]))


def test_special_functions_transforms_and_antialiasing_take_free_sizes():
    def function(x):
        small = [functional.interpolate(x, (3, 4), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")]
        return [x.lgamma(), x.digamma(), x.erfinv(), torch.fft.fft(x, dim=2), *small]

    free = ({2: Dim.DYNAMIC, 3: Dim.DYNAMIC},)
    executable = cinn.compile(imported(function, torch.rand(1, 2, 9, 14), free=free))
    for shape in [(1, 2, 9, 14), (1, 2, 31, 3)]:
        check(function, torch.rand(shape), executable=executable)


def test_multinomial_draws_by_the_seed():
    weights = torch.tensor([0.0, 1, 3])
    executable = cinn.compile(imported(lambda x: torch.multinomial(x, 4000, replacement=True), weights))
    (first,), (second,) = (executable(weights.numpy(), seed=seed) for seed in (1, 2))
    np.testing.assert_allclose(np.bincount(first) / 4000, [0, 0.25, 0.75], atol=0.03)
    assert not np.array_equal(first, second)


def test_a_users_converter_replaces_a_decomposition(monkeypatch):
    x = torch.linspace(-2, 2, 5)
    exported = torch.export.export(Function(aten.sinc), ([x],))
    cinn.from_torch(exported)
    assert "sinc" not in CONVERTERS
    monkeypatch.setitem(CONVERTERS, "sinc", None)  # so that it is removed afterwards
    cinn.frontend.torch.converter("sinc")(lambda op, x: cinn.Builder().square(x))
    assert cinn.compile(cinn.from_torch(exported))(x)[0].tolist() == [4, 1, 0, 1, 4]


def test_searches_histograms_and_running_extremes():
    def function(x, ties):
        ordered, order = x.sort()
        searches = [torch.searchsorted(ordered, x[:, :3]), torch.searchsorted(x, x, side="right", sorter=order)]
        searches += [torch.searchsorted(torch.arange(4), 1.5, out_int32=True), torch.searchsorted(ordered[0], x)]
        counts = torch.histc(x, 5), torch.histc(ties, 4, 0, 3), torch.histc(ties[:1], 3), torch.histc(x[:0], 2)
        return searches, counts, x.cummax(0), x.cummin(1), ties.cummax(0), (ties > 1).cummin(0), ties[0].cummax(0)

    check(function, torch.randn(3, 9), torch.tensor([2.0, 1, 2, 3, -1, 3, torch.nan, 9, torch.nan]))


def test_a_histogram_of_equal_values_that_are_large():
    values = torch.tensor([5.0, 2**24, -(2**24), 1e8, -3e30]), torch.tensor([2.0**53, -1e20], dtype=torch.float64)
    check(lambda *rows: [torch.histc(x.expand(3), 4) for row in rows for x in row], *values)


def test_a_histogram_of_halves_finds_its_bins_in_their_dtype():
    x = torch.randn(500, generator=torch.Generator().manual_seed(0))
    check(lambda *rows: [torch.histc(row, 37, -2.1, 2.3) for row in rows], x.half(), x.bfloat16())


def test_branches_and_loops_follow_the_data():
    def function(x, count):
        chosen = torch.cond(x.sum() > 0, lambda x: x.cos() + count, lambda x: x.flip(0) * x.shape[0], (x,))
        some = torch.cond(count > 2, lambda x: x[:2] + 1, lambda x: x * 2, (x,))
        steps = torch.while_loop(lambda i, y: i < count, lambda i, y: (i + 1, y * 2 + x), (torch.tensor(0), chosen))
        return some, *steps

    executable = cinn.compile(imported(function, torch.ones(5), torch.tensor(1), free=({0: Dim.DYNAMIC}, None)))
    for x, count in (torch.rand(4), 3), (-torch.rand(6), 0):
        y = x.cos() + count if count else x.flip(0) * len(x)
        expected = x[:2] + 1 if count else x * 2, torch.tensor(count), y * 2**count + x * (2**count - 1)
        torch.testing.assert_close([*map(torch.from_numpy, executable(x, count))], expected)

"""Calls of Paddle, by family. Paddle 2 cannot export those under `PIR`."""

import math

import paddle
import paddle.nn.functional as F
from paddle import _C_ops as ops
from paddle import fft, geometric, nn

from tests.paddle.exporting import constant, weight


def evaluated(layer):
    layer.eval()
    return layer


def line(length):
    return paddle.arange(length).astype("float32").reshape([1, 1, 1, length])


def size(x, axis):
    return paddle.shape(x)[axis]


def raw(op_type, inputs, results=("Out",), **attributes):
    """The first result of a legacy op that no Python function makes any more."""
    block = paddle.static.default_main_program().global_block()
    outputs = {slot: block.create_var(dtype="float32") for slot in results}
    block.append_op(type=op_type, inputs=inputs, outputs=outputs, attrs=attributes)
    return outputs[results[0]]


joined = paddle.complex


def assigned(x, where, value):
    return paddle.static.setitem(x.clone(), where, value)


ELEMENTWISE = [
    lambda m: paddle.stanh(m, 0.5, 2.0) + paddle.lerp(m, m * m, 0.3),
    lambda m, n: paddle.fmax(m, n) * paddle.fmin(m, n) + paddle.heaviside(m, n),
    lambda special: (paddle.fmax(special, special.flip(0)), paddle.nan_to_num(special)),
    lambda special: (paddle.sign(special), paddle.isclose(special, special * 1.001, rtol=0.01, equal_nan=True)),
    lambda unit: paddle.logit(unit, 0.1) + paddle.logit(unit),
    lambda m, n: (m % n, m // n),
    lambda i, j: (i % j, i // j, i / j),
    lambda i: (i**2, paddle.scale(i, 2.7, 1.9, bias_after_scale=False), paddle.clip(i, min=-2)),
    lambda i, j: paddle.pow(i, paddle.abs(j)),
    lambda i: paddle.exp(i),
    lambda m, one: (paddle.clip(m, max=one), paddle.scale(m, one, 1.0)),
    lambda m, double: m + double,
    lambda m, n: (paddle.allclose(m, n, atol=9.0), paddle.equal_all(m, n)),
    lambda m, n: paddle.hypot(m, n) + paddle.logaddexp(m, n) + paddle.deg2rad(m) + paddle.frac(m),
    lambda m, p: paddle.masked_fill(m, p, 2.5) + paddle.where(p, 1.0, 0.0).astype("float32"),
    lambda p, q: (p & q | ~p) ^ paddle.logical_xor(p, q),
    lambda m, i: paddle.logical_and(m, i.astype("float32")),
    lambda m, n: paddle.add_n([m, n, m]),
    lambda one: paddle.increment(one.clone(), 2.0),
    lambda i: i.astype("uint8") - 1,
    lambda m, ids: (paddle.angle(m), paddle.shard_index(ids[:, :1], 4, 2, 0)),
]
ELEMENTWISE_PIR = [
    lambda special, m: (paddle.round(special), paddle.round(m, 1)),
    lambda m, n: paddle.copysign(m, n),
    lambda i, small: (paddle.bitwise_left_shift(i, small.astype("int64")), i >> small.astype("int64")),
    lambda i, small: paddle.bitwise_right_shift(i, small.astype("int64"), is_arithmetic=False),
    lambda i, j: paddle.divide(i, j),
    lambda i, j, m, n: (paddle.divide(i, j, rounding_mode="trunc"), paddle.divide(m, n, rounding_mode="trunc")),
    lambda p, q: (p * q, p + q),
    lambda i: (paddle.floor(i), paddle.sqrt(paddle.abs(i)), paddle.isnan(i), paddle.round(i)),
    lambda i: (i * 0.5, i**0.5),
    lambda m, i: m * i.astype("float32") + paddle.sinc(m),
]

ACTIVATIONS = [
    lambda m: F.celu(m, 0.7) + F.elu(m, 1.3) + F.selu(m, 1.2, 0.9) + F.leaky_relu(m, 0.3),
    lambda m: F.hardshrink(m, 0.8) + F.softshrink(m, 0.7) + F.tanhshrink(m) + F.thresholded_relu(m, 0.4),
    lambda m: F.mish(m * 9) + F.softsign(m) + F.log_sigmoid(m * 20) + F.softplus(m, 3, 4),
    lambda m: F.hardtanh(m, -0.3, 2) + F.hardsigmoid(m, 0.3, 0.4) + F.hardswish(m) + F.relu6(m * 3),
    lambda image: (F.prelu(image, weight(1)), F.prelu(image, weight(4))),
    lambda last: F.prelu(last, weight(4), data_format="NHWC"),
    lambda image, last: (F.maxout(image, 2), F.maxout(last, 2, axis=-1)),
    lambda image: F.glu(image, 1),
    lambda one, t: (F.softmax(one), F.log_softmax(t, 1)),
    lambda special: F.hardshrink(special, 1.5),
]
ACTIVATIONS_PIR = [
    lambda m: F.thresholded_relu(m, 0.4, -2.0),
    lambda t: (paddle.incubate.nn.functional.swiglu(t), paddle.incubate.nn.functional.swiglu(t, t + 1)),
    lambda m: F.rrelu(m, 0.1, 0.4, training=False),
]

REDUCTIONS = [
    lambda t: (t.sum([0, -1], keepdim=True), t.mean(), t.prod(1), paddle.amax(t, [0, 2]), paddle.amin(t, 1, True)),
    lambda p, small: (p.sum(0), small.sum(), small.sum(1, dtype="float32")),
    lambda p: (p.all(1, keepdim=True), p.any()),
    lambda one: (one.sum(), one.max(0), one.argmax(), one.cumsum(0), one.sort()),
    lambda t: (t.argmax(keepdim=True), t.argmin(-2, keepdim=True, dtype="int32")),
    lambda t: (paddle.logsumexp(t, [0, 2], keepdim=True), paddle.logsumexp(t)),
    lambda t: (t.var(1), t.std([0, 2], unbiased=False, keepdim=True)),
    lambda t: [paddle.linalg.norm(t, p, axis=1) for p in (0, 1.5, math.inf, -math.inf)],
    lambda t: (paddle.linalg.norm(t), paddle.linalg.norm(t, "fro", [0, 2], True), F.normalize(t, axis=-1)),
    lambda m, v: (paddle.dist(m, v, 3), F.cosine_similarity(m, m + v)),
    lambda t: (t.cumsum(), t.cumprod(-1), paddle.logcumsumexp(t, 1)),
    lambda i: (paddle.cummax(i, 1), paddle.cummin(i, 0, "int32")),
    lambda t: (t.argsort(1, descending=True), t.topk(2, axis=1, largest=False), t.kthvalue(2, keepdim=True)),
    lambda m, t: (m.median(1), t.median(2, keepdim=True)),
    lambda special: (paddle.nansum(special[3:]), paddle.count_nonzero(special)),
    lambda v, m: (paddle.searchsorted(v.sort(), m), paddle.searchsorted(m.sort(), m, True, True)),
    lambda t: (paddle.trace(t, 1, 1, 2), paddle.renorm(t, 2.0, 1, 4.5)),
]
REDUCTIONS_PIR = [
    lambda i: (i.argsort(1, descending=True, stable=True), i.astype("int32").cumsum(0), i.astype("int32").prod(0)),
    lambda t: t.median(2, mode="min"),
    lambda t: paddle.linalg.vector_norm(t, 3, keepdim=True),
    lambda i: i.mean(1),
    lambda t: paddle.reduce_as(t, t[0, :, :1]),
    lambda t: (ops.var(t, [1], True, True, 1), ops.nansum(t, [0], paddle.float32, False)),
]

PRODUCTS = [
    lambda m, v: (paddle.mv(m, v), paddle.dot(m, m), v @ v, paddle.outer(v, v)),
    lambda t: (paddle.bmm(t, t.transpose([0, 2, 1])), paddle.matmul(t, t[0], transpose_x=True)),
    lambda m, v: paddle.matmul(v, m, transpose_x=True, transpose_y=True),
    lambda m, n: paddle.addmm(m[:, :1], m, n.T, beta=0.5, alpha=2.0),
    lambda t, square: (paddle.einsum("bij,jk->bki", t, square), paddle.einsum("...j,jj", t, square)),
    lambda m, square: (paddle.kron(m, square), paddle.linalg.matrix_power(square, 3)),
    lambda m, n, v: paddle.linalg.multi_dot([m, n.T, m, v]),
    lambda m, n: (paddle.cross(m, n), paddle.tensordot(m, n, [[1], [1]])),
    lambda m, n: F.bilinear(m, n, weight(2, 5, 5), weight(1, 2)),
    lambda t: nn.Linear(4, 6)(t),
    lambda square: paddle.linalg.cholesky(square @ square.T + paddle.eye(4), upper=True),
    lambda square: paddle.linalg.triangular_solve(square + 9 * paddle.eye(4), square, False, True),
    lambda square: (paddle.linalg.inv(square), paddle.linalg.det(paddle.stack([square, square.flip(0)]))),
    lambda square: paddle.linalg.solve(square, square[0]),
    lambda square: paddle.linalg.cholesky_solve(square, paddle.tril(square) + 5 * paddle.eye(4)),
]
PRODUCTS_PIR = [
    lambda t: paddle.baddbmm(t[:, :, :3], t, t.transpose([0, 2, 1]), 0.5, 2.0),
    lambda image: F.scaled_dot_product_attention(image, image, image, is_causal=True, training=False),
    lambda t: ops.linear_v2(t, weight(4, 3), weight(3), False),
]

CREATION = [
    lambda m: (
        paddle.zeros_like(m, "int32"),
        paddle.full_like(m, 2**40 + 1, "int64"),
        paddle.empty_like(m).shape[1] + m,
    ),
    lambda one: paddle.full([2, 3], one),
    lambda m: m + paddle.arange(5, 0, -1).astype("float32") + paddle.linspace(-1, 2, 5) + paddle.eye(3, 5),
    lambda v: v + paddle.arange(0.1, 1.5, 0.3, "float32") + paddle.logspace(0, 2, 5, 3),
    lambda v: (paddle.linspace(0, 7, 4, "int32"), v + paddle.linspace(3, 9, 1)),
    lambda ids: F.one_hot(ids, 4),
    lambda rows: F.sequence_mask(rows, 3, "float32"),
    lambda v, m: paddle.meshgrid(v, m[:, 0]),
    lambda m: (paddle.numel(m), paddle.shape(m), paddle.is_empty(m)),
    lambda v, m: (paddle.diag(v, -1, 2.0), paddle.diag(m, 1), paddle.diag_embed(m, 1, 0, 2)),
    lambda t: (paddle.tril(t, -1), paddle.triu(t), paddle.diagonal(t, -1, 2, 0)),
    lambda v: (v, paddle.tril_indices(3, 4, 0), paddle.triu_indices(4, 3, -1)),
    lambda v: (v, *(paddle.arange(*bounds, dtype="float32") for bounds in ((0, 0.3, 0.1), (1, 1.3, 0.1)))),
]
CREATION_PIR = [
    lambda v: (v, paddle.range(0, 5, 1), paddle.arange(0.5, 5, 1.5, "int64")),
    lambda m, v: paddle.diagonal_scatter(m, v[:3], 1),
]

SHAPES = [
    lambda t: (t.reshape([0, -1, 2]), t.unsqueeze([2, 0]), t[:, :1].squeeze([1, 2]), t.flatten(-2)),
    lambda one: (one.flatten(), one.unsqueeze(0), one.tile([2])),
    lambda t: (t.expand([2, -1, -1, 4]), t.tile([2, 1]), t.tile([2, 1, 1, 2])),
    lambda v, m: (v.expand_as(m), paddle.broadcast_tensors([v, m[:, :1]])),
    lambda t: (t.flip([0, -1]), t.roll([1, -5], [1, 2]), t.roll(5)),
    lambda t: (t.repeat_interleave(2, 1), t.repeat_interleave(2)),
    lambda t: (t.split([1, -1, 2], -1), t.chunk(2, 2), t.unbind(2), paddle.unstack(t, -1)),
    lambda m, n: (paddle.stack([m, n], -1), paddle.concat([m, n], -2)),
    lambda t: (paddle.moveaxis(t, 0, -1), paddle.rot90(t, 1, [1, 2])),
    lambda image: [F.pad(image, [1, 2, 3, 0], mode, 1.5) for mode in ("constant", "reflect", "replicate", "circular")],
    lambda last, signal: (F.pad(last, [1, 2, 3, 0], "reflect", data_format="NHWC"), nn.Pad1D([2, 1])(signal)),
    lambda m: F.pad(m, [1, 0, 2, 1], value=-2.0),
    lambda image: (F.pixel_shuffle(image, 2), F.pixel_unshuffle(image[:, :, 1:], 3), F.channel_shuffle(image, 2)),
    lambda last: (F.pixel_shuffle(last, 2, "NHWC"), F.pixel_unshuffle(last[:, 1:], 2, "NHWC")),
    lambda image, last: (F.temporal_shift(image, 2, 0.3), F.temporal_shift(last, 2, data_format="NHWC")),
    lambda image: F.unfold(image, [3, 2], [2, 1], [1, 0, 2, 1], [1, 2]),
    lambda signal: F.fold(signal, [4, 5], 2, [2, 2], [1, 1], [1, 2]),
]

SLICING = [
    lambda t: (t[-1], t[:, 1:, -3:9], t[..., None, 1], t[:, 5:], t[:, ::2, 1::2]),
    lambda t: (t[:, ::-1], t[..., 2:0:-1], t[:, -2::-2, 1]),
    lambda t: paddle.crop(t, [1, -1, 2], [1, 1, 1]),
    lambda t: (assigned(t, (0, slice(1, None)), 2.5), assigned(t, (..., slice(None, None, -2)), t[:, :, :2])),
    lambda t: (assigned(t, (slice(None), 1), t[0, 0]), assigned(t, (None, ..., -1), t[:, :, 0])),
    lambda i: assigned(i, (slice(None), slice(1, 3)), 7),
    lambda t, rows: t[:, rows[0]],
    lambda m: paddle.signal.frame(m, 2, 1),
]
SLICING_PIR = [
    lambda t: (t[..., 2:-1:-1], t[..., -9::-1], t[..., 9:-9:-1], t[..., :-5:-1]),
    lambda t: paddle.slice_scatter(t, t[:, :, :2], [2], [0], [4], [2]),
    lambda t: paddle.select_scatter(t, t[:, 0], 1, 2),
]

INDEXING = [
    lambda t, rows: (paddle.gather(t, rows, 1), paddle.gather(t, rows[:, None], 2), paddle.gather(t, rows[0], 1)),
    lambda t, rows: paddle.index_select(t, rows, -2),
    lambda m, ids: (paddle.index_sample(m, ids), paddle.gather_nd(m, ids[:, :2]), paddle.take(m, ids)),
    lambda m, ids: (paddle.take_along_axis(m, ids, 0), paddle.take_along_axis(m, ids[:1], 1)),
    lambda ids: F.embedding(ids, weight(3, 4), padding_idx=-1),
    lambda m, rows: [paddle.scatter(m, rows[:3], m * 2, overwrite) for overwrite in (True, False)],
    lambda m, ids, v: (paddle.scatter_nd_add(m, ids[:, :2], v[:3]), paddle.scatter_nd(ids[:, :1], m, [4, 5])),
    lambda m, n, ids: [paddle.put_along_axis(m, ids, n, 1, how) for how in ("assign", "add", "mul")],
    lambda m, rows: paddle.index_add(m, rows, 1, m[:, :4]),
    lambda m, rows: paddle.index_put(m, (rows, rows + 1), m[0, :4], True),
    lambda t, rows: (t[:, rows], t[:, rows, rows], t[:, [0, 2]]),
    lambda m, n, ids: paddle.multiplex([m, n, -m], ids[:, :1].astype("int32")),
]
INDEXING_PIR = [
    lambda m, n, ids: [paddle.put_along_axis(m, ids, n, 1, how, False) for how in ("add", "amax", "mean")],
    lambda m, n, ids: [paddle.put_along_axis(m, ids, n, 1, how) for how in ("amin", "mean")],
    lambda m, ids: paddle.take_along_axis(m, ids[:2, :3], 1, broadcast=False),
    lambda m, p: assigned(m, p, 0.5),
    lambda m, p: assigned(m, p[:, 0], 0.5),
    lambda m, rows: (assigned(m, rows, 1.5), assigned(m, (slice(None), rows[:2]), m[:, :2])),
    lambda m, rows: paddle.index_fill(m, rows, 1, 2.0),
    lambda m, ids: m[ids],
    lambda m: m.repeat_interleave(constant([2, 0, 1]), 0),
]

CONVOLUTIONS = [
    lambda image: F.conv2d(image, weight(6, 2, 3, 2), weight(6), [2, 1], [1, 0, 2, 1], [1, 2], groups=2),
    lambda image: F.conv2d(image, weight(8, 1, 3, 3), None, 2, "SAME", 2, groups=4),
    lambda last: F.conv2d(last, weight(3, 4, 2, 3), weight(3), padding="VALID", data_format="NHWC"),
    lambda signal: F.conv1d(signal, weight(3, 4, 3), weight(3), 2, [1, 2]),
    lambda volume: F.conv3d(volume, weight(3, 2, 2, 3, 2), None, [1, 2, 1], [1, 0, 0, 1, 2, 0]),
    lambda image: F.conv2d_transpose(image, weight(4, 3, 3, 2), None, 2, [1, 0, 0, 1], [1, 0], groups=2),
    lambda image: F.conv2d_transpose(image, weight(4, 1, 3, 3), None, 2, "SAME", groups=4),
    lambda last: F.conv2d_transpose(last, weight(4, 2, 2, 2), None, 3, output_size=[21, 19], data_format="NHWC"),
    lambda signal: F.conv1d_transpose(signal, weight(4, 2, 3), weight(2), 2, 1, dilation=2),
    lambda volume: F.conv3d_transpose(volume, weight(2, 2, 2, 2, 2), None, [2, 1, 2]),
]

POOLING = [
    lambda image: (F.max_pool2d(image, 3, 2, 1, ceil_mode=True), F.max_pool2d(image, [2, 3], 2, "SAME")),
    lambda image: [F.avg_pool2d(image, 3, 2, 1, True, exclusive) for exclusive in (True, False)],
    lambda image: [F.avg_pool2d(image, 3, 2, padding, True, False) for padding in ([0, 2, 2, 0], "SAME")],
    lambda image: F.avg_pool2d(image, 2, divisor_override=3),
    lambda last: (F.avg_pool2d(last, 2, data_format="NHWC"), F.adaptive_avg_pool2d(last, [3, 4], "NHWC")),
    lambda signal: (F.max_pool1d(signal, 2), F.adaptive_avg_pool1d(signal, 4), F.adaptive_max_pool1d(signal, 1)),
    lambda volume: (F.max_pool3d(volume, 2, 2, 1), F.avg_pool3d(volume, 2, 1), F.adaptive_avg_pool3d(volume, 3)),
    lambda image: F.max_pool2d(image, 3, 2, 1, return_mask=True),
    lambda image: F.adaptive_max_pool2d(image, [3, 4], return_mask=True),
    lambda volume: F.max_pool3d(volume, 2, return_mask=True),
    lambda image: F.max_unpool2d(*F.max_pool2d(image, 2, return_mask=True), 2),
    lambda image: (F.max_pool2d(image, 2, 2, 1, ceil_mode=True), F.avg_pool2d(image, 7, 7, exclusive=False)),
]
POOLING_PIR = [
    lambda image: (F.lp_pool2d(image, 2, 3, 2, 1), F.lp_pool2d(image, math.inf, 2, ceil_mode=True)),
    lambda image: F.max_pool2d(image, 2, 2, return_mask=True, ceil_mode=True),
]

NORMS = [
    lambda image: F.batch_norm(image, weight(4), weight(4, low=0.5), weight(4, low=0), weight(4, low=-2)),
    lambda last, m: (evaluated(nn.BatchNorm2D(4, data_format="NHWC"))(last), evaluated(nn.BatchNorm1D(5))(m)),
    lambda image: F.batch_norm(image, weight(4), weight(4, low=0.5), None, None),
    lambda t: (F.layer_norm(t, [4]), F.layer_norm(t, [4], weight(4), weight(4, low=0), 1e-3)),
    lambda signal: F.instance_norm(signal, weight=weight(4), bias=weight(4, low=0)),
    lambda image, last: (nn.GroupNorm(2, 4)(image), nn.GroupNorm(2, 4, data_format="NHWC")(last)),
    lambda image: F.local_response_norm(image, 3, 0.5),
    lambda m: F.dropout(m, 0.3, training=False, mode="downscale_in_infer"),
    lambda m: nn.SpectralNorm([3, 5], dim=1, power_iters=2)(m),
]
NORMS_PIR = [
    lambda image: evaluated(nn.BatchNorm2D(4, use_global_stats=False))(image),
]

RESIZING = [
    lambda image: [F.interpolate(image, scale_factor=scale) for scale in (2, 1.7, [0.5, 3])],
    lambda image: [F.interpolate(image, size) for size in ([14, 6], [5, 15])],
    lambda image: [F.interpolate(image, [9, 4], mode="bilinear", align_mode=mode) for mode in (0, 1)],
    lambda image: [F.interpolate(image, None, 1.5, "bilinear", corners) for corners in (True, False)],
    lambda image: [F.interpolate(image, None, [1.3, 0.6], "bicubic", corners) for corners in (True, False)],
    lambda image: [F.interpolate(image, [1, 3], mode=mode) for mode in ("bilinear", "bicubic", "area")],
    lambda last: F.interpolate(last, constant([4, 9], "int32"), mode="bilinear", data_format="NHWC"),
    lambda signal: F.interpolate(signal, [13], mode="linear", data_format="NCW"),
    lambda volume: F.interpolate(volume, [3, 7, 4], mode="trilinear", data_format="NCDHW"),
    lambda volume: F.interpolate(volume, scale_factor=1.5, data_format="NCDHW"),
    lambda image, grid: [F.grid_sample(image, grid, "bilinear", mode, False) for mode in ("border", "reflection")],
    lambda image, grid: F.grid_sample(image, grid, "nearest"),
    lambda t: [F.affine_grid(t[:, :2, :3], [2, 1, 3, 4], corners) for corners in (True, False)],
    lambda v: (v, F.interpolate(line(2), [1, 82]), F.interpolate(line(26), [1, 22])),
    lambda v: (v, F.interpolate(line(90), None, [1, 0.7]), F.interpolate(line(100), None, [1, 0.29], "bilinear")),
    lambda signal: F.interpolate(signal, [1], mode="linear", data_format="NCW"),
    lambda image: F.grid_sample(image, constant([[[[-0.25, 0], [0, 0.5]]]] * 2, "float32"), "nearest"),
]

LOSSES = [
    lambda m, labels: (F.cross_entropy(m, labels), F.cross_entropy(m, labels, ignore_index=2, reduction="none")),
    lambda m, unit: F.softmax_with_cross_entropy(m, unit, soft_label=True, return_softmax=True, axis=0),
    lambda unit, labels: F.cross_entropy(unit, labels, weight(5, low=0), use_softmax=False),
    lambda m, labels: (F.nll_loss(m, labels, weight(5, low=0), 2), F.nll_loss(m, labels, reduction="none")),
    lambda m, unit: (F.binary_cross_entropy_with_logits(m, unit), F.binary_cross_entropy(unit, unit.flip(0))),
    lambda m, n, unit: (F.smooth_l1_loss(m, n, delta=2.0), F.kl_div(m, unit, "batchmean"), F.mse_loss(m, n)),
    lambda unit: (F.label_smooth(unit), F.log_loss(unit[:, :1], unit[:, 1:2])),
]
LOSSES_PIR = [
    lambda m, unit: F.binary_cross_entropy_with_logits(m, unit, pos_weight=unit),
    lambda m: F.kl_div(m, m * 0.5, log_target=True),
]

SIGNALS = [
    lambda m: (fft.fft(m), fft.ifft(m, 7, 0, "ortho"), fft.rfft(m, 4, norm="forward"), fft.ihfft(m)),
    lambda m, n: (fft.irfft(joined(m, n)), fft.irfft(joined(m, n), 7, 0), fft.hfft(joined(m, n), 5, norm="ortho")),
    lambda t: (fft.fftn(t), fft.rfft2(t, axes=(2, 0)), fft.irfftn(fft.rfftn(t), [2, 3, 4]), fft.ihfft2(t)),
    lambda t: (fft.ifft2(joined(t, -t), norm="forward"), fft.hfft2(joined(t, t * t)), fft.fftshift(fft.fft(t))),
    lambda double: fft.irfft(fft.rfft(double, 70), 67),
    lambda signal: paddle.signal.stft(signal[0], 4, 2),
    lambda signal: paddle.signal.stft(signal[0], 6, 1, 4, center=False, normalized=True, onesided=False),
    lambda signal: paddle.signal.istft(paddle.signal.stft(signal[0], 4, 1) * 2, 4, 1),
    lambda t: (paddle.signal.overlap_add(t, 2), paddle.signal.overlap_add(t, 3, 0)),
]
SIGNALS_PIR = [
    lambda signal: ops.stft(signal[0], weight(4), 4, 2, True, True),
]

COMPLEX = [
    lambda z: (z.real(), z.imag(), z.conj(), z.abs(), z.angle(), paddle.as_real(z)),
    lambda t, m, v: (paddle.as_complex(t[..., :2]), joined(m, v), paddle.polar(m.abs(), m)),
    lambda z, m, n: (z + joined(m, n), z - joined(m, n), z * joined(m, n), z / joined(m, n), -z * 2 + 1),
    lambda z, m: (z * m, z + m, z / m),
    lambda z: (z.matmul(z, transpose_y=True), z.matmul(paddle.as_complex(weight(5, 2, 2))), z.sum(0)),
    lambda z: (z.reshape([5, 3]).transpose([1, 0]).unsqueeze(0), z[1:, ::2], z[1], z.roll(1, 1)),
    lambda z: F.pad(z, [1, 0, 0, 2], value=1.5),
    lambda z, i: (z.astype("complex128"), z.astype("float32"), i.astype("complex64")),
    lambda z: assigned(z, (slice(None), slice(1, 3)), z[:, :2].conj()),
]
COMPLEX_PIR = [
    lambda z: paddle.einsum("ij,kj->ikj", z, z.conj()),
    lambda z: (paddle.concat([z, z.conj()], 1), paddle.stack([z, z]), paddle.split(z, [2, 3], 1), z.tile([2, 1])),
    lambda z, rows: (paddle.gather(z, rows), z.flip(0), paddle.zeros_like(z)),
    lambda z: (paddle.exp(z), paddle.log(z), paddle.sqrt(z), paddle.square(z), paddle.reciprocal(z), z.mean(1)),
    lambda z, m: (z**2, z**1.5, paddle.pow(z, 3), z * 1j, paddle.exp(1j * m), z + constant([1 + 2j], "complex64")),
    lambda z, p: (paddle.where(p, z, z.conj()), z == paddle.where(p, z, z.conj()), paddle.cumsum(z, 1), z.tril()),
    lambda z: (paddle.signal.stft(z, 4, 1, center=False), assigned(z, 1, 2 - 1j)),
]

DECODING = [
    lambda image, labels: paddle.text.viterbi_decode(image[0, :3], weight(6, 6), labels),
    lambda image, labels: paddle.text.viterbi_decode(image[0, :3], weight(6, 6), 5 - labels, False),
    lambda labels: paddle.text.viterbi_decode(weight(3, 9, 70), weight(70, 70), labels * 2 + 1),
    lambda i, ids: F.gather_tree(i.reshape([5, 1, 3]), ids.reshape([5, 1, 3])),
]
DECODING_PIR = [
    lambda labels, t: ops.crf_decoding(t.tile([1, 2, 1]), weight(6, 4), None, labels[:2] + 1),
]

STATISTICS = [
    lambda m, unit: (paddle.erfinv(unit * 2 - 1), paddle.lgamma(m * 5), paddle.digamma(m * 5)),
    lambda special: (paddle.erfinv(special), paddle.lgamma(special), paddle.digamma(special)),
    lambda m: (paddle.erfinv(m.round()), paddle.lgamma(m.round()), paddle.digamma(m.round())),
    lambda ids, t, one: (paddle.mode(ids), paddle.mode(t.round(), 1, keepdim=True), paddle.mode(one)),
    lambda special: paddle.mode(paddle.concat([special, special[:1], special[4:]])),
    lambda m, i, one: (paddle.histogram(m, 4), paddle.histogram(i, 7), paddle.histogram(one, 3)),
    lambda special, i: (paddle.histogram(special, 6, -1, 2), paddle.histogram(i, 3, -4, 5)),
    lambda m, n: (paddle.searchsorted(m.sort(), n), paddle.searchsorted(m.sort(axis=0)[:, 0], n, right=True)),
]
STATISTICS_PIR = [
    lambda special, m: (paddle.nanmedian(special), paddle.nanmedian(m.sqrt(), 1, keepdim=True)),
    lambda m: (paddle.nanmedian(m.sqrt(), 0), paddle.nanmedian(m.log(), 1, keepdim=True, mode="min")[0]),
    lambda m, n: (paddle.histogram(m, 4, -1.5, 2.25, weight=n), paddle.histogram(m, 5, density=True)),
    lambda i, j: (paddle.histogram(i, 4, -2.5, 6.5, weight=j, density=True), paddle.lgamma(i), paddle.digamma(j.abs())),
    lambda m: paddle.gammaln(m),
]

GRAPHS = [
    lambda square, rows: [getattr(geometric, f"segment_{how}")(square, rows.sort() * 2) for how in ("mean", "max")],
    lambda square, rows: [geometric.send_u_recv(square, rows, rows.flip(0), how) for how in ("sum", "min")],
    lambda square, rows, v: geometric.send_ue_recv(square, v[:4], rows, rows.flip(0), "mul", "mean", out_size=5),
    lambda square, rows: geometric.send_u_recv(square, rows, rows // 2, "max", out_size=rows.max() + 1),
    lambda square, rows: geometric.send_uv(square, square[:, :1], rows, rows.flip(0), "sub"),
]

FAMILIES = {
    "elementwise": (ELEMENTWISE, ELEMENTWISE_PIR),
    "activations": (ACTIVATIONS, ACTIVATIONS_PIR),
    "reductions": (REDUCTIONS, REDUCTIONS_PIR),
    "products": (PRODUCTS, PRODUCTS_PIR),
    "creation": (CREATION, CREATION_PIR),
    "shapes": (SHAPES, []),
    "slicing": (SLICING, SLICING_PIR),
    "indexing": (INDEXING, INDEXING_PIR),
    "convolutions": (CONVOLUTIONS, []),
    "pooling": (POOLING, POOLING_PIR),
    "norms": (NORMS, NORMS_PIR),
    "resizing": (RESIZING, []),
    "losses": (LOSSES, LOSSES_PIR),
    "signals": (SIGNALS, SIGNALS_PIR),
    "complex": (COMPLEX, COMPLEX_PIR),
    "decoding": (DECODING, DECODING_PIR),
    "statistics": (STATISTICS, STATISTICS_PIR),
    "graphs": (GRAPHS, []),
}


LEGACY_ONLY = [
    lambda m, n: raw("partial_concat", {"X": [m, n]}, start_index=-3, length=2),
    lambda m, n: raw("partial_sum", {"X": [m, n]}, start_index=1, length=-1),
    lambda last: raw("affine_channel", {"X": last, "Scale": weight(4), "Bias": weight(4, low=0)}, data_layout="NHWC"),
    lambda image: raw("lrn", {"X": image}, ("Out", "MidOut"), n=3, alpha=0.3, k=1.5, beta=0.6),
    lambda t: raw("norm", {"X": t}, ("Out", "Norm"), axis=1, epsilon=0.1),
    lambda t: raw("fill_constant_batch_size_like", {"Input": t}, shape=[2, -1], output_dim_idx=1, value=2.0),
    lambda t: (raw("fill_zeros_like", {"X": t}), raw("mean", {"X": t}), raw("share_data", {"X": t})),
    lambda t: (raw("clip_by_norm", {"X": t}, max_norm=2.0), raw("squared_l2_norm", {"X": t}), raw("l1_norm", {"X": t})),
    lambda image: raw("bilinear_interp", {"X": image}, scale=1.5, align_corners=False, align_mode=0),
    lambda image: raw("nearest_interp", {"X": image}, out_h=10, out_w=4, interp_method="nearest", align_corners=True),
    lambda image: raw("shuffle_channel", {"X": image}, group=2),
    lambda image: raw("pool2d", {"X": image}, pooling_type="max", ksize=[2, 2], global_pooling=True),
    lambda image: raw("prelu", {"X": image, "Alpha": weight(1, 4, 7, 6)}, mode="element"),
    lambda image: raw("elementwise_sub", {"X": weight(4, 7), "Y": image}, axis=1),
    lambda t: raw("cumsum", {"X": t}, axis=1, exclusive=True, reverse=True),
    lambda t: raw("mul", {"X": t, "Y": weight(4, 2, 3)}, x_num_col_dims=2),
    lambda special: paddle.round(special),
    lambda t, labels: raw(
        "crf_decoding", {"Emission": t, "Transition": weight(6, 4), "Length": labels[1:] + 1}, ("ViterbiPath",)
    ),
]

FREE_DIMENSIONS = [
    lambda t: t.reshape([size(t, 0), size(t, 1) * 2, 2]),
    lambda image: image.flatten(2).transpose([0, 2, 1]).reshape([-1, size(image, 2), size(image, 3), 4]),
    lambda t: t / paddle.sqrt(size(t, 1).astype("float32")),
    lambda t: (t[:, -1], t[:, 1:-1], t[:, ::-2], t[:, : size(t, 1) // 2]),
    lambda t: t[:, :1].expand_as(t) + t[:, -1:] * t[:, -2:-1],
    lambda m, n: (paddle.einsum("bi,bj->bij", m, n), paddle.broadcast_tensors([m, n[:, :1]])),
    lambda t: t + weight(9, 4)[: size(t, 1)],
    lambda ids: F.embedding(paddle.arange(size(ids, 1)).expand_as(ids), weight(8, 2)),
    lambda t: paddle.triu(paddle.full([size(t, 1), size(t, 1)], -math.inf), 1),
    lambda t: paddle.concat([weight(1, 1, 4).expand([size(t, 0), -1, -1]), t], 1),
    lambda t: weight(1, 4).tile([size(t, 1), 1]),
    lambda image: F.pad(image, paddle.stack([size(image, 0) * 0, -size(image, 3) % 4] * 2).astype("int32")),
    lambda image: F.interpolate(F.max_pool2d(image, 2), paddle.shape(image)[2:], mode="bilinear"),
    lambda image: F.interpolate(image, [(size(image, axis) * 1.5).astype("int32") for axis in (2, 3)]),
    lambda image: (F.interpolate(image, scale_factor=0.7), F.interpolate(image, None, 1.5, "bilinear")),
    lambda image: F.conv2d(image, weight(2, 4, 3, 3), None, 2, "SAME"),
    lambda image: (F.adaptive_avg_pool2d(image, 3), nn.GroupNorm(2, 4)(image)),
    lambda m, n: (m + n, paddle.roll(m, size(m, 0) - 1, 0)),
    lambda t: assigned(t, (slice(None), slice(1, None)), 0.0),
    lambda t: evaluated(nn.TransformerEncoderLayer(4, 2, 8))(t),
    lambda image: F.interpolate(image, [size(image, 2) + 4, size(image, 3) * 2]),
    lambda image: image[:, :, : paddle.ceil(size(image, 2) / 2).astype("int64")],
    lambda image: image.reshape([-1, paddle.prod(paddle.shape(image)[1:])]),
]

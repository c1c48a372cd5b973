"""Twelve kernels that cinn_py has no strategy for: data, a NumPy reference, and the plain compute of a user."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cinn_py import ir
from cinn_py.ir import Tensor
from cinn_py.ops import op


@dataclass
class Kernel:
    compute: Callable
    data: Callable
    numpy: Callable
    tolerance: float  # as a share of the largest value
    without: tuple[str, ...]  # the peers that are known not to run it; any other must


class Kernels(dict):
    """Kernels by name. The compute of "blur" is the op `user_blur`, so that it takes no built-in op's name."""

    def add(self, data, numpy, tolerance=1e-4, without=()):
        def register(compute):
            op(compute)
            self[compute.__name__.removeprefix("user_")] = Kernel(compute, data, numpy, tolerance, without)
            return compute

        return register


KERNELS = Kernels()
H, W = 1024, 1536


def floats(*shape, seed=0):
    """float32 in [0, 1)."""
    return np.random.default_rng([seed, *shape]).random(shape, dtype="float32")


def integers(low, high, dtype, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


# ---- A 3 x 3 box blur on uint16


def numpy_blur(x):
    bx = (x[:, :-2] + x[:, 1:-1] + x[:, 2:]) // 3
    return (bx[:-2] + bx[1:-1] + bx[2:]) // 3


@KERNELS.add(lambda: [integers(0, 4096, "uint16", H + 2, W + 2)], numpy_blur, tolerance=0)
def user_blur(image: Tensor) -> Tensor:
    h, w = image.shape[0] - 2, image.shape[1] - 2
    bx = ir.compute((h + 2, w), lambda y, x: (image[y, x] + image[y, x + 1] + image[y, x + 2]) / 3, "bx")
    return ir.compute((h, w), lambda y, x: (bx[y, x] + bx[y + 1, x] + bx[y + 2, x]) / 3, "by")


# ---- Harris corners


def numpy_harris(rgb):
    def box(f):
        f = f[:-2] + f[1:-1] + f[2:]
        return f[:, :-2] + f[:, 1:-1] + f[:, 2:]

    g = 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2]
    dy, dx = g[2:] - g[:-2], g[:, 2:] - g[:, :-2]
    iy, ix = (dy[:, :-2] + 2 * dy[:, 1:-1] + dy[:, 2:]) / 12, (dx[:-2] + 2 * dx[1:-1] + dx[2:]) / 12
    a, b, c = box(ix * ix), box(iy * iy), box(ix * iy)
    return a * b - c * c - 0.04 * (a + b) ** 2


@KERNELS.add(lambda: [floats(3, H + 4, W + 4)], numpy_harris)
def user_harris(rgb: Tensor) -> Tensor:
    h, w = rgb.shape[1] - 4, rgb.shape[2] - 4
    wide = (h + 2, w + 2)

    def down(y, x):
        return (g[y + 2, x] - g[y, x] + g[y + 2, x + 2] - g[y, x + 2]) * (1 / 12) + (g[y + 2, x + 1] - g[y, x + 1]) * (
            2 / 12
        )

    def across(y, x):
        return (g[y, x + 2] - g[y, x] + g[y + 2, x + 2] - g[y + 2, x]) * (1 / 12) + (g[y + 1, x + 2] - g[y + 1, x]) * (
            2 / 12
        )

    def box(f, name):
        return ir.compute((h, w), lambda y, x: sum(f[y + u, x + v] for u in range(3) for v in range(3)), name)

    def response(y, x):
        a, b, c = sxx[y, x], syy[y, x], sxy[y, x]
        return a * b - c * c - 0.04 * (a + b) * (a + b)

    g = ir.compute(
        (h + 4, w + 4), lambda y, x: 0.299 * rgb[0, y, x] + 0.587 * rgb[1, y, x] + 0.114 * rgb[2, y, x], "gray"
    )
    iy, ix = ir.compute(wide, down, "Iy"), ir.compute(wide, across, "Ix")
    sxx = box(ir.compute(wide, lambda y, x: ix[y, x] * ix[y, x], "Ixx"), "Sxx")
    syy = box(ir.compute(wide, lambda y, x: iy[y, x] * iy[y, x], "Iyy"), "Syy")
    sxy = box(ir.compute(wide, lambda y, x: ix[y, x] * iy[y, x], "Ixy"), "Sxy")
    return ir.compute((h, w), response, "harris")


# ---- An unsharp mask, with clamped edges

TAPS = [float(np.float32(np.exp(-i * i / 4.5) / (np.sqrt(2 * np.pi) * 1.5))) for i in range(-3, 4)]


def numpy_unsharp(rgb):
    g = 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2]
    padded = np.pad(g, 3, mode="edge")
    by = sum(t * padded[i : i + H] for i, t in enumerate(TAPS))
    bx = sum(t * by[:, i : i + W] for i, t in enumerate(TAPS))
    return (2 * g - bx) / g * rgb


@KERNELS.add(lambda: [floats(3, H, W) + 0.1], numpy_unsharp)
def user_unsharp(rgb: Tensor) -> Tensor:
    _, h, w = rgb.shape
    g = ir.compute((h, w), lambda y, x: 0.299 * rgb[0, y, x] + 0.587 * rgb[1, y, x] + 0.114 * rgb[2, y, x], "gray")
    by = ir.compute((h, w), lambda y, x: sum(t * g[ir.clamp(y + i - 3, 0, h - 1), x] for i, t in enumerate(TAPS)), "by")
    bx = ir.compute(
        (h, w), lambda y, x: sum(t * by[y, ir.clamp(x + i - 3, 0, w - 1)] for i, t in enumerate(TAPS)), "bx"
    )
    ratio = ir.compute((h, w), lambda y, x: (2 * g[y, x] - bx[y, x]) / g[y, x], "ratio")
    return ir.compute(rgb.shape, lambda c, y, x: ratio[y, x] * rgb[c, y, x], "unsharp")


# ---- A histogram of bytes


@KERNELS.add(
    lambda: [integers(0, 256, "uint8", H * W)], lambda x: np.bincount(x, minlength=256).astype("int32"), tolerance=0
)
def user_histogram(x: Tensor) -> Tensor:
    bins = ir.buffer((256,), "int32", "bins")
    with ir.stage((256,), name="zero") as (b,):
        bins[b] = 0
    with ir.stage(x.shape, ordered=[0], name="count") as (i,):
        at = x[i].astype("int32")
        bins[at] = bins[at] + 1
    return bins


# ---- One Jacobi step in float64, with the border kept


def numpy_jacobi(a):
    out = a.copy()
    out[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
    return out


@KERNELS.add(lambda: [np.random.default_rng(0).random((700, 700))], numpy_jacobi, tolerance=1e-12)
def user_jacobi(a: Tensor) -> Tensor:
    n, m = a.shape

    def step(i, j):
        inside = (i > 0) & (i < n - 1) & (j > 0) & (j < m - 1)
        return ir.select(inside, 0.2 * (a[i, j] + a[i, j - 1] + a[i, j + 1] + a[i + 1, j] + a[i - 1, j]), a[i, j])

    return ir.compute(a.shape, step, "jacobi")


# ---- A matrix product, as in every tutorial


@KERNELS.add(lambda: [floats(512, 512), floats(512, 512, seed=1)], np.matmul)
def user_matmul(a: Tensor, b: Tensor) -> Tensor:
    k = ir.reduce_axis(a.shape[1], "k")
    return ir.compute((a.shape[0], b.shape[1]), lambda i, j: ir.sum(a[i, k] * b[k, j], k), "C")


# ---- A 3 x 3 convolution, channels first: a padding stage, a sum and a relu


def numpy_conv(image, w):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    columns = windows.transpose(0, 3, 4, 1, 2).reshape(w[0].size, -1)
    return np.maximum(w.reshape(len(w), -1) @ columns, 0).reshape(len(w), *image.shape[1:])


@KERNELS.add(
    lambda: [floats(64, 56, 56) - 0.5, floats(64, 64, 3, 3) - 0.5], numpy_conv, without=("adams",)
)  # it searches for minutes
def user_conv(image: Tensor, weights: Tensor) -> Tensor:
    channels, h, w = image.shape
    rc, ry, rx = ir.reduce_axis(channels, "rc"), ir.reduce_axis(3, "ry"), ir.reduce_axis(3, "rx")

    def padded(c, y, x):
        return ir.select((y > 0) & (y <= h) & (x > 0) & (x <= w), image[c, y - 1, x - 1], 0)

    def total(o, y, x):
        return ir.sum(pad[rc, y + ry, x + rx] * weights[o, rc, ry, rx], [rc, ry, rx])

    pad = ir.compute((channels, h + 2, w + 2), padded, "pad")
    conv = ir.compute((weights.shape[0], h, w), total, "conv")
    return ir.compute(conv.shape, lambda o, y, x: ir.maximum(conv[o, y, x], 0), "relu")


# ---- int8 by int8 into int32, with the weights stored [n, k]


def numpy_int8_matmul(a, b):  # through BLAS: float32 holds these sums exactly
    return (a.astype("float32") @ b.astype("float32").T).astype("int32")


@KERNELS.add(
    lambda: [integers(-128, 128, "int8", 256, 512), integers(-128, 128, "int8", 512, 512)],
    numpy_int8_matmul,
    tolerance=0,
)
def user_int8_matmul(a: Tensor, b: Tensor) -> Tensor:
    k = ir.reduce_axis(a.shape[1], "k")
    return ir.compute(
        (a.shape[0], b.shape[0]), lambda i, j: ir.sum(a[i, k].astype("int32") * b[j, k].astype("int32"), k), "C"
    )


# ---- RMSNorm of each head, then a rotary embedding on interleaved pairs


def numpy_rms_rope(x, gain, cos, sin):
    normed = x * (1 / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)) * gain
    out, a, b, c, s = np.empty_like(x), normed[..., ::2], normed[..., 1::2], cos[:, None], sin[:, None]
    out[..., ::2], out[..., 1::2] = a * c - b * s, a * s + b * c
    return out


@KERNELS.add(lambda: [floats(256, 32, 128), floats(128), floats(256, 64), floats(256, 64, seed=1)], numpy_rms_rope)
def user_rms_rope(x: Tensor, gain: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    k = ir.reduce_axis(x.shape[2], "k")
    squares = ir.compute(x.shape[:2], lambda t, h: ir.sum(x[t, h, k] * x[t, h, k], k), "squares")
    scale = ir.compute(x.shape[:2], lambda t, h: 1 / ir.sqrt(squares[t, h] / x.shape[2] + 1e-6), "scale")
    normed = ir.compute(x.shape, lambda t, h, d: x[t, h, d] * scale[t, h] * gain[d], "normed")

    def turned(t, h, d):
        a, b, c, s = normed[t, h, d // 2 * 2], normed[t, h, d // 2 * 2 + 1], cos[t, d // 2], sin[t, d // 2]
        return ir.select(d % 2 == 0, a * c - b * s, a * s + b * c)

    return ir.compute(x.shape, turned, "rope")


# ---- The nearest centre of each point. The coordinates are small integers, so that every distance is exact.


def numpy_kmeans(x, centres):
    return ((centres * centres).sum(1) - 2 * x @ centres.T).argmin(1).astype("int32")


@KERNELS.add(
    lambda: [integers(0, 64, "float32", 20000, 16), integers(0, 64, "float32", 64, 16)], numpy_kmeans, tolerance=0
)
def user_kmeans(x: Tensor, c: Tensor) -> Tensor:
    d, k = ir.reduce_axis(x.shape[1], "d"), ir.reduce_axis(c.shape[0], "k")
    dist = ir.compute(
        (x.shape[0], c.shape[0]), lambda i, j: ir.sum((x[i, d] - c[j, d]) * (x[i, d] - c[j, d]), d), "dist"
    )
    return ir.compute(x.shape[:1], lambda i: ir.first_min(dist[i, k], k.astype("int32"), k).position, "label")


# ---- A CSR matrix by a vector


def csr_and_vector(n=50000):
    starts = np.concatenate([[0], integers(1, 40, "int32", n).cumsum()]).astype("int32")
    count = int(starts[-1])
    return [starts, integers(0, n, "int32", count), floats(count, seed=1), floats(n, seed=2)]


def numpy_spmv(starts, columns, values, x):
    return np.add.reduceat(values * x[columns], starts[:-1])


@KERNELS.add(csr_and_vector, numpy_spmv, without=("adams", "mullapudi"))  # Halide has no ragged loops
def user_spmv(starts: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Tensor:
    def start(i):
        return ir.clamp(starts[i].astype(ir.INDEX), 0, values.shape[0])

    y = ir.buffer((starts.shape[0] - 1,), "float32", "y")
    with ir.stage(y.shape, name="rows") as (i,):
        total = ir.local((), "float32", "total")
        total[()] = 0
        with ir.loop(start(i), start(i + 1)) as p:
            total[()] = ir.fma(values[p], x[columns[p]], total[()])
        y[i] = total[()]
    return y


# ---- N-body forces, with the positions stored [3, n]


def numpy_nbody(p, mass):
    d = p[:, None, :] - p[:, :, None]
    r2 = (d * d).sum(0) + np.float32(1e-2)
    return tuple((d * (mass / (r2 * np.sqrt(r2)))).sum(2))


@KERNELS.add(lambda: [floats(3, 1024), floats(1024)], numpy_nbody)
def user_nbody(p: Tensor, mass: Tensor) -> list[Tensor]:
    j = ir.reduce_axis(mass.shape[0], "j")
    sum3 = ir.Reducer("sum3", lambda *dtypes: [0] * 3, lambda a, b: [x + y for x, y in zip(a, b, strict=True)])

    def force(i):
        d = [p[c, j] - p[c, i] for c in range(3)]
        r2 = d[0] * d[0] + d[1] * d[1] + d[2] * d[2] + 1e-2
        scale = mass[j] / (r2 * ir.sqrt(r2))
        return ir.reduce(sum3, [part * scale for part in d], j)

    return list(ir.compute(mass.shape, force, "force"))

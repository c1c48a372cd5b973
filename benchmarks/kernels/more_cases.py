"""Fourteen more kernels for `race_kernels.py --cases`, each in NumPy, cinn_py, Numba and Halide."""

import halide as hl
import numpy as np
from cases import H, Kernels, W, floats, integers
from numpy.lib.stride_tricks import sliding_window_view
from peers_halide import c, func, i32, x, y
from peers_numba import F, jit

from cinn_py import ir
from cinn_py.ir import Tensor

KERNELS, NUMBA, HALIDE = Kernels(), {}, {}
AROUND = [(a, b) for a in (-1, 0, 1) for b in (-1, 0, 1)]


def numba(function):
    NUMBA[function.__name__.removeprefix("numba_")] = jit(function)


def halide(function):
    HALIDE[function.__name__.removeprefix("halide_")] = function


def edged(t, *at):
    return t[[ir.clamp(i, 0, n - 1) for i, n in zip(at, t.shape, strict=True)]]


# ---- A 3 x 3 median of bytes


def median_of_nine(columns, low, high):
    def middle(a, b, c):
        return high(low(a, b), low(high(a, b), c))

    lows = [low(low(a, b), c) for a, b, c in columns]
    highs = [high(high(a, b), c) for a, b, c in columns]
    return middle(
        high(high(*lows[:2]), lows[2]), middle(*(middle(*x) for x in columns)), low(low(*highs[:2]), highs[2])
    )


def numpy_median(a):
    return median_of_nine([[a[i : i + H, j : j + W] for j in range(3)] for i in range(3)], np.minimum, np.maximum)


@KERNELS.add(lambda: [integers(0, 256, "uint8", H + 2, W + 2)], numpy_median, tolerance=0)
def user_median(a: Tensor) -> Tensor:
    def median(i, j):
        return median_of_nine([[a[i + u, j + v] for v in range(3)] for u in range(3)], ir.minimum, ir.maximum)

    return ir.compute((H, W), median)


@jit
def sorted_three(a, b, c):
    return min(a, b, c), max(min(a, b), min(max(a, b), c)), max(a, b, c)


@numba
def numba_median(a):
    out = np.empty((H, W), np.uint8)
    for i in range(H):
        for j in range(W):
            p = sorted_three(a[i, j], a[i, j + 1], a[i, j + 2])
            q = sorted_three(a[i + 1, j], a[i + 1, j + 1], a[i + 1, j + 2])
            r = sorted_three(a[i + 2, j], a[i + 2, j + 1], a[i + 2, j + 2])
            middle = sorted_three(p[1], q[1], r[1])[1]
            out[i, j] = sorted_three(max(p[0], q[0], r[0]), middle, min(p[2], q[2], r[2]))[1]
    return out


@halide
def halide_median(shapes, a):
    return func(
        "median", (x, y), median_of_nine([[a[x + v, y + u] for v in range(3)] for u in range(3)], hl.min, hl.max)
    )


# ---- The green plane of a Bayer mosaic, and its difference from the raw values, smoothed


def numpy_demosaic(raw):
    cross = (raw[:-2, 1:-1] + raw[2:, 1:-1] + raw[1:-1, :-2] + raw[1:-1, 2:]) * F(0.25)
    rest = raw[1:-1, 1:-1] - np.where(np.add(*np.indices(cross.shape)) % 2 == 0, raw[1:-1, 1:-1], cross)
    across, down = rest[1:-1, :-2] + rest[1:-1, 2:], rest[:-2, 1:-1] + rest[2:, 1:-1]
    return np.where(np.arange(H)[:, None] % 2 == 0, across, down) * F(0.5) + raw[2:-2, 2:-2]


@KERNELS.add(lambda: [floats(H + 4, W + 4)], numpy_demosaic)
def user_demosaic(raw: Tensor) -> Tensor:
    def green(i, j):
        cross = (raw[i, j + 1] + raw[i + 2, j + 1] + raw[i + 1, j] + raw[i + 1, j + 2]) * 0.25
        return ir.select((i + j) % 2 == 0, raw[i + 1, j + 1], cross)

    def smoothed(i, j):
        pair = ir.select(i % 2 == 0, rest[i + 1, j] + rest[i + 1, j + 2], rest[i, j + 1] + rest[i + 2, j + 1])
        return pair * 0.5 + raw[i + 2, j + 2]

    g = ir.compute((H + 2, W + 2), green, "green")
    rest = ir.compute(g.shape, lambda i, j: raw[i + 1, j + 1] - g[i, j], "rest")
    return ir.compute((H, W), smoothed, "smoothed")


@numba
def numba_demosaic(raw):
    rest, out = np.empty((H + 2, W + 2), F), np.empty((H, W), F)
    for i in range(H + 2):
        for j in range(W + 2):
            cross = (raw[i, j + 1] + raw[i + 2, j + 1] + raw[i + 1, j] + raw[i + 1, j + 2]) * F(0.25)
            rest[i, j] = raw[i + 1, j + 1] - (raw[i + 1, j + 1] if (i + j) % 2 == 0 else cross)
    for i in range(H):
        for j in range(W):
            pair = rest[i + 1, j] + rest[i + 1, j + 2] if i % 2 == 0 else rest[i, j + 1] + rest[i + 2, j + 1]
            out[i, j] = pair * F(0.5) + raw[i + 2, j + 2]
    return out


@halide
def halide_demosaic(shapes, image):
    raw = hl.BoundaryConditions.repeat_edge(image)
    cross = (raw[x + 1, y] + raw[x + 1, y + 2] + raw[x, y + 1] + raw[x + 2, y + 1]) * 0.25
    green = func("green", (x, y), hl.select((x + y) % 2 == 0, raw[x + 1, y + 1], cross))
    rest = func("rest", (x, y), raw[x + 1, y + 1] - green[x, y])
    pair = hl.select(y % 2 == 0, rest[x, y + 1] + rest[x + 2, y + 1], rest[x + 1, y] + rest[x + 1, y + 2])
    return func("smoothed", (x, y), pair * 0.5 + raw[x + 2, y + 2])


# ---- A bilinear warp by a field of positions


def numpy_warp(a, at):
    i, j = at.astype("int32")
    u, v = at - at.astype("int32").astype(F)
    return (a[i, j] * (1 - v) + a[i, j + 1] * v) * (1 - u) + (a[i + 1, j] * (1 - v) + a[i + 1, j + 1] * v) * u


@KERNELS.add(lambda: [floats(520, 520), np.indices((512, 512), F) + 6 * floats(2, 512, 512)], numpy_warp)
def user_warp(a: Tensor, at: Tensor) -> Tensor:
    def sample(p, q):
        i, j = at[0, p, q].astype("int32"), at[1, p, q].astype("int32")
        u, v = at[0, p, q] - i.astype("float32"), at[1, p, q] - j.astype("float32")
        return (a[i, j] * (1 - v) + a[i, j + 1] * v) * (1 - u) + (a[i + 1, j] * (1 - v) + a[i + 1, j + 1] * v) * u

    return ir.compute(at.shape[1:], sample)


@numba
def numba_warp(a, at):
    out = np.empty(at.shape[1:], F)
    for p in range(out.shape[0]):
        for q in range(out.shape[1]):
            i, j = np.int32(at[0, p, q]), np.int32(at[1, p, q])
            u, v = at[0, p, q] - F(i), at[1, p, q] - F(j)
            top, bottom = a[i, j] * (F(1) - v) + a[i, j + 1] * v, a[i + 1, j] * (F(1) - v) + a[i + 1, j + 1] * v
            out[p, q] = top * (F(1) - u) + bottom * u
    return out


@halide
def halide_warp(shapes, a, at):
    i, j = (hl.clamp(i32(at[x, y, axis]), 0, shapes[0][axis] - 2) for axis in range(2))
    u, v = at[x, y, 0] - i, at[x, y, 1] - j
    top, bottom = a[j, i] * (1 - v) + a[j + 1, i] * v, a[j, i + 1] * (1 - v) + a[j + 1, i + 1] * v
    return func("warp", (x, y), top * (1 - u) + bottom * u)


# ---- A colour matrix on interleaved bytes


def numpy_colours(rgb, m):
    return np.clip(rgb.astype("int32") @ m.T >> 8, 0, 255).astype("uint8")


@KERNELS.add(
    lambda: [integers(0, 256, "uint8", 512, W, 3), integers(-60, 250, "int32", 3, 3)], numpy_colours, tolerance=0
)
def user_colours(rgb: Tensor, m: Tensor) -> Tensor:
    k = ir.reduce_axis(3)
    mixed = ir.compute(rgb.shape, lambda i, j, o: ir.sum(rgb[i, j, k].astype("int32") * m[o, k], k), "mixed")
    return ir.compute(rgb.shape, lambda *at: ir.clamp(mixed[at] >> 8, 0, 255).astype("uint8"), "colours")


@numba
def numba_colours(rgb, m):
    out = np.empty_like(rgb)
    for i in range(rgb.shape[0]):
        for j in range(rgb.shape[1]):
            for o in range(3):
                mixed = np.int32(rgb[i, j, 0] * m[o, 0] + rgb[i, j, 1] * m[o, 1] + rgb[i, j, 2] * m[o, 2])
                out[i, j, o] = min(max(mixed >> 8, 0), 255)
    return out


@halide
def halide_colours(shapes, rgb, m):
    mixed = sum(i32(rgb[k, x, y]) * m[k, c] for k in range(3))
    return func("colours", (c, x, y), hl.cast(hl.UInt(8), hl.clamp(mixed >> 8, 0, 255)))


# ---- One level of a Laplacian pyramid: down, up again, and the difference


def numpy_laplacian(a):
    def down(t):
        t = np.pad(t, [(1, 1), (0, 0)], "edge")
        return ((t[:-3:2] + t[3::2] + 3 * (t[1:-2:2] + t[2:-1:2])) * F(0.125)).T

    def up(t):
        i = np.arange(2 * len(t))
        return (F(0.75) * t[i // 2] + F(0.25) * t[np.clip(i // 2 - 1 + 2 * (i % 2), 0, len(t) - 1)]).T

    return a - up(up(down(down(a))))


@KERNELS.add(lambda: [floats(H, W)], numpy_laplacian)
def user_laplacian(a: Tensor) -> Tensor:
    def down(at):
        return (at(-1) + at(2) + 3 * (at(0) + at(1))) * 0.125

    def up(at, i):
        return 0.75 * at(i // 2) + 0.25 * at(i // 2 - 1 + 2 * (i % 2))

    half = ir.compute((H // 2, W), lambda i, j: down(lambda n: edged(a, 2 * i + n, j)), "half")
    small = ir.compute((H // 2, W // 2), lambda i, j: down(lambda n: edged(half, i, 2 * j + n)), "small")
    wide = ir.compute((H // 2, W), lambda i, j: up(lambda n: edged(small, i, n), j), "wide")
    return ir.compute(a.shape, lambda i, j: a[i, j] - up(lambda n: edged(wide, n, j), i), "detail")


@numba
def numba_laplacian(a):
    row, small, wide, out = np.empty(W + 2, F), np.empty(W // 2 + 2, F), np.empty((H // 2, W), F), np.empty_like(a)
    for i in range(H // 2):
        above, below = a[max(2 * i - 1, 0)], a[min(2 * i + 2, H - 1)]
        for j in range(W):
            row[j + 1] = (above[j] + below[j] + F(3) * (a[2 * i, j] + a[2 * i + 1, j])) * F(0.125)
        row[0], row[-1] = row[1], row[-2]
        for j in range(W // 2):
            small[j + 1] = (row[2 * j] + row[2 * j + 3] + F(3) * (row[2 * j + 1] + row[2 * j + 2])) * F(0.125)
        small[0], small[-1] = small[1], small[-2]
        for j in range(W // 2):
            wide[i, 2 * j] = F(0.75) * small[j + 1] + F(0.25) * small[j]
            wide[i, 2 * j + 1] = F(0.75) * small[j + 1] + F(0.25) * small[j + 2]
    for i in range(H):
        near, far = wide[i // 2], wide[min(max(i // 2 - 1 + 2 * (i % 2), 0), H // 2 - 1)]
        for j in range(W):
            out[i, j] = a[i, j] - (F(0.75) * near[j] + F(0.25) * far[j])
    return out


@halide
def halide_laplacian(shapes, image):
    a = hl.BoundaryConditions.repeat_edge(image)
    half = func("half", (x, y), (a[x, 2 * y - 1] + a[x, 2 * y + 2] + 3 * (a[x, 2 * y] + a[x, 2 * y + 1])) * 0.125)
    taps = half[2 * x - 1, y] + half[2 * x + 2, y] + 3 * (half[2 * x, y] + half[2 * x + 1, y])
    small = hl.BoundaryConditions.repeat_edge(func("small", (x, y), taps * 0.125), [(0, W // 2), (0, H // 2)])
    wide = func("wide", (x, y), 0.75 * small[x / 2, y] + 0.25 * small[x / 2 - 1 + 2 * (x % 2), y])
    return func("detail", (x, y), a[x, y] - (0.75 * wide[x, y / 2] + 0.25 * wide[x, y / 2 - 1 + 2 * (y % 2)]))


# ---- A separable Gaussian of 15 taps, as two reductions


def numpy_gaussian(a, w):
    return sliding_window_view(sliding_window_view(np.pad(a, 7, "edge"), 15, 0) @ w, 15, 1) @ w


@KERNELS.add(lambda: [floats(H, W), floats(15)], numpy_gaussian)
def user_gaussian(a: Tensor, w: Tensor) -> Tensor:
    r = ir.reduce_axis((-7, 8))
    down = ir.compute(a.shape, lambda i, j: ir.sum(edged(a, i + r, j) * w[r + 7], r), "down")
    return ir.compute(a.shape, lambda i, j: ir.sum(edged(down, i, j + r) * w[r + 7], r), "across")


@numba
def numba_gaussian(a, w):
    row, out = np.empty(W + 14, F), np.zeros_like(a)
    for i in range(H):
        row[:] = 0
        for r in range(15):
            source = a[min(max(i + r - 7, 0), H - 1)]
            for j in range(W):
                row[j + 7] += source[j] * w[r]
        row[:7], row[-7:] = row[7], row[-8]
        for r in range(15):
            for j in range(W):
                out[i, j] += row[j + r] * w[r]
    return out


@halide
def halide_gaussian(shapes, image, w):
    a, r = hl.BoundaryConditions.repeat_edge(image), hl.RDom([(-7, 15)])
    down, across = func("down", (x, y), hl.f32(0)), func("across", (x, y), hl.f32(0))
    down[x, y] += a[x, y + r.x] * w[r.x + 7]
    across[x, y] += down[x + r.x, y] * w[r.x + 7]
    return func("out", (x, y), across[x, y])


# ---- Two steps of heat diffusion in three dimensions

FACES = [(0, 1, 1), (2, 1, 1), (1, 0, 1), (1, 2, 1), (1, 1, 0), (1, 1, 2)]


def numpy_heat(a):
    for n in (len(a) - 2, len(a) - 4):
        a = F(0.4) * a[1:-1, 1:-1, 1:-1] + F(0.1) * sum(a[i : i + n, j : j + n, k : k + n] for i, j, k in FACES)
    return a


@KERNELS.add(lambda: [floats(132, 132, 132)], numpy_heat)
def user_heat(a: Tensor) -> Tensor:
    def step(t):
        def element(i, j, k):
            return 0.4 * t[i + 1, j + 1, k + 1] + 0.1 * sum(t[i + u, j + v, k + w] for u, v, w in FACES)

        return ir.compute([n - 2 for n in t.shape], element, "step")

    return step(step(a))


@numba
def numba_heat(a):
    for n in (len(a) - 2, len(a) - 4):
        out = np.empty((n, n, n), F)
        for i in range(n):
            for j in range(n):
                for k in range(n):
                    around = a[i, j + 1, k + 1] + a[i + 2, j + 1, k + 1] + a[i + 1, j, k + 1] + a[i + 1, j + 2, k + 1]
                    around += a[i + 1, j + 1, k] + a[i + 1, j + 1, k + 2]
                    out[i, j, k] = F(0.4) * a[i + 1, j + 1, k + 1] + F(0.1) * around
        a = out
    return a


@halide
def halide_heat(shapes, volume):
    t = hl.BoundaryConditions.repeat_edge(volume)
    for name in ("first", "second"):
        t = func(name, (x, y, c), 0.4 * t[x + 1, y + 1, c + 1] + 0.1 * sum(t[x + w, y + v, c + u] for u, v, w in FACES))
    return t


# ---- Conway's game of life on a torus


def numpy_life(a):
    count = sum(np.roll(a, shift, (0, 1)) for shift in AROUND)
    return ((count == 3) | (count == 4) & (a == 1)).astype("uint8")


@KERNELS.add(lambda: [integers(0, 2, "uint8", H, W)], numpy_life, tolerance=0)
def user_life(a: Tensor) -> Tensor:
    def cell(i, j):
        count = sum(a[(i + u) % H, (j + v) % W] for u, v in AROUND)
        return ((count == 3) | (count == 4) & (a[i, j] == 1)).astype("uint8")

    return ir.compute(a.shape, cell)


@numba
def numba_life(a):
    out, column = np.empty_like(a), np.empty(W + 2, np.uint8)
    for i in range(H):
        above, below = a[i - 1], a[(i + 1) % H]
        for j in range(W):
            column[j + 1] = above[j] + a[i, j] + below[j]
        column[0], column[-1] = column[-2], column[1]
        for j in range(W):
            count = np.uint8(column[j] + column[j + 1] + column[j + 2])
            out[i, j] = (count == 3) | (count == 4) & (a[i, j] == 1)
    return out


@halide
def halide_life(shapes, cells):
    a = hl.BoundaryConditions.repeat_image(cells)
    count = sum(a[x + v, y + u] for u, v in AROUND)
    return func("life", (x, y), hl.cast(hl.UInt(8), (count == 3) | (count == 4) & (a[x, y] == 1)))


# ---- A min-plus product


@KERNELS.add(lambda: [floats(300, 300)], lambda a: (a[:, :, None] + a).min(1))
def user_min_plus(a: Tensor) -> Tensor:
    k = ir.reduce_axis(a.shape[1])
    return ir.compute(a.shape, lambda i, j: ir.min(a[i, k] + a[k, j], k))


@numba
def numba_min_plus(a):
    out = np.full_like(a, 1e30)
    for i in range(len(a)):
        for k in range(len(a)):
            for j in range(len(a)):
                out[i, j] = min(out[i, j], a[i, k] + a[k, j])
    return out


@halide
def halide_min_plus(shapes, a):
    r, least = hl.RDom([(0, shapes[0][0])]), func("least", (x, y), hl.f32(1e30))
    least[x, y] = hl.min(least[x, y], a[r.x, y] + a[x, r.x])
    return func("out", (x, y), least[x, y])


# ---- The covariance of many rows


def numpy_covariance(a):
    centred = a - a.mean(0)
    return centred.T @ centred / len(a)


@KERNELS.add(lambda: [floats(8000, 100)], numpy_covariance)
def user_covariance(a: Tensor) -> Tensor:
    (n, d), k = a.shape, ir.reduce_axis(a.shape[0])
    mean = ir.compute((d,), lambda i: ir.sum(a[k, i], k) / n, "mean")
    return ir.compute((d, d), lambda i, j: ir.sum((a[k, i] - mean[i]) * (a[k, j] - mean[j]), k) / n, "covariance")


@numba
def numba_covariance(a):
    n, d = a.shape
    mean, out = a.sum(0) / F(n), np.zeros((d, d), F)
    for k in range(n):
        row = a[k] - mean
        for i in range(d):
            for j in range(d):
                out[i, j] += row[i] * row[j]
    return out / F(n)


@halide
def halide_covariance(shapes, a):
    n = shapes[0][0]
    r, total, products = hl.RDom([(0, n)]), func("total", x, hl.f32(0)), func("products", (x, y), hl.f32(0))
    total[x] += a[x, r.x]
    centred = func("centred", (x, y), a[x, y] - total[x] / n)
    products[x, y] += centred[x, r.x] * centred[y, r.x]
    return func("out", (x, y), products[x, y] / n)


# ---- Attention, spelled out


def numpy_attention(q, k, v):
    scores = q @ k.transpose(0, 2, 1) * F(0.125)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers @ v / powers.sum(-1, keepdims=True)


@KERNELS.add(lambda: [floats(8, 256, 64, seed=n) for n in range(3)], numpy_attention, without=("adams",))
def user_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    heads, n, width = q.shape
    d, t = ir.reduce_axis(width), ir.reduce_axis(n)
    scores = ir.compute((heads, n, n), lambda h, i, j: ir.sum(q[h, i, d] * k[h, j, d], d) * 0.125, "scores")
    most = ir.compute((heads, n), lambda h, i: ir.max(scores[h, i, t], t), "most")
    powers = ir.compute(scores.shape, lambda h, i, j: ir.exp(scores[h, i, j] - most[h, i]), "powers")
    return ir.compute(q.shape, lambda h, i, j: ir.sum(powers[h, i, t] * v[h, t, j], t) / ir.sum(powers[h, i, t], t))


@numba
def numba_attention(q, k, v):
    out, scores = np.zeros_like(q), np.empty(q.shape[1], F)
    for h in range(len(q)):
        for i in range(q.shape[1]):
            for j in range(q.shape[1]):
                total = F(0)
                for d in range(q.shape[2]):
                    total += q[h, i, d] * k[h, j, d]
                scores[j] = total * F(0.125)
            powers = np.exp(scores - scores.max())
            powers /= powers.sum()
            for j in range(q.shape[1]):
                for d in range(q.shape[2]):
                    out[h, i, d] += powers[j] * v[h, j, d]
    return out


@halide
def halide_attention(shapes, q, k, v):
    d, t = hl.RDom([(0, shapes[0][2])]), hl.RDom([(0, shapes[0][1])])
    scores, mixed = func("scores", (x, y, c), hl.f32(0)), func("mixed", (x, y, c), hl.f32(0))
    most, total = func("most", (y, c), hl.f32(-1e30)), func("total", (y, c), hl.f32(0))
    scores[x, y, c] += q[d.x, y, c] * k[d.x, x, c]
    most[y, c] = hl.max(most[y, c], scores[t.x, y, c])
    powers = func("powers", (x, y, c), hl.exp((scores[x, y, c] - most[y, c]) * 0.125))
    total[y, c] += powers[t.x, y, c]
    mixed[x, y, c] += powers[t.x, y, c] * v[x, t.x, c]
    return func("out", (x, y, c), mixed[x, y, c] / total[y, c])


# ---- A causal depthwise convolution over time, with a SiLU


def numpy_causal_conv(a, w):
    total = (sliding_window_view(np.pad(a, [(3, 0), (0, 0)]), 4, 0) * w).sum(-1)
    return total / (1 + np.exp(-total))


@KERNELS.add(lambda: [floats(1024, 768), floats(768, 4)], numpy_causal_conv)
def user_causal_conv(a: Tensor, w: Tensor) -> Tensor:
    r = ir.reduce_axis(4)
    total = ir.compute(a.shape, lambda t, d: ir.sum(a[t + r - 3, d] * w[d, r], r, where=t + r >= 3), "total")
    return ir.compute(a.shape, lambda t, d: total[t, d] / (1 + ir.exp(-total[t, d])), "silu")


@numba
def numba_causal_conv(a, w):
    out, turned = np.zeros_like(a), w.T.copy()
    for t in range(len(a)):
        for r in range(max(3 - t, 0), 4):
            for d in range(a.shape[1]):
                out[t, d] += a[t + r - 3, d] * turned[r, d]
        for d in range(a.shape[1]):
            out[t, d] /= F(1) + np.exp(-out[t, d])
    return out


@halide
def halide_causal_conv(shapes, signal, w):
    a, r = hl.BoundaryConditions.constant_exterior(signal, hl.f32(0)), hl.RDom([(0, 4)])
    total = func("total", (x, y), hl.f32(0))
    total[x, y] += a[x, y + r.x - 3] * w[r.x, x]
    return func("silu", (x, y), total[x, y] / (1 + hl.exp(-total[x, y])))


# ---- Many small transforms, each of its own points


@KERNELS.add(lambda: [floats(50000, 3, 3), floats(50000, 3)], lambda m, p: np.einsum("nij,nj->ni", m, p))
def user_transforms(m: Tensor, p: Tensor) -> Tensor:
    k = ir.reduce_axis(3)
    return ir.compute(p.shape, lambda n, i: ir.sum(m[n, i, k] * p[n, k], k))


@numba
def numba_transforms(m, p):
    out = np.empty_like(p)
    for n in range(len(p)):
        for i in range(3):
            out[n, i] = m[n, i, 0] * p[n, 0] + m[n, i, 1] * p[n, 1] + m[n, i, 2] * p[n, 2]
    return out


@halide
def halide_transforms(shapes, m, p):
    return func("out", (x, y), sum(m[k, x, y] * p[k, y] for k in range(3)))


# ---- A summed-area table


@KERNELS.add(lambda: [integers(0, 256, "uint8", H, W)], lambda a: a.cumsum(1, "int32").cumsum(0, "int32"), tolerance=0)
def user_integral(a: Tensor) -> Tensor:
    across, down = ir.buffer(a.shape, "int32", "across"), ir.buffer(a.shape, "int32", "down")
    with ir.stage(a.shape, ordered=[1]) as (i, j):
        across[i, j] = a[i, j].astype("int32") + ir.select(j > 0, across[i, j - 1], 0)
    with ir.stage(a.shape, ordered=[0]) as (i, j):
        down[i, j] = across[i, j] + ir.select(i > 0, down[i - 1, j], 0)
    return down


@numba
def numba_integral(a):
    out = np.empty(a.shape, np.int32)
    for i in range(H):
        total = np.int32(0)
        for j in range(W):
            total += a[i, j]
            out[i, j] = total
        for j in range(W if i else 0):
            out[i, j] += out[i - 1, j]
    return out


@halide
def halide_integral(shapes, a):
    j, i = hl.RDom([(1, W - 1)]), hl.RDom([(1, H - 1)])
    across = func("across", (x, y), i32(a[x, y]))
    across[j.x, y] += across[j.x - 1, y]
    down = func("down", (x, y), across[x, y])
    down[x, i.x] += down[x, i.x - 1]
    return func("out", (x, y), down[x, y])

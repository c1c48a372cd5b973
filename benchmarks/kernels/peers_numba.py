"""The kernels of cases.py as a Numba user writes them: plain loops, fastmath, one thread."""

import numpy as np
from cases import TAPS
from numba import njit

jit = njit(fastmath=True, error_model="numpy")
F = np.float32
TAP = np.array(TAPS, "float32")


@jit
def blur(x):
    h, w = x.shape[0] - 2, x.shape[1] - 2
    bx, out = np.empty((h + 2, w), np.uint16), np.empty((h, w), np.uint16)
    for y in range(h + 2):
        for c in range(w):
            bx[y, c] = np.uint16(x[y, c] + x[y, c + 1] + x[y, c + 2]) // np.uint16(3)
    for y in range(h):
        for c in range(w):
            out[y, c] = np.uint16(bx[y, c] + bx[y + 1, c] + bx[y + 2, c]) // np.uint16(3)
    return out


@jit
def harris(rgb):
    h, w = rgb.shape[1] - 4, rgb.shape[2] - 4
    g, ix, iy, out = (
        np.empty((h + 4, w + 4), F),
        np.empty((h + 2, w + 2), F),
        np.empty((h + 2, w + 2), F),
        np.empty((h, w), F),
    )
    for y in range(h + 4):
        for x in range(w + 4):
            g[y, x] = F(0.299) * rgb[0, y, x] + F(0.587) * rgb[1, y, x] + F(0.114) * rgb[2, y, x]
    for y in range(h + 2):
        for x in range(w + 2):
            corners = g[y + 2, x] - g[y, x] + g[y + 2, x + 2] - g[y, x + 2]
            iy[y, x] = corners * F(1 / 12) + (g[y + 2, x + 1] - g[y, x + 1]) * F(2 / 12)
            corners = g[y, x + 2] - g[y, x] + g[y + 2, x + 2] - g[y + 2, x]
            ix[y, x] = corners * F(1 / 12) + (g[y + 1, x + 2] - g[y + 1, x]) * F(2 / 12)
    for y in range(h):
        for x in range(w):
            a = b = c = F(0)
            for u in range(3):
                for v in range(3):
                    p, q = ix[y + u, x + v], iy[y + u, x + v]
                    a += p * p
                    b += q * q
                    c += p * q
            out[y, x] = a * b - c * c - F(0.04) * (a + b) * (a + b)
    return out


@jit
def unsharp(rgb):
    _, h, w = rgb.shape
    g, out, row, ratio = np.empty((h, w), F), np.empty_like(rgb), np.empty(w + 6, F), np.empty(w, F)
    for y in range(h):
        for x in range(w):
            g[y, x] = F(0.299) * rgb[0, y, x] + F(0.587) * rgb[1, y, x] + F(0.114) * rgb[2, y, x]
    for y in range(h):
        row[:] = 0
        for i in range(7):
            source, t = g[min(max(y + i - 3, 0), h - 1)], TAP[i]
            for x in range(w):
                row[x + 3] += t * source[x]
        row[:3] = row[3]
        row[w + 3 :] = row[w + 2]
        for x in range(w):
            t = F(0)
            for i in range(7):
                t += TAP[i] * row[x + i]
            ratio[x] = (F(2) * g[y, x] - t) / g[y, x]
        for c in range(3):
            for x in range(w):
                out[c, y, x] = ratio[x] * rgb[c, y, x]
    return out


@jit
def histogram(x):
    bins = np.zeros(256, np.int32)
    for i in range(x.size):
        bins[x[i]] += 1
    return bins


@jit
def jacobi(a):
    n, m = a.shape
    out = np.empty_like(a)
    out[0] = a[0]
    out[n - 1] = a[n - 1]
    for i in range(n - 2):
        out[i + 1, 0] = a[i + 1, 0]
        out[i + 1, m - 1] = a[i + 1, m - 1]
        for j in range(m - 2):
            out[i + 1, j + 1] = 0.2 * (a[i + 1, j + 1] + a[i + 1, j] + a[i + 1, j + 2] + a[i + 2, j + 1] + a[i, j + 1])
    return out


@jit
def matmul(a, b):
    out = np.zeros((a.shape[0], b.shape[1]), F)
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            t = a[i, k]
            for j in range(b.shape[1]):
                out[i, j] += t * b[k, j]
    return out


@jit
def conv(x, w):
    c, h, wd = x.shape
    pad, out = np.zeros((c, h + 2, wd + 2), F), np.zeros((w.shape[0], h, wd), F)
    pad[:, 1:-1, 1:-1] = x
    for o in range(w.shape[0]):
        for rc in range(c):
            for y in range(h):
                for z in range(wd):
                    t = F(0)
                    for u in range(3):
                        for v in range(3):
                            t += pad[rc, y + u, z + v] * w[o, rc, u, v]
                    out[o, y, z] += t
    return np.maximum(out, F(0))


@jit
def int8_matmul(a, b):
    out = np.empty((a.shape[0], b.shape[0]), np.int32)
    for i in range(a.shape[0]):
        for j in range(b.shape[0]):
            t = np.int32(0)
            for k in range(a.shape[1]):
                t = np.int32(t + np.int32(a[i, k]) * np.int32(b[j, k]))
            out[i, j] = t
    return out


@jit
def rms_rope(x, g, cos, sin):
    out, n = np.empty_like(x), x.shape[2]
    for t in range(x.shape[0]):
        for h in range(x.shape[1]):
            ss = F(0)
            for d in range(n):
                ss += x[t, h, d] * x[t, h, d]
            inv = F(1) / np.sqrt(ss / F(n) + F(1e-6))
            for d in range(n // 2):
                a, b = x[t, h, 2 * d] * inv * g[2 * d], x[t, h, 2 * d + 1] * inv * g[2 * d + 1]
                out[t, h, 2 * d] = a * cos[t, d] - b * sin[t, d]
                out[t, h, 2 * d + 1] = a * sin[t, d] + b * cos[t, d]
    return out


@jit
def kmeans(x, c):
    out = np.empty(x.shape[0], np.int32)
    for i in range(x.shape[0]):
        best, at = F(1e30), 0
        for j in range(c.shape[0]):
            t = F(0)
            for d in range(x.shape[1]):
                t += (x[i, d] - c[j, d]) * (x[i, d] - c[j, d])
            if t < best:
                best, at = t, j
        out[i] = at
    return out


@njit  # unsigned indices, and no fastmath: the vector gathers that it brings are slower
def spmv(ptr, col, val, x):
    y = np.empty(ptr.size - 1, F)
    for i in range(y.size):
        t = F(0)
        for p in range(np.uint64(ptr[i]), np.uint64(ptr[i + 1])):
            t += val[p] * x[np.uint64(col[p])]
        y[i] = t
    return y


@jit
def nbody(p, m):
    n = m.size
    fx, fy, fz = np.empty(n, F), np.empty(n, F), np.empty(n, F)
    for i in range(n):
        a = b = c = F(0)
        for j in range(n):
            dx, dy, dz = p[0, j] - p[0, i], p[1, j] - p[1, i], p[2, j] - p[2, i]
            r2 = dx * dx + dy * dy + dz * dz + F(1e-2)
            s = m[j] / (r2 * np.sqrt(r2))
            a += dx * s
            b += dy * s
            c += dz * s
        fx[i], fy[i], fz[i] = a, b, c
    return fx, fy, fz


NUMBA = {
    f.__name__: f
    for f in (blur, harris, unsharp, histogram, jacobi, matmul, conv, int8_matmul, rms_rope, kmeans, spmv, nbody)
}

"""The kernels of cases.py in Halide, whose axes run innermost first.

Each function takes the inputs' NumPy shapes and their ImageParams, and gives the output Func.
"""

import functools
import warnings
from pathlib import Path

import halide as hl
import numpy as np
from cases import TAPS

warnings.filterwarnings("ignore", "The floating-point value")  # Halide's note that it rounds a constant to float32

x, y, c = map(hl.Var, "xyc")
AUTOSCHEDULERS = {"adams": ("Adams2019", {"beam_size": "4"}), "mullapudi": ("Mullapudi2016", {})}


def func(name, at, value):
    f = hl.Func(name)
    f[at] = value
    return f


def i32(value):
    return hl.cast(hl.Int(32), value)


def blur(shapes, image):
    bx = func("bx", (x, y), (image[x, y] + image[x + 1, y] + image[x + 2, y]) / 3)
    out = func("by", (x, y), (bx[x, y] + bx[x, y + 1] + bx[x, y + 2]) / 3)
    return out


def harris(shapes, rgb):
    def box(name, product):
        f = func(f"I{name}", (x, y), product)
        return func(f"S{name}", (x, y), sum(f[x + v, y + u] for u in range(3) for v in range(3)))[x, y]

    row = hl.clamp(y, 0, shapes[0][1] - 1)  # Adams2019 rounds its tiles up, and reads rows outside
    g = func("gray", (x, y), 0.299 * rgb[x, row, 0] + 0.587 * rgb[x, row, 1] + 0.114 * rgb[x, row, 2])
    down = (g[x, y + 2] - g[x, y] + g[x + 2, y + 2] - g[x + 2, y]) * (1 / 12) + (g[x + 1, y + 2] - g[x + 1, y]) * (
        2 / 12
    )
    across = (g[x + 2, y] - g[x, y] + g[x + 2, y + 2] - g[x, y + 2]) * (1 / 12) + (g[x + 2, y + 1] - g[x, y + 1]) * (
        2 / 12
    )
    iy, ix = func("Iy", (x, y), down), func("Ix", (x, y), across)
    sxx, syy, sxy = box("xx", ix[x, y] * ix[x, y]), box("yy", iy[x, y] * iy[x, y]), box("xy", ix[x, y] * iy[x, y])
    out = func("harris", (x, y), sxx * syy - sxy * sxy - 0.04 * (sxx + syy) * (sxx + syy))
    return out


def unsharp(shapes, rgb):
    edged = hl.BoundaryConditions.repeat_edge(rgb)
    g = func("gray", (x, y), 0.299 * edged[x, y, 0] + 0.587 * edged[x, y, 1] + 0.114 * edged[x, y, 2])
    by = func("by", (x, y), sum(hl.f32(t) * g[x, y + i - 3] for i, t in enumerate(TAPS)))
    bx = func("bx", (x, y), sum(hl.f32(t) * by[x + i - 3, y] for i, t in enumerate(TAPS)))
    ratio = func("ratio", (x, y), (2 * g[x, y] - bx[x, y]) / g[x, y])
    out = func("unsharp", (x, y, c), ratio[x, y] * rgb[x, y, c])
    return out


def histogram(shapes, values):
    r, bins = hl.RDom([(0, shapes[0][0])]), func("bins", x, 0)
    bins[i32(values[r.x])] += 1
    return bins


def jacobi(shapes, a):
    (n, m), e = shapes[0], hl.BoundaryConditions.repeat_edge(a)
    inside = (x > 0) & (x < m - 1) & (y > 0) & (y < n - 1)
    mean = hl.f64(0.2) * (e[x, y] + e[x - 1, y] + e[x + 1, y] + e[x, y + 1] + e[x, y - 1])
    out = func("jacobi", (x, y), hl.select(inside, hl.likely(mean), a[x, y]))
    return out


def matmul(shapes, a, b):
    r, total = hl.RDom([(0, shapes[0][1])]), func("total", (x, y), hl.f32(0))
    total[x, y] += a[r.x, y] * b[x, r.x]
    out = func("out", (x, y), total[x, y])
    return out


def conv(shapes, image, weights):
    pad = func("pad", (x, y, c), hl.BoundaryConditions.constant_exterior(image, hl.f32(0))[x, y, c])
    r, total = hl.RDom([(0, 3), (0, 3), (0, shapes[0][0])]), func("conv", (x, y, c), hl.f32(0))
    total[x, y, c] += pad[x + r.x - 1, y + r.y - 1, r.z] * weights[r.x, r.y, r.z, c]
    out = func("relu", (x, y, c), hl.max(total[x, y, c], 0))
    return out


def int8_matmul(shapes, a, b):
    a16, b16 = func("a16", (x, y), hl.cast(hl.Int(16), a[x, y])), func("b16", (x, y), hl.cast(hl.Int(16), b[x, y]))
    r, total = hl.RDom([(0, shapes[0][1])]), func("total", (x, y), 0)
    total[x, y] += i32(a16[r.x, y]) * i32(b16[r.x, x])
    out = func("out", (x, y), total[x, y])
    return out


def rms_rope(shapes, heads, gain, cos, sin):
    width = shapes[0][2]
    r, squares = hl.RDom([(0, width)]), func("squares", (y, c), hl.f32(0))
    squares[y, c] += heads[r.x, y, c] * heads[r.x, y, c]
    scale = func("scale", (y, c), 1 / hl.sqrt(squares[y, c] / width + hl.f32(1e-6)))
    normed = func("normed", (x, y, c), heads[x, y, c] * scale[y, c] * gain[x])
    a, b, cs, sn = normed[x / 2 * 2, y, c], normed[x / 2 * 2 + 1, y, c], cos[x / 2, c], sin[x / 2, c]
    out = func("rope", (x, y, c), hl.select(x % 2 == 0, a * cs - b * sn, a * sn + b * cs))
    return out


def kmeans(shapes, points, centres):
    k, d = (hl.RDom([(0, extent)]) for extent in shapes[1])
    turned, dist = func("turned", (x, y), points[y, x]), func("dist", (x, y), hl.f32(0))
    dist[x, y] += (turned[x, d.x] - centres[d.x, y]) * (turned[x, d.x] - centres[d.x, y])
    best = func("best", x, (hl.f32(1e30), 0))
    best[x] = (hl.min(dist[x, k.x], best[x][0]), hl.select(dist[x, k.x] < best[x][0], k.x, best[x][1]))
    out = func("label", x, best[x][1])
    return out


def nbody(shapes, p, mass):
    r, total = hl.RDom([(0, shapes[1][0])]), func("total", x, (hl.f32(0),) * 3)
    d = [p[r.x, i] - p[x, i] for i in range(3)]
    r2 = d[0] * d[0] + d[1] * d[1] + d[2] * d[2] + hl.f32(1e-2)
    total[x] = tuple(total[x][i] + d[i] * (mass[r.x] / (r2 * hl.sqrt(r2))) for i in range(3))
    out = func("force", x, tuple(total[x][i] for i in range(3)))
    return out


HALIDE = {
    f.__name__: f
    for f in (blur, harris, unsharp, histogram, jacobi, matmul, conv, int8_matmul, rms_rope, kmeans, nbody)
}


@functools.cache
def load_autoscheduler(name):
    hl.load_plugin(str(next(Path(hl.__file__).parent.rglob(f"libautoschedule_{name.lower()}.*"))))


def parameter(name, array):
    """An ImageParam that knows the array's shape and strides, as our compiler does."""
    kind = {"f": hl.Float, "i": hl.Int, "u": hl.UInt}[array.dtype.kind]
    image = hl.ImageParam(kind(8 * array.itemsize), array.ndim, name)
    for axis, (extent, stride) in enumerate(zip(array.shape[::-1], array.strides[::-1], strict=True)):
        image.dim(axis).set_bounds(0, extent).set_stride(stride // array.itemsize)
    image.set_estimates([(0, extent) for extent in array.shape[::-1]])
    return image


def build(define, arrays, results, autoscheduler):
    """A function from such arrays to such results, scheduled by one of AUTOSCHEDULERS."""
    shapes, inputs = [a.shape for a in arrays], [parameter(f"in{i}", a) for i, a in enumerate(arrays)]
    out = define(shapes, *inputs)
    extents = results[0].shape[::-1]
    out.set_estimates([(0, extent) for extent in extents])
    for axis, extent in enumerate(extents):
        out.output_buffers()[0].dim(axis).set_bounds(0, extent)
    pipeline, target = hl.Pipeline(out), hl.get_host_target()
    name, settings = AUTOSCHEDULERS[autoscheduler]
    load_autoscheduler(name)
    pipeline.apply_autoscheduler(target, hl.AutoschedulerParams(name, {"parallelism": "1", **settings}))
    call = pipeline.compile_to_callable(inputs, target)

    def run(*arrays):
        outputs = [np.empty(result.shape, result.dtype) for result in results]
        call(*arrays, *outputs)
        return outputs

    return run

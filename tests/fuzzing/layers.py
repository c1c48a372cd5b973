"""The motifs that networks are made of: products, attention, convolutions and pools."""

import math

from cinn_py.ir.dtypes import FLOATS, INTEGERS
from tests.fuzzing.growing import CHANNELS, EXTENTS
from tests.fuzzing.motifs import EPSILON, Motifs
from tests.fuzzing.reference import require


class Layers(Motifs):
    def product(self, x):
        shape, dtype = self.about(x, FLOATS + INTEGERS, range(1, 6))
        columns, rank = self.pick(EXTENTS), len(shape)
        if rank > 1 and self.chance(0.25):
            other = self.op("transpose", self.pick(self.alike(x, [x, *self.pool])), [*range(rank - 2), -1, -2])
            return self.op("matmul", *self.random.sample([x, other], 2))
        if rank > 1 and self.chance(0.15):
            return self.op("matmul", self.weights([columns, shape[-2]], dtype, 16), x)
        batch = [self.pick([n, 1]) for n in shape[:-2]] if self.chance(0.15) else []
        right = [*batch, shape[-1], columns] if self.chance(0.9) else shape[-1:]
        terms = shape[-1] if isinstance(shape[-1], int) else 16
        return self.op("matmul", x, self.weights(right, dtype, terms))

    def attention(self, x):
        (batch, rows, width), dtype = self.about(x, FLOATS, [3])
        require(isinstance(width, int) and width > 0)
        heads = self.pick([n for n in (1, 2, 3, 4) if width % n == 0])
        memory = self.pick([x, x, None]) or self.input([batch, self.pick(EXTENTS), width], dtype)

        def by_head(y, order):
            y = self.op("matmul", y, self.weights([width, width], dtype, width)) if self.chance(0.3) else y
            return self.op("transpose", self.op("reshape", y, f"[*shape({y})[:2], {heads}, {width // heads}]"), order)

        scores = self.op("matmul", by_head(x, [0, 2, 1, 3]), by_head(memory, [0, 2, 3, 1]))
        scores = self.op("multiply", scores, round((width // heads) ** -0.5, 3))
        mask_shape = [self.pick([n, 1]) for n in (batch, heads, rows)] + self.about(scores)[0][-1:]
        match self.pick(["none", "add", "where", "bias"]):
            case "add":
                scores = self.op("add", scores, self.input(mask_shape, dtype, "mask"))
            case "where":
                scores = self.op("where", self.input(mask_shape, "bool"), scores, self.pick([-math.inf, -1e4]))
            case "bias":
                scores = self.binary(scores)
        weights = self.op("softmax", scores, (-1,))
        weights = self.pick([self.binary, self.select, self.unary])(weights) if self.chance(0.3) else weights
        y = self.op("transpose", self.op("matmul", weights, by_head(memory, [0, 2, 1, 3])), [0, 2, 1, 3])
        return self.op("reshape", y, f"[*shape({y})[:2], {width}]")

    def geometry(self, rank, sizes, strides):
        window = [self.pick(sizes) for _ in range(rank)] if self.chance(0.3) else [self.pick(sizes)] * rank
        steps = [self.pick(strides) for _ in range(rank)] if self.chance(0.3) else [self.pick(strides)] * rank
        is_same = self.chance(0.7)
        return window, steps, [(n // 2,) * 2 if is_same else (self.between(0, n - 1), n // 3) for n in window]

    def filters(self, x, window, outputs=None, groups=None):
        shape, dtype = self.about(x, FLOATS, range(3, 6))
        require(isinstance(channels := shape[-1], int) and channels > 0)
        groups = groups or self.pick([1, 1, 1, 1, channels, self.pick([n for n in (1, 2, 3, 4) if channels % n == 0])])
        per_group = self.pick([1, 1, 2, 3]) if groups == channels > 1 else max(self.pick(CHANNELS) // groups, 1)
        inputs = channels // groups
        return self.weights([*window, inputs, outputs or groups * per_group], dtype, inputs * math.prod(window)), groups

    def conv(self, x):
        rank = len(self.about(x, FLOATS, range(3, 6))[0]) - 2
        window, strides, paddings = self.geometry(rank, [1, 1, 2, 3, 3, 3, 3, 4, 5, 7], [1, 1, 1, 2, 2, 3])
        dilations, (w, groups) = [self.pick([1, 1, 1, 1, 1, 1, 2, 3]) for _ in window], self.filters(x, window)
        y = self.op("conv", x, w, strides, paddings, dilations, groups)
        if self.chance(0.3):  # As a channels-first model has it.
            motif = self.pick(
                [self.affine, self.batch_norm, self.binary, self.concat, self.normalise, self.reshape, self.split]
            )
            return self.op("channels_last", motif(self.op("channels_first", y)))
        return y

    def batch_norm(self, x):
        shape, dtype = self.about(x, ("float32", "float64"), range(2, 6))
        axis = self.pick([1, len(shape) - 1])
        statistics = [self.constant([shape[axis]], dtype, 0.1, centre) for centre in (0.0, 1.0, 1.0, 0.0)]
        return self.op("batch_norm", x, *statistics, EPSILON, axis)

    def residual(self, x):
        shape = self.about(x, FLOATS, [4])[0]
        w, groups = self.filters(x, [3, 3], shape[-1])
        return self.op("add", x, self.unary(self.op("conv", x, w, [1, 1], [(1, 1)] * 2, [1, 1], groups)))

    def dense_conv(self, x):
        """One that Winograd's method may take."""
        self.about(x, FLOATS, [4])
        window, strides, paddings = self.geometry(2, [1, 2, 3, 3, 3, 3, 4, 5, 7], [1, 1, 1, 2])
        w, _ = self.filters(x, window, self.pick(CHANNELS[-8:]), 1)
        return self.op("conv", x, w, strides, paddings, [1, 1], 1)

    def deconv(self, x):
        rank = len(self.about(x, FLOATS, range(3, 6))[0]) - 2
        window, strides, paddings = self.geometry(rank, [1, 2, 2, 3, 4], [1, 2, 2, 3])
        dilations, (w, groups) = [self.pick([1, 1, 1, 1, 2]) for _ in window], self.filters(x, window)
        extras = [self.random.randrange(stride) for stride in strides]
        return self.op("conv_transpose", x, w, strides, paddings, dilations, groups, extras)

    def pooling(self, x):
        shape, dtype = self.about(x, FLOATS + INTEGERS, range(3, 6))
        if dtype in FLOATS and self.chance(0.15):
            return self.op("adaptive_avg_pool", x, [self.between(1, 5) for _ in shape[2:]])
        window, strides, paddings = self.geometry(len(shape) - 2, [2, 3, 3, 5], [1, 2, 2])
        if dtype in FLOATS and self.chance():
            return self.op("avg_pool", x, window, strides, paddings, self.chance(0.3), self.chance(0.3))
        return self.op("max_pool", x, window, strides, paddings, self.chance(0.3), [1] * len(window))

    def bottleneck(self, x):
        """A cheap product that makes a large tensor for a depthwise convolution or a pool."""
        self.about(x, FLOATS, [4])
        pixels = max(math.prod(self.scopes[0][x].shape[:-1]), 1)
        channels = 2**17 // pixels + self.between(1, 20)
        require(channels <= 1000)
        window, _, paddings = self.geometry(2, [1, 1, 1, 2, 3], [1])
        y = self.op("conv", x, self.filters(x, window, channels, 1)[0], [1, 1], paddings, [1, 1], 1)
        y = self.pick([self.unary, self.binary, self.affine])(y)
        if self.chance(0.4):
            return self.pooling(y)
        window, strides, paddings = self.geometry(2, [3, 3, 5], [1, 2])
        w, _ = self.filters(y, window, channels, channels)
        return self.op("conv", y, w, strides, paddings, [self.pick([1, 1, 2])] * 2, channels)

    def excite(self, x):
        rank = len(self.about(x, FLOATS, range(3, 6))[0])
        gate = self.op("sigmoid", self.op("reduce_mean", x, tuple(range(1, rank - 1)), True))
        return self.product(self.op("multiply", x, gate))

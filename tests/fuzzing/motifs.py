"""Small patterns of element-wise ops, movements, reductions and control flow. Each takes a value and gives one."""

import math

from cinn_py.ir.dtypes import FLOATS, INTEGERS
from tests.fuzzing.growing import EXTENTS, Grower
from tests.fuzzing.reference import require

EPSILON = 2.0**-17
"""Paddle's files keep it as a float32."""


class Motifs(Grower):
    def unary(self, x):
        if (dtype := self.about(x)[1]) == "bool":
            return self.op("logical_not", x)
        if dtype in FLOATS and self.chance(0.6):
            if self.chance(0.15):
                gate = self.op("clip", self.op("add", x, 3), 0, 6)
                return self.op("divide", self.op("multiply", x, gate), 6, rounds=True)
            name = self.pick(["sigmoid", "tanh", "silu", "gelu", "hard_swish", "exp"])
            return self.op(name, x, *{"gelu": [self.chance()], "hard_swish": [1 / 6, 0.5]}.get(name, []))
        name = self.pick(["relu", "relu", "negative", "abs", "square", "clip"])
        return self.op(name, x, *[0, 6] * (name == "clip"))

    def binary(self, x):
        dtype = self.about(x)[1]
        names = ["logical_and", "logical_xor"] if dtype == "bool" else ["add", "add", "subtract", "multiply"]
        names += ["floor_divide", "remainder", "bitwise_xor"] * (dtype in INTEGERS)
        return self.op(self.pick([*names, "maximum", "minimum"]), *self.random.sample([x, self.partner(x)], 2))

    def affine(self, x):
        shape, dtype = self.about(x, FLOATS, range(1, 7))
        extents = self.pick([[], [1], shape[-1:], shape[-1:], [*shape[1:2], *[1] * (len(shape) - 2)]])
        for name in self.pick([["multiply", "add"], ["add", "multiply", "add"], ["multiply"], ["subtract", "divide"]]):
            x = self.op(name, x, self.constant(extents, dtype, 0.2, 1.0))
        return x

    def select(self, x):
        if self.is_exact(x) and self.chance() and self.is_exact(y := self.partner(x)):
            condition = self.op(self.pick(["less", "greater", "equal"]), x, y)
        else:
            condition = self.partner(x, "bool")
        return self.op("where", condition, x, self.pick([self.partner(x), self.about(x)[1] != "bool" and 1]))

    def convert(self, x):
        may_be_whole = self.is_exact(x) and self.chance(0.4)
        dtype = self.pick([dtype for dtype in self.front_end.dtypes if may_be_whole or dtype in FLOATS] + ["float32"])
        return self.op("cast", x, repr(dtype), rounds=dtype == "bfloat16")

    def transpose(self, x):
        rank = len(self.about(x, ranks=range(2, 7))[0])
        order = self.random.sample(range(rank), rank)
        y = self.op("transpose", x, order)
        if self.chance():
            return y
        y = self.pick([self.unary, self.binary, self.concat, self.pad, self.slice, self.normalise, self.scan])(y)
        return self.op("transpose", y, [order.index(axis) for axis in range(rank)])

    def reshape(self, x):
        shape, axis = self.about(x, ranks=range(1, 6))[0], self.axis(x)
        extents = [str(n) if isinstance(n, int) else f"shape({x})[{i}]" for i, n in enumerate(shape)]
        factors = [f for f in (2, 3, 4, 8) if isinstance(shape[axis], int) and shape[axis] % f == 0]
        if factors and self.chance():
            new = self.random.sample([str(f := self.pick(factors)), str(shape[axis] // f)], 2)
            y = self.op("reshape", x, f"[{', '.join(extents[:axis] + new + extents[axis + 1 :])}]")
            if self.chance():
                return y
            order = [*range(axis), axis + 1, axis, *range(axis + 2, len(shape) + 1)]
            return self.op("reshape", self.op("transpose", y, order), f"[{', '.join(extents)}]")
        if self.chance(0.2):
            return self.op("expand_dims", x, self.between(0, len(shape)))
        pair = extents[axis : axis + 2]
        new = pair[::-1] if self.chance(0.3) else [" * ".join(pair)]
        return self.op("reshape", x, f"[{', '.join(extents[:axis] + new + extents[axis + 2 :])}]")

    def slice(self, x):
        axes, runs = list(self.axes(x)), []
        for _ in axes:
            start, stop = self.pick([None, None, 1, 2, -7]), self.pick([None, None, -1, -2, 9])
            step = self.pick([1, 1, 1, 2, 3, -1, -2])
            runs.append((start, stop, step) if step > 0 else (stop, start, step))
        return self.op("slice", x, axes, *map(list, zip(*runs, strict=True)))

    def concat(self, x):
        axis = self.axis(x)
        choices = self.alike(x, [x, *self.pool], axis)
        parts = [x, *(self.pick(choices) for _ in range(self.pick([1, 1, 2, 3])))]
        parts = [self.unary(part) if self.chance(0.3) else part for part in parts]
        return self.op("concat", f"[{', '.join(self.random.sample(parts, len(parts)))}]", axis)

    def split(self, x):
        extent = self.about(x)[0][axis := self.axis(x)]
        require(isinstance(extent, int) and extent > 1)
        first = self.pick([extent // 2, self.between(0, extent)])
        a, b = (self.emit(f"b.split({x}, {[first, extent - first]}, {axis})[{i}]") for i in (0, 1))
        if 2 * first == extent and self.chance():
            return self.op("maximum", a, self.unary(b))
        return self.op("concat", f"[{self.unary(b)}, {a}]", axis)

    def pad(self, x):
        axes, dtype = list(self.axes(x)), self.about(x)[1]
        mode = self.pick(["constant", "constant", "reflect", "edge", "wrap"])
        value = self.pick([0, 0, 1, -math.inf if dtype in FLOATS and self.chance(0.3) else 0])
        return self.op("pad", x, axes, [(self.between(0, 3), self.between(0, 3)) for _ in axes], repr(mode), value)

    def move(self, x):
        shape, axis = self.about(x, ranks=range(1, 6))[0], self.axis(x)
        match self.pick(["flip", "roll", "repeat", "tile", "tril", "broadcast", "stack"]):
            case "flip":
                return self.op("flip", x, self.axes(x))
            case "roll":
                return self.op("roll", x, [self.between(-9, 9)], [axis])
            case "repeat":
                return self.op("repeat", x, self.pick([2, 2, 3, 5]), axis)
            case "tile":
                return self.op("tile", x, [1 + (i == axis) for i in range(len(shape))])
            case "tril" if len(shape) > 1:
                return self.op("tril", x, self.between(-2, 2))
            case "stack":
                return self.op("stack", f"[{x}, {self.pick(self.alike(x, [x, *self.pool]))}]", self.pick([axis, -1]))
        return self.op("broadcast_to", x, f"[{self.pick([2, 3])}, *shape({x})]")

    def gather(self, x):
        extent = self.about(x)[0][axis := self.axis(x)]
        require(isinstance(extent, int) and extent > 0)
        count = self.pick([extent, self.pick(EXTENTS[:12])])
        index = self.emit(f"b.constant(positions({self.between(0, 999)}, {count}, {extent}))")
        taken = self.op("take", x, index, axis)
        return taken if self.chance(0.7) else self.op("scatter_slices", x, index, self.unary(taken), axis, None)

    def reduce(self, x):
        dtype = self.about(x)[1]
        names = ["reduce_max", "reduce_min", *["reduce_sum"] * (dtype != "bool"), *["reduce_mean"] * (dtype in FLOATS)]
        name, keepdims = self.pick(names + ["argmax", "reduce_any"] * self.is_exact(x)), self.chance(0.7)
        if name == "argmax":
            return self.op(name, x, self.axis(x), keepdims, "'int64'")
        y = self.op(name, x, self.axes(x), keepdims)
        return self.op("maximum", x, y) if keepdims and name in names and self.chance(0.7) else y

    def normalise(self, x):
        self.about(x, FLOATS)
        name = self.pick(["softmax", "log_softmax", "standardize", "standardize"])
        return self.op(name, x, self.pick([(-1,), self.axes(x)]), *[EPSILON] * (name == "standardize"))

    def scan(self, x):
        self.about(x, FLOATS + INTEGERS)
        name = self.pick(["cumsum", "cumsum", "sort", *["argsort"] * self.is_exact(x)])
        return self.op(name, x, self.axis(x), self.chance(0.3), *[self.chance(0.3)] * (name == "cumsum"))

    def branch(self, x):
        self.about(x, FLOATS + INTEGERS)
        require(self.chance(0.4))
        if self.chance(0.3) and self.is_exact(x):
            return self.op("masked_select", x, self.op("greater", x, 0))
        if self.chance():
            other = f"b.concat([{x}, {x}], {self.axis(x)})" if self.chance() else f"b.relu({x})"
            return self.emit(f"b.cond({self.input([], 'bool')}, lambda: [{other}], lambda: [{x}])[0]")
        count = self.op("remainder", self.input([], "int32"), self.emit("b.constant(data(0, [], 'int32') * 0 + 3)"))
        body = f"lambda i, y: (b.greater(i, 1), [b.subtract(i, 1), b.add(b.flip(y, {self.axes(x)}), {x})])"
        return self.emit(f"b.while_loop(b.greater({count}, 0), [{count}, {x}], {body})[1]")

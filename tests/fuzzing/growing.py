"""Adds lines to a graph. A line is kept if the reference can afford it, and it is defined in the first trial."""

import random
import re

import numpy as np

from cinn_py import ir
from cinn_py.frontend.builder import Builder
from cinn_py.ir.dtypes import FLOATS
from tests.fuzzing.graphs import Line, scope_of
from tests.fuzzing.reference import UndefinedError, require
from tests.ops.rows import ROWS
from tests.ops.table import is_float, widened

EXTENTS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 16, 17, 24, 31, 32, 33, 48, 64, 65, 100, 128, 257, 512)
CHANNELS = (1, 2, 3, 4, 5, 8, 12, 16, 17, 24, 32, 33, 48, 64)


def builder_scope(graph):
    return scope_of(Builder(), {name: ir.Dim(name, hint) for name, hint in graph.hints.items()})


class Chooser:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick, self.between = self.random.choice, self.random.randint

    def chance(self, p=0.5):
        return self.random.random() < p


class Grower(Chooser):
    """Values go by the names of their lines. `pool` holds those that later lines may read."""

    def __init__(self, graph, front_end):
        super().__init__(f"lines {graph.seed}")
        self.graph, self.front_end, self.pool = graph, front_end, []
        self.values, self.scopes = builder_scope(graph), list(map(graph.reference_scope, graph.trials))

    def emit(self, call, rounds=False, prefix="v"):
        require(self.front_end.lacks.isdisjoint(re.findall(r"\bb\.(\w+)", call)))
        name = f"{prefix}{len(self.graph.lines)}"
        call, results = call.replace("NAME", repr(name)), []
        for scope in self.scopes:
            try:
                results.append(eval(call, scope))
            except (UndefinedError, NameError):  # The second means that an operand was undefined.
                require(results)
                results.append(None)
        require((first := results[0]).size or self.front_end.takes_any_size)
        if is_float(first) and prefix != "mask":
            require(first.size == 0 or np.mean(np.abs(widened(first)) < 1e4) > 0.5)
        self.graph.lines.append(Line(name, call, rounds and is_float(first)))
        self.values[name] = eval(call, self.values)
        for scope, result in zip(self.scopes, results, strict=True):
            scope |= {} if result is None else {name: result}
        return name

    def op(self, name, *args, rounds=False):
        require(self.front_end.spells(name, *(self.values.get(str(arg), arg) for arg in args)))
        return self.emit(f"b.{name}({', '.join(map(str, args))})", rounds or (name in ROWS and ROWS[name].ulps > 0))

    def input(self, shape, dtype, prefix="x"):
        require(all(isinstance(n, int) or str(n) in self.graph.hints for n in shape))
        return self.emit(f"b.input(NAME, [{', '.join(map(str, shape))}], {dtype!r})", prefix=prefix)

    def constant(self, shape, dtype, spread=1.0, centre=0.0):
        require(all(isinstance(n, int) for n in shape))
        return self.emit(f"b.constant(data({self.between(0, 999)}, {list(shape)}, {dtype!r}, {spread:.3}, {centre}))")

    def weights(self, shape, dtype, terms):
        if self.chance(0.85):
            return self.constant(shape, dtype, max(terms, 1) ** -0.5)
        w = self.input(shape, dtype, "w")
        return self.op("multiply", w, round(max(terms, 1) ** -0.5, 3)) if dtype in FLOATS else w

    def partner(self, x, dtype=None):
        """Something that broadcasts to `x`."""
        shape, own = self.about(x)
        if dtype is None and self.chance(0.6) and (others := self.alike(x, [y for y in self.pool if y != x])):
            return self.pick(others)
        shape = [n if self.chance(0.7) else 1 for n in shape][self.pick([0, 0, self.between(0, len(shape))]) :]
        if self.chance():
            return self.constant([n if isinstance(n, int) else 1 for n in shape], dtype or own)
        y = self.input([n if isinstance(n, int) or str(n) in self.graph.hints else 1 for n in shape], dtype or own)
        return self.op("flip", y, self.axes(y)) if shape and self.chance(0.2) else y

    def about(self, x, dtypes=None, ranks=range(7)):
        """The shape and dtype of `x`. The motif is given up unless they are among these."""
        value = self.values[x]
        require((dtypes is None or value.dtype in dtypes) and len(value.shape) in ranks)
        return list(value.shape), value.dtype

    def axis(self, x):
        return self.random.randrange(len(self.about(x, ranks=range(1, 7))[0]))

    def axes(self, x):
        return tuple({self.axis(x) for _ in range(self.pick([1, 1, 2, 3]))})

    def is_exact(self, x):
        return x not in self.graph.inexact()

    def alike(self, x, names, but=None):
        """Those of `names` with the dtype and the shape of `x`, `but` for one axis."""

        def kind(name):
            shape, dtype = self.about(name)
            return [str(n) for axis, n in enumerate(shape) if axis != but], len(shape), dtype

        return [name for name in names if kind(name) == kind(x)]

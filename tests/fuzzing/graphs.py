"""A graph is a few lines of Python that call methods of `b`, so the text printed for a failure reproduces it.

The lines run with a Builder or a framework to make the program, and with a `Reference` to give its results.
"""

import math
import re
from dataclasses import dataclass, field

import numpy as np

from tests.fuzzing.reference import Reference, UndefinedError, data, positions
from tests.ops.table import widened


@dataclass
class Line:
    name: str
    call: str
    rounds: bool = False
    """The bits of its result do not follow from those of its operands."""

    @property
    def reads(self):
        return re.findall(r"(?<!')\b(?:v|x|w|mask)\d+\b", self.call)

    @property
    def is_input(self):
        return self.call.startswith("b.input(")


@dataclass
class Trial:
    """One call: the sizes of the free dimensions, and whether the data is plain, special or offset."""

    sizes: dict
    flavour: str


@dataclass
class Outcome:
    """What the reference makes of a trial."""

    inputs: dict
    results: list | None
    """The outputs and then the updates, or None if the sizes do not fit the graph."""
    has_empty_values: bool = False
    after_non_finite_conv: set = field(default_factory=set)
    """The lines that depend on a convolution which met an infinity or a NaN, and may have spread it."""


@dataclass
class Graph:
    seed: int
    hints: dict
    trials: list
    options: dict
    lines: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    updates: dict = field(default_factory=dict)

    def __str__(self):
        dims = [f"{name} = ir.Dim({name!r}, {hint})" for name, hint in self.hints.items()]
        lines = [f"{line.name} = {line.call}" for line in self.lines]
        return "\n    ".join(["", *dims, *lines, f"outputs {self.outputs}, updates {self.updates}, {self.options}"])

    @property
    def results(self):
        return [*self.outputs, *self.updates.values()]

    def prune(self):
        """Keep the inputs, which give the dimensions their sizes, and what the results need."""
        needed = set(self.results)
        for line in reversed(self.lines):
            if line.name in needed or line.is_input:
                needed |= {line.name, *line.reads}
        self.lines = [line for line in self.lines if line.name in needed]

    def inexact(self):
        return self._downstream_of(lambda line: line.rounds)

    def _downstream_of(self, is_source):
        names = set()
        for line in self.lines:
            if is_source(line) or names.intersection(line.reads):
                names.add(line.name)
        return names

    def evaluate(self, scope):
        for line in self.lines:
            scope[line.name] = eval(line.call, scope)
        return scope

    def reference_scope(self, trial, noise_seed=None):
        return scope_of(Reference(self.seed, trial.flavour, noise_seed), trial.sizes)

    def reference(self, trial, noise_seed=None):
        scope, inexact = self.reference_scope(trial, noise_seed), self.inexact()
        try:
            for line in sorted(self.lines, key=lambda line: not line.is_input):
                scope["b"].is_noisy = noise_seed is not None and line.name in inexact
                scope[line.name] = eval(line.call, scope)
        except UndefinedError:
            return Outcome(scope["b"].arrays, None)
        has_empty_values = any(scope[line.name].size == 0 for line in self.lines)
        spread = self._downstream_of(lambda line: _is_non_finite_conv(line, scope))
        return Outcome(scope["b"].arrays, [scope[name] for name in self.results], has_empty_values, spread)


def _is_non_finite_conv(line, scope):
    """Winograd's transforms can also overflow on values within a factor of 100 of the largest."""
    values = [scope[name] for name in (line.name, *line.reads)] if "b.conv" in line.call else []
    limits = [np.finfo("float64" if x.dtype == "float64" else "float32").max / 100 for x in values]
    return not all(np.all(np.abs(widened(x)) < limit) for x, limit in zip(values, limits, strict=True))


def scope_of(b, sizes, shape=lambda x: x.shape):
    """The names that a line may use."""
    return {"b": b, "data": data, "positions": positions, "shape": shape, "inf": math.inf, **sizes}

"""Builds data-dependent sizes, branches and loops."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from cinn_py import ir, ops
from cinn_py.errors import ShapeError, UnsupportedError
from cinn_py.graph.nodes import Constant, Result, Value, apply, depends_on_data, dims_in, make_node, next_serial
from cinn_py.ops import control

Held: TypeAlias = Value | None
"""A variable's value. None means unset, and becomes zeros of the type that the other branch or the loop gives."""

NO_ITEMS = Constant(np.empty(0, "float32"))
"""An empty stack of tensors. It takes its type from the other branch or the loop, and stays empty."""

_USUAL_SIZE = 64
_MOST_TRACES = 4096
"""The limit on how often loop bodies are traced. Each level of nesting can double the count."""
_FARTHEST = 2**60
"""Offsets are clamped to this, so that adding a size cannot overflow."""


class Flow:
    """Builds control flow, and records the node that defines each data-dependent dimension (`?1`, `?2`, ...)."""

    def __init__(self) -> None:
        self._definitions: dict[ir.Dim, Value] = {}
        self._numbers, self._traces = itertools.count(1), itertools.count(1)

    def size_from(self, count: Value, typical: ir.Extent = _USUAL_SIZE) -> ir.Dim:
        """Makes a dimension of the one element of `count`. If that is negative, the call raises a ShapeError."""
        dim = self._new_dim(typical)
        self._definitions[dim] = apply(control.define_size, _single(count, "int64"), [dim])
        return dim

    def offset_from(self, number: Value) -> ir.Expr:
        """Makes a symbolic offset, which may be negative, of the one element of `number`."""
        number = apply(ops.clip, _single(number, "int64"), -_FARTHEST, _FARTHEST)
        is_positive = self.size_from(apply(ops.greater_equal, number, 0), 1)
        distance = self.size_from(apply(ops.abs, number))
        return ir.select(is_positive > 0, distance, -distance)

    def cond(
        self, condition: Value, then: Callable[[], Sequence[Held]], otherwise: Callable[[], Sequence[Held]]
    ) -> list[Held]:
        """Builds a branch. The results of its two sides must agree in rank and dtype; only one side runs."""
        condition, since = _single(condition, "bool"), next_serial()
        pairs = [(self._with_type_of(x, y), self._with_type_of(y, x)) for x, y in zip(then(), otherwise(), strict=True)]
        chosen = dict.fromkeys((x, y) for x, y in pairs if x is not None and y is not None and x is not y)
        if not chosen:
            return [x for x, _ in pairs]
        defines: list[ir.Dim] = []
        variables = [apply(control.variable, self._merge_shapes(x, y, defines), x.dtype) for x, y in chosen]
        xs, ys = zip(*chosen, strict=True)
        captured = self._captured_values([*xs, *ys], since)
        node = make_node(control.branch, condition, variables, xs, ys, captured, defines)
        self._definitions |= dict.fromkeys(defines, node.results[0])
        results: dict[tuple[Held, Held], Value] = dict(zip(chosen, node.results, strict=True))
        return [results.get(pair, pair[0]) for pair in pairs]

    def while_loop(
        self, condition: Value, initial: Sequence[Held], body: Callable[..., tuple[Value, Sequence[Held]]]
    ) -> list[Held]:
        """Builds a loop and returns its final values. `body` maps the values to the next condition and values.

        `body` is traced again whenever an extent turns out to vary between iterations, with a dimension in its place.
        """
        first, since = [_single(condition, "bool"), *initial], next_serial()
        shapes, defines = [() if x is None else x.shape for x in first], list[ir.Dim]()
        while True:
            if next(self._traces) > _MOST_TRACES:
                raise UnsupportedError(f"settling the shapes in its loops takes more than {_MOST_TRACES} passes")
            variables = [x if _is_untyped(x) else _variable(shape, x) for x, shape in zip(first, shapes, strict=True)]
            goes_on, values = body(*variables[1:])
            following = [_single(goes_on, "bool"), *map(self._with_type_of, values, variables[1:])]
            is_settled = True
            for i, (x, y) in enumerate(zip(variables, following, strict=True)):
                if _is_untyped(x) and y is not None and y is not NO_ITEMS:
                    first[i] = blank = self._blank(y, is_empty=x is NO_ITEMS)
                    shapes[i], is_settled = blank.shape, False
                elif x is not None and y is not None and (x.shape, y.shape) == ((), (1,)):
                    first[i], shapes[i], is_settled = self._with_type_of(first[i], y), y.shape, False
                elif x is not None and y is not None and (shape := self._merge_shapes(x, y, defines)) != x.shape:
                    shapes[i], is_settled = shape, False
            if is_settled:
                break
        # A value that the body hands on unchanged is still carried, since the body has been built to read it.
        rows = [row for row in zip(variables, first, following, strict=True) if not _is_untyped(row[0])]
        carried, starts, ends = zip(*rows, strict=True)
        node = make_node(control.loop, carried, starts, ends, self._captured_values([*starts, *ends], since), defines)
        self._definitions |= dict.fromkeys(defines, node.results[0])
        results = iter(node.results[1:])
        return [x if _is_untyped(x) else next(results) for x in variables[1:]]

    def as_output(self, value: Value) -> Value:
        """Ties `value` to the nodes that define data-dependent dimensions, so that they stay in the graph."""
        definitions = list(dict.fromkeys(self._definitions.values()))
        return apply(control.with_sizes, value, definitions) if definitions and not value.is_constant else value

    def _new_dim(self, typical: ir.Extent) -> ir.Dim:
        return ir.Dim(f"?{next(self._numbers)}", max(ir.estimate(typical), 1))

    def _merge_shapes(self, x: Value, y: Value, defines: list[ir.Dim]) -> ir.Shape:
        """A shape that fits both values. Where they differ it has a new dimension, which joins `defines`."""
        if (x.rank, x.dtype) != (y.rank, y.dtype):
            raise UnsupportedError(f"a value is {x} on one path and {y} on another, and must keep its rank and dtype")
        shape = list(x.shape)
        for axis, (a, b) in enumerate(zip(x.shape, y.shape, strict=True)):
            if a != b and not any(a is dim for dim in defines):
                defines.append(self._new_dim(max(ir.estimate(a), ir.estimate(b))))
                shape[axis] = defines[-1]
        return tuple(shape)

    def _with_type_of(self, x: Held, like: Held) -> Held:
        """Gives an unset `x` the type of `like`. Older Paddle models also mix scalars and one-element vectors."""
        if x is not None and like is not None and (x.shape, like.shape) == ((), (1,)):
            return apply(ops.reshape, x, like.shape)
        if not _is_untyped(x) or like is None or like is NO_ITEMS:
            return like if x is None else x
        return self._blank(like, is_empty=x is NO_ITEMS)

    def _blank(self, like: Value, *, is_empty: bool) -> Value:
        """Zeros of the type of `like`, with 0 for each data-dependent size, which may not be defined yet."""
        shape = [0 if depends_on_data([n]) else n for n in like.shape]
        return apply(ops.full, [0, *shape[1:]] if is_empty else shape, 0, like.dtype)

    def _captured_values(self, results: Iterable[Value], since: int) -> list[Value] | None:
        """The values made before `since` that `results` need, if only for the dimensions that they define."""
        captured: list[Value] = []
        seen: set[Value] = set()
        pending = list(results)
        while pending:
            value = pending.pop()
            if isinstance(value, Result) and not value.is_constant and value not in seen:
                seen.add(value)
                if value.node.serial < since:
                    captured.append(value)
                else:
                    definitions = (self._definitions.get(dim) for dim in dims_in(value.args))
                    pending += [*value.node.operands, *filter(None, definitions)]
        return captured or None


def _is_untyped(x: Held) -> bool:
    return x is None or x is NO_ITEMS


def _variable(shape: ir.Shape, like: Held) -> Value:
    assert like is not None
    return apply(control.variable, shape, like.dtype)


def _single(x: Value, dtype: str) -> Value:
    if isinstance(x.size, int) and x.size != 1:
        raise ShapeError(f"a condition or a size must have one element, and is {x}")
    return x.astype(dtype).reshape(())

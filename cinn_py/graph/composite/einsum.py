"""Einstein summation as transposes, reshapes and matmuls."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

from cinn_py import ops
from cinn_py.errors import ArgumentError, ShapeError
from cinn_py.graph.composite.broadcasts import expand, joint_shape
from cinn_py.graph.nodes import Value, apply
from cinn_py.ir import Extent, Shape
from cinn_py.ir.shapes import size_of, without
from cinn_py.ops.broadcasting import is_one
from cinn_py.support.immutable import immutable

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@immutable
class _Term:
    """A value with a label on each axis. The axes of an ellipsis are labelled "-1", "-2", ... from its end."""

    value: Value
    labels: tuple[str, ...]

    def shape_of(self, labels: Sequence[str]) -> Shape:
        return tuple([self.value.shape[self.labels.index(label)] if label in self.labels else 1 for label in labels])

    def expanded(self, extents: Mapping[str, Extent]) -> _Term:
        shape = [extents.get(label, extent) for label, extent in zip(self.labels, self.value.shape, strict=True)]
        return _Term(expand(self.value, shape), self.labels)

    def arranged(self, labels: Sequence[str], shape: Shape) -> Value:
        order = [self.labels.index(label) for label in labels if label in self.labels]
        return apply(ops.reshape, apply(ops.transpose, self.value, order), shape)


def einsum(equation: str, *xs: Value) -> Value:
    """Sums of products, as `np.einsum` writes them. Operands are multiplied from left to right."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if len(subscripts := inputs.split(",")) != len(xs):
        raise ArgumentError(f"{equation!r} names {len(subscripts)} operands, not {len(xs)}")
    terms = [_Term(x, _labels(text, x.rank)) for text, x in zip(subscripts, xs, strict=True)]
    wanted = _output_labels(output if arrow else None, [label for term in terms for label in term.labels])
    result, *pending = [_without_ones(_on_diagonals(term)) for term in terms]
    while pending:
        other = pending.pop(0)
        result = _product(result, other, {*wanted, *(label for term in pending for label in term.labels)})
    result = _summed(result, wanted)
    return result.arranged(wanted, result.shape_of(wanted))


def _labels(text: str, rank: int) -> tuple[str, ...]:
    if not (match := _SUBSCRIPTS.fullmatch(text)):
        raise ArgumentError(f"{text!r} must be letters, with at most one ...")
    before, ellipsis, after = match.groups()
    unnamed = rank - len(before) - len(after)
    if unnamed < 0 or (unnamed and not ellipsis):
        raise ShapeError(f"{text!r} does not label {rank} axes")
    return (*before, *map(str, range(-unnamed, 0)), *after)


def _output_labels(text: str | None, used: Sequence[str]) -> tuple[str, ...]:
    unnamed = len({label for label in used if not label.isalpha()})
    if text is None:
        text = "..." + "".join(sorted(label for label in used if label.isalpha() and used.count(label) == 1))
    labels = _labels(text, len(text.replace("...", "")) + (unnamed if "..." in text else 0))
    if len(set(labels)) < len(labels) or not set(labels) <= set(used):
        raise ArgumentError(f"each letter of the output {text!r} must appear once there, and in some operand")
    return labels


def _on_diagonals(term: _Term) -> _Term:
    for second, label in enumerate(term.labels):
        if (first := term.labels.index(label)) < second:
            a, b = term.value.shape[first], term.value.shape[second]
            if isinstance(a, int) and isinstance(b, int) and a != b:
                raise ShapeError(f"the axes labelled {label} have extents {a} and {b}")
            value = apply(ops.diagonal, term.value, 0, first, second)
            return _on_diagonals(_Term(value, (*without(term.labels, first, second), label)))
    return term


def _without_ones(term: _Term) -> _Term:
    """Drops the axes of extent 1. They broadcast, which is the same as not having their labels."""
    ones = [axis for axis, extent in enumerate(term.value.shape) if is_one(extent)]
    return _Term(apply(ops.reshape, term.value, without(term.value.shape, *ones)), without(term.labels, *ones))


def _summed(term: _Term, kept: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    return _Term(apply(ops.reduce_sum, term.value, axes), without(term.labels, *axes)) if axes else term


def _product(a: _Term, b: _Term, kept: set[str]) -> _Term:
    a, b = _summed(a, {*kept, *b.labels}), _summed(b, {*kept, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    ours, theirs = a.shape_of(shared), b.shape_of(shared)
    if ours != theirs:
        if all(isinstance(extent, int) for extent in (*ours, *theirs)):
            raise ShapeError(f"the shared axes {list(ours)} and {list(theirs)} do not broadcast")
        joint = dict(zip(shared, joint_shape(ours, theirs), strict=True))
        a, b = a.expanded(joint), b.expanded(joint)
    batch, inner = [label for label in shared if label in kept], [label for label in shared if label not in kept]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))
    labels = (*batch, *rows, *columns)
    if not inner:
        return _Term(a.arranged(labels, a.shape_of(labels)) * b.arranged(labels, b.shape_of(labels)), labels)

    def matrices(term: _Term, down: list[str], across: list[str]) -> Value:
        shape = (*term.shape_of(batch), size_of(term.shape_of(down)), size_of(term.shape_of(across)))
        return term.arranged([*batch, *down, *across], shape)

    product = matrices(a, rows, inner) @ matrices(b, inner, columns)
    return _Term(apply(ops.reshape, product, (*product.shape[:-2], *a.shape_of(rows), *b.shape_of(columns))), labels)

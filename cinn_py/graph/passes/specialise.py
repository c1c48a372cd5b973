"""Shape specialisation: gives symbolic dimensions the sizes that the user has fixed, or other hints."""

from collections.abc import Mapping, Sequence
from typing import Any

from cinn_py.errors import ArgumentError, ShapeError
from cinn_py.graph.nodes import Input, Value, dims_in, in_layer, make_node, nodes_of
from cinn_py.graph.program import ImportedProgram, Port, Program, complex_names_of, input_ports, spec_of, without_state
from cinn_py.ir import Dim, Expr, Extent
from cinn_py.ir.rewriting import rewriter
from cinn_py.ir.shapes import as_extent, as_shape
from cinn_py.ir.values import as_expr
from cinn_py.ops.movement import stretch_axes


def sizes_from(
    inputs: Mapping[str, Port], shapes: Mapping[str, Sequence[int]], option: str = "shapes"
) -> dict[Dim, int]:
    """The size of each symbolic dimension that `shapes` fixes."""
    if not isinstance(shapes, Mapping):
        raise ArgumentError(f"`{option}` maps input names to shapes, as in {{'x': (1, 3, 48, 320)}}, and is {shapes!r}")
    sizes: dict[Dim, int] = {}
    for name, given in shapes.items():
        if name not in inputs:
            raise ArgumentError(f"`{option}` names {name!r}, but the inputs are {', '.join(inputs) or 'none'}")
        feed, shape = inputs[name], as_shape(given)
        fits = len(shape) == len(feed.shape) and all(isinstance(size, int) for size in shape)
        for declared, size in zip(feed.shape, shape, strict=False):
            if isinstance(declared, Dim) and isinstance(size, int):
                declared = sizes.setdefault(declared, size)
            fits &= not isinstance(declared, int) or declared == size
        if not fits:
            raise ShapeError(f"the shape {list(shape)} does not fit the input {spec_of(name, feed)}")
    return sizes


def converted_for(
    program: Program, shapes: Mapping[str, Sequence[int]] | None, hints: Mapping[str, Sequence[int]] | None
) -> Program:
    """Converts an imported program again for these sizes and hints. Returns any other program unchanged."""
    if not isinstance(imported := program._loaded, ImportedProgram):
        return program
    ports = dict(input_ports(without_state(imported.feeds), complex_names_of(imported)))
    sizes = sizes_from(ports, {} if shapes is None else shapes)
    typical = sizes_from(ports, {} if hints is None else hints, "hints")
    return imported.convert(sizes, typical) if sizes or typical else program


def specialise(
    inputs: Sequence[Input], outputs: Sequence[Value], sizes: Mapping[Any, Extent]
) -> tuple[list[Input], list[Value]]:
    """The same graph with `sizes` in place of dimensions, or of expressions. Every op checks its operands again."""
    if not sizes:
        return list(inputs), list(outputs)
    substitute = rewriter(None, set(dims_in(sizes)), {old: as_expr(new) for old, new in sizes.items()})

    def fixed(arg: Any) -> Any:
        if isinstance(arg, Value):
            return new.get(arg, arg)
        if isinstance(arg, tuple):
            return tuple(map(fixed, arg))
        return as_extent(substitute(arg)) if isinstance(arg, Expr) else arg

    feeds = [feed.with_shape(fixed(feed.shape)) for feed in inputs]
    new: dict[Value, Value] = dict(zip(inputs, feeds, strict=True))
    for node in nodes_of(outputs):
        if not node.results[0].is_constant:
            with in_layer(node.layer):
                new.update(zip(node.results, make_node(node.op, *fixed(node.args)).results, strict=True))
            if node.op is stretch_axes and new[node.results[0]].shape == fixed(node.args[0]).shape:
                new[node.results[0]] = fixed(node.args[0])
    return feeds, list(fixed(tuple(outputs)))

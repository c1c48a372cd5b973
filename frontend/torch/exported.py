"""Programs from `torch.export`."""

import copy
import functools
import warnings
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from cinn_py.errors import ArgumentError, UnsupportedError
from cinn_py.frontend.torch.decompositions import decompositions
from cinn_py.frontend.torch.guards import names_of_sizes, require_assumptions
from cinn_py.frontend.torch.importer import Importer
from cinn_py.frontend.torch.registry import CONVERTERS
from cinn_py.frontend.torch.sizes import formula_of
from cinn_py.frontend.torch.tensors import dtype_of, is_complex
from cinn_py.graph.program import Program


def program_of(exported_program: torch.export.ExportedProgram) -> Program:
    if not isinstance(exported_program, torch.export.ExportedProgram):
        raise ArgumentError(f"expected what torch.export.export returns, not a {type(exported_program).__name__}")
    unguarded = copy.copy(exported_program)
    unguarded._guards_code = []  # tracing them would narrow each `or` to the side that the example takes
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # PyTorch warns of its own calls
        exported = unguarded.run_decompositions(dict(_decompositions(frozenset(CONVERTERS))))
    importer = Importer(exported.graph_module, "exported")
    importer.sizes.names = names_of_sizes(exported)
    _add_inputs(importer, exported)
    require_assumptions(importer.sizes, exported_program, exported)
    importer.convert()
    feeds, outputs, updates = {feed.name: feed for feed in importer.builder.feeds}, [], {}
    for result, spec in zip(exported.graph.output_node().args[0], exported.graph_signature.output_specs, strict=True):
        if spec.kind == OutputKind.USER_INPUT_MUTATION:
            updates[feeds[spec.target]] = importer.tensor(result)
        elif spec.kind != OutputKind.USER_OUTPUT:
            raise UnsupportedError(f"the module changes {spec.target} in place; call .eval(), or use torch.compile")
        elif isinstance(result, str):
            raise UnsupportedError(f"the module returns the string {result!r}; return only tensors and numbers")
        elif result is not None:
            outputs.append(result)
    stem = "output"
    while any(f"{stem}{i}" in feeds for i in range(len(outputs))):  # a name must not stand for two tensors
        stem += "_"
    return importer.build([(f"{stem}{i}", x, importer.tensor(x)) for i, x in enumerate(outputs)], updates)


@functools.cache
def _decompositions(converted_ops: frozenset[str]) -> dict[Any, Any]:
    """The argument is the cache's key, so that a converter which is registered later counts too."""
    return decompositions(torch.export.default_decompositions())


def _add_inputs(importer: Importer, exported: torch.export.ExportedProgram) -> None:
    weights, feeds = {**exported.state_dict, **exported.constants}, []
    placeholders = exported.graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, exported.graph_signature.input_specs, strict=True):
        if isinstance(spec.arg, ConstantArgument):
            importer.values[node] = spec.arg.value
        elif spec.kind == InputKind.TOKEN:
            raise UnsupportedError("the module calls an op with side effects, such as a print; remove that call")
        elif not isinstance(node.meta["val"], torch.Tensor):
            raise UnsupportedError(f"the input {node.name} is neither a tensor nor a constant; pass it as a tensor")
        elif spec.kind == InputKind.USER_INPUT:
            feeds.append(node)
        else:
            importer.values[node] = importer.constant(weights[spec.target])
    extents = importer.declare(node.meta["val"] for node in feeds)
    for node in feeds:
        example = node.meta["val"]
        shape = [extents[formula_of(size)] for size in example.shape] + [2] * is_complex(example)
        importer.values[node] = importer.builder.input(node.name, shape, dtype_of(example))

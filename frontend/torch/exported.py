"""Programs from `torch.export`."""

import copy
import functools
import warnings
from collections import Counter
from dataclasses import replace
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, ExportGraphSignature, InputKind, OutputKind

from cinn_py.errors import ArgumentError, UnsupportedError
from cinn_py.frontend.torch.decompositions import decompositions
from cinn_py.frontend.torch.guards import names_of_sizes, require_assumptions
from cinn_py.frontend.torch.importer import Importer
from cinn_py.frontend.torch.registry import CONVERTERS
from cinn_py.frontend.torch.sizes import formula_of
from cinn_py.frontend.torch.tensors import as_array, dtype_of, is_complex
from cinn_py.graph.nodes import Input
from cinn_py.graph.program import Program

_WRITES = (OutputKind.USER_INPUT_MUTATION, OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def program_of(exported_program: torch.export.ExportedProgram) -> Program:
    if not isinstance(exported_program, torch.export.ExportedProgram):
        raise ArgumentError(f"expected what torch.export.export returns, not a {type(exported_program).__name__}")
    unguarded = copy.copy(exported_program)
    unguarded._guards_code = []  # tracing them would narrow each `or` to the side that the example takes
    _make_constants_writable(unguarded)
    exported = _decomposed(unguarded)
    importer = Importer(exported.graph_module, "exported")
    importer.sizes.names = names_of_sizes(exported)
    written = _add_inputs(importer, exported)
    require_assumptions(importer.sizes, exported_program, exported)
    importer.convert()
    outputs, updates = [], {}
    for result, spec in zip(exported.graph.output_node().args[0], exported.graph_signature.output_specs, strict=True):
        if spec.kind in _WRITES:
            updates[written[spec.kind in _WRITES[1:], spec.target]] = importer.tensor(result)
        elif spec.kind != OutputKind.USER_OUTPUT:
            raise UnsupportedError(
                f"the export has an output of kind {spec.kind.name}; export the module for inference"
            )
        elif isinstance(result, str):
            raise UnsupportedError(f"the module returns the string {result!r}; return only tensors and numbers")
        else:
            outputs.append(result)
    outputs = [(name, x) for name, x in zip(_output_names(exported), outputs, strict=True) if x is not None]
    taken, stem = {feed.name for feed in importer.builder.feeds}, "output"
    given = Counter(name for name, _ in outputs)
    while any(f"{stem}{i}" in {*taken, *given} for i in range(len(outputs))):  # a name must not stand for two tensors
        stem += "_"
    numbered = [(f"{stem}{i}", x, importer.tensor(x)) for i, (_, x) in enumerate(outputs)]
    named = [
        (name if name and name not in taken and given[name] == 1 else number, x, value)
        for (name, _), (number, x, value) in zip(outputs, numbered, strict=True)
    ]
    return importer.build(named, updates, others=numbered)


def _decomposed(exported: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # PyTorch warns of its own calls
            return exported.run_decompositions(dict(_decompositions(frozenset(CONVERTERS))))
    except (AssertionError, RuntimeError) as error:
        problem = str(error).partition("\n")[0]
        if "expected compiled_fn to be GraphModule" in problem:
            problem = "the module writes a buffer or an input that shares memory with another; give each its own"
        raise UnsupportedError(f"PyTorch cannot decompose the export: {problem}") from error


def _make_constants_writable(exported: torch.export.ExportedProgram) -> None:
    """PyTorch cannot decompose a graph that writes a plain tensor attribute. As a buffer, that becomes state."""
    signature, schemas = exported.graph_signature, (getattr(x.target, "_schema", None) for x in exported.graph.nodes)
    if not any(schema and schema.is_mutable for schema in schemas):
        return
    inputs = [
        replace(spec, kind=InputKind.BUFFER, persistent=False) if spec.kind == InputKind.CONSTANT_TENSOR else spec
        for spec in signature.input_specs
    ]
    exported._graph_signature = ExportGraphSignature(inputs, signature.output_specs)
    # Nor can it if a buffer that nothing reads is another name for that tensor, as in transformers' static cache.
    pairs = zip(exported.graph.find_nodes(op="placeholder"), inputs, strict=True)
    unread = {spec.target for node, spec in pairs if spec.kind == InputKind.BUFFER and not node.users}
    exported._constants, exported._state_dict = (
        {name: x.clone() if name in unread else x for name, x in tensors.items()}
        for tensors in (exported.constants, exported.state_dict)
    )


def _output_names(exported: torch.export.ExportedProgram) -> list[str]:
    """The keys and fields that lead to each output, as in `hidden_states.0`. Empty where only positions do."""
    structure = exported.call_spec.out_spec
    return ["" if all(isinstance(key, int) for key in path) else ".".join(map(str, path)) for path in _paths(structure)]


def _paths(structure: Any) -> list[tuple[Any, ...]]:
    """It reads only the structure's description, since a class of outputs may not take stand-ins for its tensors."""
    if structure.is_leaf():
        return [()]
    children, context = structure.children(), structure.context
    keys = getattr(context, "_fields", context)  # of a named tuple, or else of a dict or a `ModelOutput`
    if isinstance(keys, list) and keys and isinstance(keys[0], list):  # a dataclass also lists its fields of None
        keys = keys[0]
    has_keys = isinstance(keys, list | tuple) and len(keys) == len(children) and all(isinstance(k, str) for k in keys)
    pairs = zip(keys if has_keys else range(len(children)), children, strict=True)
    return [(key, *path) for key, child in pairs for path in _paths(child)]


@functools.cache
def _decompositions(converted_ops: frozenset[str]) -> dict[Any, Any]:
    """The argument is the cache's key, so that a converter which is registered later counts too."""
    return decompositions(torch.export.default_decompositions())


def _add_inputs(importer: Importer, exported: torch.export.ExportedProgram) -> dict[tuple[bool, str], Input]:
    """Gives each input by whether it is state, and by its name in the export's signature."""
    weights, feeds = {**exported.state_dict, **exported.constants}, []
    targets = {spec.target for spec in exported.graph_signature.output_specs if spec.kind in _WRITES[1:]}
    state: dict[str, torch.fx.Node] = {}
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
        elif spec.target in targets:
            state[spec.target] = node
        elif node.users:
            importer.values[node] = importer.constant(weights[spec.target])
    extents = importer.declare(node.meta["val"] for node in feeds)
    for node in feeds:
        example = node.meta["val"]
        shape = [extents[formula_of(size)] for size in example.shape] + [2] * is_complex(example)
        importer.values[node] = importer.builder.input(node.name, shape, dtype_of(example))
    inputs = {node.name: importer.values[node] for node in feeds}
    for target, node in state.items():
        name = node.name if target in inputs else target
        importer.builder.state(name, as_array(weights[target]))
        importer.values[node] = importer.builder.feeds[-1]  # a complex one as its pairs
    return {(False, name): x for name, x in inputs.items()} | {
        (True, name): importer.values[x] for name, x in state.items()
    }

"""What an export has assumed of the sizes of its inputs. Its graph may be wrong for any others."""

import ast
import functools
import math
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.exported_program import _get_shape_env
from torch.export.graph_signature import InputKind
from torch.utils._pytree import tree_unflatten

from cinn_py.errors import UnsupportedError
from cinn_py.frontend.torch.sizes import Sizes, formula_of


def names_of_sizes(exported: ExportedProgram) -> dict[Any, str]:
    """The user's name for each formula that they gave one, with `torch.export.Dim`."""
    if (shapes := _get_shape_env(exported.graph_module)) is None:
        return {}
    names: dict[Any, str] = {}
    for symbol, sources in shapes.var_to_sources.items():
        for source in sources:
            if name := shapes.source_name_to_debug_name.get(source.name):
                names.setdefault(shapes.replace(symbol), name)
    return names


def require_assumptions(sizes: Sizes, original: ExportedProgram, decomposed: ExportedProgram) -> None:
    """As in PyTorch, a least size of 2 admits 0. The guards on strides do not matter, since values have none."""
    for symbol, bounds in decomposed.range_constraints.items():
        if (size := sizes.symbols.get(symbol)) is not None:
            if bounds.lower > 2:
                sizes.require(
                    size >= int(bounds.lower), f"the module was exported for {sizes.text(symbol)} >= {bounds.lower}"
                )
            if bounds.upper < 2**62:
                sizes.require(
                    size <= int(bounds.upper), f"the module was exported for {sizes.text(symbol)} <= {bounds.upper}"
                )
    for guard in _guards(original, decomposed):
        if guard.free_symbols and guard.free_symbols <= sizes.symbols.keys():
            sizes.require(sizes.expression(guard), f"the module was exported for sizes with {sizes.text(guard)}")


def _guards(original: ExportedProgram, decomposed: ExportedProgram) -> Iterator[Any]:
    """A program that was saved and loaded has its guards only as Python source, which PyTorch runs too."""
    if (shapes := _get_shape_env(decomposed.graph_module)) is None:
        return
    yield from (shapes.replace(guard.expr) for guard in shapes.guards)
    names = {"L": _arguments(original), "math": math, "torch": torch, "abs": abs, "round": round, "__builtins__": {}}
    names |= {name: functools.partial(_fold, getattr(torch, f"sym_{name}")) for name in ("max", "min")}
    for code in original._guards_code:
        tree = ast.fix_missing_locations(_Symbolic().visit(ast.parse(code, mode="eval")))
        try:
            yield formula_of(eval(compile(tree, "<guard>", "eval"), names))
        except (AttributeError, LookupError, NameError, TypeError) as error:
            raise UnsupportedError(f"cinn_py cannot check the guard `{code}`; export with fixed sizes") from error


def _arguments(exported: ExportedProgram) -> dict[str, Any]:
    """Stand-ins for the arguments of `forward`, by the names that guards use."""
    pairs = zip(exported.graph.find_nodes(op="placeholder"), exported.graph_signature.input_specs, strict=True)
    flat = [node.meta.get("val") for node, spec in pairs if spec.kind == InputKind.USER_INPUT]
    args, named = tree_unflatten(flat, exported.call_spec.in_spec)
    arguments = dict(zip(exported.module_call_graph[0].signature.forward_arg_names or (), args, strict=False))
    starred: dict[str, Any] = {}
    for name, value in arguments.items():
        if match := re.fullmatch(r"(.+)_(\d+)", name):  # one of `*args`
            starred.setdefault(match[1], {})[int(match[2])] = value
    return {"flat_args": flat, "args": args, "kwargs": named} | starred | arguments | named


def _fold(combine: Any, *terms: Any) -> Any:
    return functools.reduce(combine, terms)


class _Symbolic(ast.NodeTransformer):
    """Python's `and`, `or` and `not` would decide a condition by the example's sizes."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        operator = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        return functools.reduce(lambda x, y: ast.BinOp(x, operator, y), map(self.visit, node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return ast.Call(ast.parse("torch.sym_not", mode="eval").body, [self.visit(node.operand)], [])

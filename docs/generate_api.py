"""Writes api.md, and the stubs from which editors complete ops and builder methods: `python -m docs.generate_api`.

The page is also the record of what is promised, so it is not rewritten if that would drop a call that it lists.
"""

import ast
import dataclasses
import dis
import enum
import inspect
import re
import sys
import textwrap
from functools import partial
from importlib import import_module
from pathlib import Path

import cinn_py as cinn
from cinn_py import cli
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.netbuilder.methods import method_names
from cinn_py.ops.definition import OPS, USER_OPS

PAGE = Path(__file__).with_name("api.md")
ROOT = PAGE.parents[1]

MODULES = {
    "cinn_py": "Loading, compiling and tuning. `Program` is left out of `import *`, and `Target` is CINN's.",
    "cinn_py.ir": "Expressions, tensors and computes: see [Schedules](schedules.md).",
    "cinn_py.schedules": "Schedule primitives, and what a strategy is given: see [Schedules](schedules.md).",
    "cinn_py.ops": "`@op`, and the [operators](operators.md). Each op is also a method of `Builder` and `NetBuilder`.",
    "cinn_py.ops.parameters": "The annotations of an op's parameters.",
    "cinn_py.frontend": "CINN's front end: see [NetBuilder](netbuilder.md).",
    "cinn_py.frontend.paddle": "Reading Paddle models, and writing converters: see [Paddle models](paddle.md).",
    "cinn_py.frontend.torch": "Importing PyTorch's graphs, and writing converters: see [PyTorch](torch.md).",
    "cinn_py.inference": "The interface of `paddle.inference`: see [Paddle Inference](inference.md).",
    "cinn_py.tuning": "The tuner and its results: see [Tuning](tuning.md).",
    "cinn_py.quantization": "The quantiser and its report: see [Precision](precision.md).",
    "cinn_py.common": "CINN's types and targets.",
    "cinn_py.framework": "CINN's scopes and tensors.",
    "cinn_py.runtime": "CINN's seeds.",
    "cinn_py.compiler": "",
    "cinn_py.lang": "Empty. CINN's scripts import it.",
}
"""All of each one's `__all__` is public."""
OTHER_NAMES = {
    "cinn_py": ["Program"],
    "cinn_py.demo": ["MODEL_PATH", "SAMPLES_PATH", "Samples", "load_samples"],
    "cinn_py.target": ["Target", "host"],
    "cinn_py.insight.inspection": ["Inspection", "KernelInspection"],
    "cinn_py.insight.profiling": ["KernelProfile", "Profile"],
    "cinn_py.insight.verification": ["Verification"],
    "cinn_py.frontend.builder": ["Builder"],
    "cinn_py.graph.nodes": ["Value"],
}
_PROTOCOLS = ("__call__", "__getitem__", "__iter__", "__len__")

INTRODUCTION = """\
# Public API

<!-- Generated from the code by `python -m docs.generate_api`. -->

What this page lists is public: a later release accepts every call shown here, and a test holds it to that. All else is
internal and may move. Members are indented under their class, `= path` marks a second path to the same object, and a
default that is no literal shows as `...`. Use `help()` for types and meanings.
"""


def signature_of(function):
    """Without `self`, annotations or defaults that are no literals."""

    def plain(parameter):
        default = parameter.default
        is_literal = default is parameter.empty or type(default) in (type(None), bool, int, float, str, tuple, list)
        return parameter.replace(annotation=parameter.empty, default=default if is_literal else ...)

    parameters = [plain(p) for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return str(inspect.Signature(parameters)).replace("=Ellipsis", "=...")


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("cinn_py")


def _members(cls):
    """The signature of each public method, and an empty one for each attribute."""
    names = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    for base in filter(_is_ours, cls.__mro__):
        names.update(vars(base), inspect.get_annotations(base))
        if inspect.isfunction(init := vars(base).get("__init__")):
            names.update(step.argval for step in dis.get_instructions(init) if step.opname == "STORE_ATTR")
    public = [name for name in sorted(names) if not name.startswith("_") or name in _PROTOCOLS]
    members = {name: getattr(cls() if cls is Builder else cls, name, None) for name in public}
    return {name: signature_of(x) if inspect.isroutine(x) and callable(x) else "" for name, x in members.items()}


def _described(name, thing):
    if not inspect.isclass(thing):
        return {name: signature_of(thing) if inspect.isroutine(thing) or isinstance(thing, partial) else ""}
    is_made_by_us = _is_ours(thing.__init__) or dataclasses.is_dataclass(thing)
    members = _members(thing) | (_cinn_methods() if thing is cinn.NetBuilder else {})
    made = signature_of(thing) if is_made_by_us and not issubclass(thing, enum.Enum) else ""
    return {name: made} | {f"{name}.{member}": signature for member, signature in members.items()}


def _ops():
    """The built-in ops that builders offer."""
    return {name: signature_of(op.function) for name, op in sorted(OPS.items()) if op.is_built_in}


def _cinn_methods():
    """NetBuilder's methods that are no op, or that take other parameters than the op."""
    builder, ops = cinn.NetBuilder(), _ops()
    methods = {name: signature_of(getattr(builder, name)) for name in method_names() if name not in USER_OPS}
    return {name: signature for name, signature in methods.items() if signature != ops.get(name)}


def _flags(name, command):
    flags = {f"{name} {flag}": "" for option in command.params for flag in (*option.opts, *option.secondary_opts)}
    subcommands = [_flags(f"{name} {word}", sub) for word, sub in getattr(command, "commands", {}).items()]
    return {name: ""} | flags | {flag: "" for sub in subcommands for flag in sub}


def surface():
    """By module, the signature of each public name and member."""
    sections, first_paths = {}, {}
    for path in MODULES | OTHER_NAMES:
        module, entries = import_module(path), sections.setdefault(path, {})
        for name in sorted([*(module.__all__ if path in MODULES else ()), *OTHER_NAMES.get(path, ())]):
            thing, here = getattr(module, name), f"{path}.{name}"
            first = first_paths.setdefault(thing, here) if inspect.isclass(thing) or inspect.isfunction(thing) else here
            entries |= _described(name, thing) if first == here else {name: f" = {first}"}
    sections["cinn_py.ops"] |= _ops()
    return sections | {"Commands": _flags("cinn-py", cli.main)}


def page():
    parts = [INTRODUCTION]
    for title, entries in surface().items():
        lines = "".join(re.sub(r"^\w+\.", "    .", name) + f"{signature}\n" for name, signature in entries.items())
        parts += filter(
            None, [f"## {title}\n", MODULES.get(title) and f"{MODULES[title]}\n", lines and f"```\n{lines}```\n"]
        )
    return "\n".join(parts)


def listed(text):
    """The signature of each entry of a page, by its section and name."""
    entries = {}
    for title, block in re.findall(r"^## (\S+)\n[^#]*?^```\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        for member, name, signature in re.findall(r"^(    \.)?(.+?)(\(.*| = .*)?$", block, re.MULTILINE):
            if not member:
                owner = name
            entries[f"{title}: {owner}.{name}" if member else f"{title}: {name}"] = signature
    return entries


def _parameters(signature):
    """For each parameter: its position if it can be given so, its keyword likewise, and its default."""
    args = ast.parse(f"def f{signature}: ...").body[0].args
    positional = [*args.posonlyargs, *args.args]
    defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults + args.kw_defaults
    return [
        (i if arg in positional else None, None if arg in args.posonlyargs else arg.arg, default and ast.dump(default))
        for i, (arg, default) in enumerate(zip([*positional, *args.kwonlyargs], defaults, strict=True))
    ] + [(None, stars, "optional") for stars, arg in (("*", args.vararg), ("**", args.kwarg)) if arg]


def takes_all_calls(new, old):
    """Whether every call that fits the signature `old` means the same to `new`."""
    if not (old.startswith("(") and new.startswith("(")):
        return new == old or not old
    unmatched = _parameters(new)
    for before in _parameters(old):
        kept = [now for now in unmatched if all(a in (None, b) for a, b in zip(before, now, strict=True))]
        if not kept:
            return False
        unmatched.remove(kept[0])
    return all(default for _, _, default in unmatched)


def breaks(promised, current):
    return [
        f"{name}{signature} is " + (f"now {current[name]}" if name in current else "gone")
        for name, signature in promised.items()
        if name not in current or not takes_all_calls(current[name], signature)
    ]


def stubs():
    """The text of each stub file. They hold only names, which keeps them short."""

    def assigned(names, value, indent=""):
        lines = textwrap.fill(f"({', '.join(names)})", 108, initial_indent=indent, subsequent_indent=indent + " ")
        return f"{lines} = {value}"

    header = "# Generated by `python -m docs.generate_api`, for editors to complete.\n# ruff: noqa\n# fmt: off\n"
    ops = [name for name in _ops() if not inspect.ismodule(getattr(cinn.ops, name))]
    methods = [name for name in _ops() if not hasattr(Builder, name)]
    others = sorted({*_ops(), *_cinn_methods()} - {*methods})
    return {
        ROOT / "cinn_py/ops/names.pyi": f"{header}from typing import Any\nfrom cinn_py.ops.definition import Op\n"
        f"_OPS: tuple[Op[Any], ...]\n{assigned(ops, '_OPS')}\n",
        ROOT / "frontend/method_names.pyi": f"{header}from typing import Any, Callable\n"
        "_METHODS: tuple[Callable[..., Any], ...]\n"
        f"class OpMethods:\n{assigned(methods, '_METHODS', '    ')}\n"
        f"class CinnMethods(OpMethods):\n{assigned(others, '_METHODS', '    ')}\n",
    }


if __name__ == "__main__":
    if broken := breaks(listed(PAGE.read_text()), listed(page())):
        sys.exit("\n".join(["Mend these, or delete from the page those that were never released:", *broken]))
    for path, text in {PAGE: page(), **stubs()}.items():
        path.write_text(text)

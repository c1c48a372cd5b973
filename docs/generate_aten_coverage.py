"""Writes aten_coverage.md from the table of converters: `python -m docs.generate_aten_coverage`."""

import itertools
import operator
from pathlib import Path

import torch

from cinn_py.frontend.torch.registry import CONVERTERS, find_converter

PAGE = Path(__file__).with_name("aten_coverage.md")

INTRODUCTION = """\
# ATen coverage

<!-- Generated from the converters by `python -m docs.generate_aten_coverage`. -->

{covered} of the {total} overloads that PyTorch tags as core have a converter. Other ops arrive through PyTorch's
decompositions, or have one of the converters listed last. [torch.md](torch.md) says what the converters refuse.

## Core ATen

| Op | Overloads | Converter |
|---|---|---|
"""


def core_ops():
    names = [name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    ops = [operator.attrgetter(name if "." in name else f"{name}.default")(torch.ops.aten) for name in sorted(names)]
    return [op for op in ops if torch.Tag.core in op.tags]


def name_of(op):
    return op.overloadpacket.__name__


def link_to_converter(op):
    if (convert := find_converter(op)) is None:
        return "none"
    family = convert.__module__.rpartition(".")[2]
    return f"[{family}.{convert.__name__}](../frontend/torch/converters/{family}.py)"


def page():
    ops = core_ops()
    text = INTRODUCTION.format(covered=sum(find_converter(op) is not None for op in ops), total=len(ops))
    for (name, link), group in itertools.groupby(ops, lambda op: (name_of(op), link_to_converter(op))):
        text += f"| `{name}` | {', '.join(op._overloadname for op in group)} | {link} |\n"
    others = {name.partition(".")[0] for name in CONVERTERS} - {"python", "prims", "cinn_py", *map(name_of, ops)}
    return text + "\n## Other converters\n\n" + "".join(f"- `{name}`\n" for name in sorted(others))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

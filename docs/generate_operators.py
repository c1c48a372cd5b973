"""Writes operators.md from the ops themselves: `python -m docs.generate_operators`."""

import inspect
import itertools
import sys
from pathlib import Path

import numpy as np

import cinn_py as cinn
import cinn_py.frontend.paddle.converters  # importing them fills the table
from cinn_py.frontend.builder import Builder, OpCalls
from cinn_py.frontend.netbuilder.methods import find_method, method_names
from cinn_py.frontend.paddle.registry import paddle_ops_using
from cinn_py.ir import dtypes
from cinn_py.ops import OPS
from cinn_py.ops.parameters import Holds
from docs.operator_examples import EXAMPLES, USUAL_FLOATS, USUAL_INTEGERS

PAGE = Path(__file__).with_name("operators.md")

INTRODUCTION = """\
# Operators

<!-- Generated from the code by `python -m docs.generate_operators`. Edit the docstrings, not this page. -->

These are the plain ops, which follow NumPy. Each is a method of `cinn_py.Builder` and, unless its
entry says otherwise, of `NetBuilder`. Where CINN has a method of the same name, `NetBuilder` follows CINN, and the
entry shows that signature too.

- Operands that are combined have one dtype: nothing is promoted. A Python number takes the dtype of the other operands.
- Element-wise operands broadcast. A free dimension does not: it must equal the other side, unless that is 1.
- A negative axis counts from the end. 0-d and empty tensors are allowed wherever the result is defined.
- float16 and bfloat16 compute in float32 and round once for each op; a scatter rounds once for each update.
- Shapes, axes and dtypes are checked at the call. What depends on free dimensions or on data is checked at run time.

"Integers" are the signed and unsigned ones of 8 to 64 bits, and "floats" are float16, bfloat16, float32 and float64.
The examples are run in float32 and int32 to make this page, and show four digits.
"""

DTYPE_GROUPS = {
    dtypes.ALL: "any",
    dtypes.NUMBERS: "integers, floats",
    dtypes.FLOATS: "floats",
    dtypes.INTEGERS: "integers",
    (dtypes.BOOL, *dtypes.INTEGERS): "bool, integers",
}


def functions():
    """The function behind each op and composition, by name, with those of one file together and in its order."""
    found = {name: op.function for name, op in OPS.items() if op.is_built_in}
    methods = {name: getattr(item, "method", None) for name, item in vars(OpCalls).items()}
    found |= {name: inspect.unwrap(method) for name, method in methods.items() if isinstance(method, staticmethod)}

    def place(name):
        function = found[name]
        return ".graph." in function.__module__, function.__module__, function.__code__.co_firstlineno

    return {name: found[name] for name in sorted(found, key=place)}


def tensor_parameters(name):
    return [p for p in OPS[name].parameters if isinstance(p.kind, Holds)] if name in OPS else []


def example_arguments(name):
    if name in EXAMPLES:
        return EXAMPLES[name]
    operands = tensor_parameters(name)
    if not operands or OPS[name].sets_geometry:
        raise KeyError(f"add an example of {name} to operator_examples.py")
    return (USUAL_FLOATS if "float32" in operands[0].kind.dtypes else USUAL_INTEGERS)[: len(operands)]


def example_results(names):
    """The arrays that each example gives. They all run in one program."""
    b, arrays = Builder(), []

    def operand(arg):
        if isinstance(arg, np.ndarray):
            arrays.append(arg)
            return b.input(f"x{len(arrays)}", arg.shape, arg.dtype.name)
        return list(map(operand, arg)) if isinstance(arg, list) else arg

    returned = [getattr(b, name)(*map(operand, example_arguments(name))) for name in names]
    groups = [values if isinstance(values, list) else [values] for values in returned]
    outputs = [(f"y{i}", value) for i, value in enumerate(itertools.chain(*groups))]
    results = iter(cinn.compile(b.build(outputs))(*arrays))
    return {name: [next(results) for _ in group] for name, group in zip(names, groups, strict=True)}


def shown(item):
    if isinstance(item, np.ndarray):
        return shown(item.tolist())
    if isinstance(item, list):
        return f"[{', '.join(map(shown, item))}]"
    return repr(float(f"{item:.4g}") if isinstance(item, float) else item)


def parameters_of(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def dtypes_of(name):
    """Which dtypes each operand takes, said once if that is the same for all."""
    groups = {}
    for parameter in tensor_parameters(name):
        allowed = parameter.kind.dtypes
        groups.setdefault(DTYPE_GROUPS.get(allowed, ", ".join(allowed)), []).append(f"`{parameter.name}`")
    if len(groups) == 1:
        return next(iter(groups))
    return "; ".join(f"{', '.join(names)}: {allowed}" for allowed, names in groups.items())


def net_builder_form(name, function):
    """How NetBuilder's method differs from the plain one, if it does."""
    if name not in method_names():
        return "not offered"
    method = find_method(name, OPS.get(name)).describe(lambda: None)
    is_plain = parameters_of(method) == parameters_of(function) and method.__doc__ == function.__doc__
    meaning = "" if method.__doc__ in (None, function.__doc__) else f". {' '.join(method.__doc__.split())}"
    return "" if is_plain else f"`{name}{parameters_of(method)}`{meaning}"


def entry(name, function, results):
    call = f"{name}({', '.join(map(shown, example_arguments(name)))})"
    facts = {
        "Dtypes": dtypes_of(name),
        "Example": f"`{call}` gives {' and '.join(f'`{shown(result)}`' for result in results)}",
        "NetBuilder": net_builder_form(name, function),
        "Paddle": ", ".join(f"`{op_type}`" for op_type in paddle_ops_using(name)),
    }
    listed = "".join(f"- {label}: {fact}\n" for label, fact in facts.items() if fact)
    return f"### {name}\n\n`{name}{parameters_of(function)}`\n\n{inspect.getdoc(function)}\n\n{listed}"


def page():
    everything = functions()
    results = example_results(everything)
    contents, sections = ["| Family | Ops |", "|---|---|"], []
    for module, group in itertools.groupby(everything, lambda name: everything[name].__module__):
        names, title = list(group), module.rpartition(".")[2].replace("_", " ").capitalize()
        contents.append(f"| {title} | {', '.join(f'[{name}](#{name})' for name in names)} |")
        sections.append(f"## {title}\n\n{inspect.getdoc(sys.modules[module])}\n")
        sections += [entry(name, everything[name], results[name]) for name in names]
    return "\n".join([INTRODUCTION, *contents, "", *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

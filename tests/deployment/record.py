"""What saved files rely on. `python -m tests.deployment.record` adds new ops and parameters to the record."""

import ast
import inspect
import json
import textwrap
import typing
from pathlib import Path

import numpy as np

import cinn_py as cinn
from cinn_py import ir
from cinn_py.frontend.builder import Builder
from cinn_py.ops.definition import BUILT_IN_OPS

SAVED_OPS = {name: op for name, op in sorted(BUILT_IN_OPS.items()) if not op.is_internal}
SIGNATURES = Path(__file__).with_name("op_signatures.json")
SAMPLE = Path(__file__).with_name("version_1.cinn")
SAMPLE_WITH_STATE = Path(__file__).with_name("version_2.cinn")
FILTERS = np.arange(-9, 9, dtype="float32").reshape(3, 1, 2, 3)


def signature_of(op):
    """For each parameter, its annotation as written, or the choices that it offers."""
    hints = typing.get_type_hints(op.function)
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(op.function))).body

    def choices(hint):
        members = typing.get_args(hint)
        return list(members) if typing.get_origin(hint) is typing.Literal else [c for m in members for c in choices(m)]

    return {p.arg: choices(hints[p.arg]) or ast.unparse(p.annotation) for p in definition.args.args}


def sample_program():
    """A little of all that the format has: weights, sizes, lists, choices, infinities and several results."""
    b = Builder()
    n = ir.Dim("n", hint=9)
    x = b.input("x", [1, n, 1, 2], "float32")
    with b.layer("卷积"):
        y = b.conv(x, b.constant(FILTERS), [2, 1], [(1, 1), (0, 0)])
    rows = b.reshape(y, [(n + 1) // 2, 3])
    padded = b.pad(rows, [1], [(0, 1)], value=-np.inf)
    both = b.concat([padded, padded * 2], 0)
    values, positions = b.top_k(both, 2, 1)
    return b.build([("values", values), ("positions", positions), ("x", x)])


def log_program():
    """Each call appends a row to those that it keeps, and gives their sum."""
    b = cinn.NetBuilder()
    rows = b.create_state(np.array([[100, 0], [0, 0], [0, 0], [0, 0]], "float32"), "rows")
    count = b.create_state(np.array([1]), "count")
    b.assign(rows, b.scatter_slices(rows, count, b.create_input("float32", [2], "row")))
    b.assign_add(count, 1)
    b.reduce_sum(rows, [0])
    return b.build()


if __name__ == "__main__":
    lines = [f" {json.dumps(name)}: {json.dumps(signature_of(op))}" for name, op in SAVED_OPS.items()]
    SIGNATURES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    if not SAMPLE.exists():  # it stands for users' old files, so it is never written again
        cinn.compile(sample_program(), target="x86-64").save(SAMPLE)
    if not SAMPLE_WITH_STATE.exists():
        cinn.compile(log_program(), target="x86-64").save(SAMPLE_WITH_STATE)

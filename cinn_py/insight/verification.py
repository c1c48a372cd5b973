"""Finds the first layer at which an optimised program departs from its exact, unfused build.

Asking the optimised program for all its values would undo the fusion that is under suspicion. So it is cut
short instead, by bisection, and asked only for the values that cross the cut.
"""

import bisect
import functools
import numbers
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from cinn_py.compiler.api import executable_for
from cinn_py.compiler.records import Path
from cinn_py.compiler.request import Request, Shapes
from cinn_py.compiler.samples import (
    Array,
    checked_inputs,
    input_specs,
    random_inputs,
    relative_error,
    rounding_of,
    usual_shapes,
)
from cinn_py.compiler.subjects import request_of
from cinn_py.errors import ArgumentError, RecordWarning
from cinn_py.graph.nodes import Value, nodes_of
from cinn_py.graph.program import Program
from cinn_py.runtime.executable import Executable
from cinn_py.support.float_mode import default_float_mode
from cinn_py.target import TargetChoice


@dataclass(frozen=True)
class Verification:
    """The result of `verify`, which is true if the outputs agree."""

    error: float
    """The largest difference in an output, over that output's largest magnitude."""
    tolerance: float
    layer: str | None = None
    """The layer where the difference starts. In a fused kernel, that may be any layer of the kernel."""
    op: str | None = None
    layer_error: float | None = None

    def __bool__(self) -> bool:
        return self.op is None

    def __str__(self) -> str:
        outputs = f"The outputs differ from the exact, unfused build by {self.error:.1e} of their largest values"
        if self:
            return f"{outputs}, which is within the tolerance."
        where = f"{self.op} in {self.layer}" if self.layer else self.op
        first = f"The first to differ by more than {self.tolerance:.1e} is {where}: by {self.layer_error:.1e}."
        return f"{outputs}.\n{first}"


@default_float_mode()
def verify(
    subject: Program | Executable,
    /,
    *inputs: Any,
    outputs: Sequence[object] | None = None,
    shapes: Shapes | None = None,
    hints: Shapes | None = None,
    threads: int | None = None,
    target: TargetChoice = None,
    exact: bool = False,
    records: Path | None = None,
    tolerance: float = 1e-3,
) -> Verification:
    """Compare what `compile` makes with a build that has no fusion, records or users' strategies, and is exact.

    An executable stands for its program and options. Without `inputs`, they are random, and sized by the hints.
    `tolerance` is a share of each tensor's largest magnitude; 16-bit floats get at least their own rounding, and
    integers must be equal.
    """
    if not isinstance(tolerance, numbers.Real) or not tolerance >= 0:
        raise ArgumentError(f"`tolerance` must be a number from 0 up, not {tolerance!r}")
    request = request_of(subject, outputs, shapes, hints, threads, target, exact, records).specialised()
    specs = input_specs(request)
    arrays = list(checked_inputs(specs, inputs).values()) if inputs else random_inputs(specs, usual_shapes(request))
    nodes = [node for node in nodes_of(request.outputs) if not node.results[0].is_constant]
    if is_dynamic := any(node.op.is_control for node in nodes):
        nodes = []  # a value inside a branch or a loop cannot be made an output
    values = list(dict.fromkeys([*(result for node in nodes for result in node.results), *request.outputs]))
    plain = replace(request, is_exact=True, recorded={}, is_customised=False)
    expected = dict(zip(values, _run(plain, values, arrays), strict=True))  # an output is stored, so nothing fuses

    def errors_in(wanted: Sequence[Value]) -> tuple[float, bool]:
        """The largest error in `wanted`, and whether any is too large."""
        found = _run(request, wanted, arrays)
        errors = [relative_error(array, expected[x]) for x, array in zip(wanted, found, strict=True)]
        bounds = [max(tolerance, rounding_of(x.dtype)) if x.dtype.endswith("float16") else tolerance for x in wanted]
        return max(errors, default=0.0), any(error > bound for error, bound in zip(errors, bounds, strict=True))

    @functools.cache
    def errors_after(last: int) -> tuple[float, bool]:
        read_later = {*request.outputs, *(operand for node in nodes[last + 1 :] for operand in node.operands)}
        with warnings.catch_warnings(action="ignore", category=RecordWarning):  # a part may have no tuned kernel
            return errors_in([result for node in nodes[: last + 1] for result in node.results if result in read_later])

    error, departs = errors_in(request.outputs)
    if not departs:
        return Verification(error, tolerance)
    if not nodes:
        return Verification(error, tolerance, "", "an output" if is_dynamic else "a constant", error)
    first = bisect.bisect_left(range(len(nodes) - 1), True, key=lambda last: errors_after(last)[1])
    return Verification(error, tolerance, nodes[first].layer, nodes[first].op.name, errors_after(first)[0])


def _run(request: Request, values: Sequence[Value], arrays: Sequence[Array]) -> tuple[Array, ...]:
    fetches = [(f"%{i}", x) for i, x in enumerate(values)]  # no complex input has such a name
    return executable_for(replace(request, fetches=fetches, overwrites={}))(*arrays)

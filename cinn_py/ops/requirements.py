"""Conditions that a front end puts on free dimensions."""

from __future__ import annotations

from cinn_py import ir
from cinn_py.ir import Tensor
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Size


@op(axiswise=True, hidden=True)
def required(x: Tensor, holds: Size, message: str) -> Tensor:
    """`x`, in a program that refuses the calls in which `holds` is 0."""
    ir.require(holds != 0, message)
    return ir.compute(x.shape, lambda *at: x[at], "required")

"""Narrows only the weights. The layers still compute in floats."""

from collections.abc import Callable

import numpy as np

from cinn_py import ops
from cinn_py.compiler.request import Request
from cinn_py.graph.nodes import Constant, Node, Value, apply
from cinn_py.graph.passes.narrow_values import narrow_form
from cinn_py.quantization import rounding
from cinn_py.quantization.graphs import arrays_of, edited, layers_of
from cinn_py.quantization.report import LayerChoice, choice_for
from cinn_py.quantization.samples import Array
from cinn_py.specs import numpy_dtype

FORMATS = ("bfloat16", "float16", "int8", "int4")
_GROUPS = (32, 16, 8)
"""The weights that share a scale in int4: the first of these that divides a layer's inputs."""


def with_narrow_weights(request: Request, wanted: str) -> tuple[list[Value], list[LayerChoice]]:
    layers = layers_of(request.outputs)
    reasons = {w: _obstacle(w, wanted) for w in (node.operands[1] for node in layers)}
    narrowed: dict[Value, tuple[Value, str]] = {}
    for w, array in arrays_of([w for w, reason in reasons.items() if not reason], request).items():
        wide = array.astype("float32")
        least, greatest = (2.0**-14, 65504) if wanted == "float16" else (0, 3e38)  # float16's normal numbers
        if (peak := np.abs(wide).max()) == 0 or least <= peak <= greatest:
            narrowed[w] = _narrowed(wide, wanted)
            reasons[w] = "" if narrowed[w][1] == wanted else f"its inputs are no multiple of {_GROUPS[-1]}"
        else:
            reasons[w] = f"{wanted} cannot hold its weights"
    chosen = {node for node in layers if node.operands[1] in narrowed}

    def edit(node: Node, current: Callable[[Value], Value]) -> Value | None:
        if node not in chosen:
            return None
        x, w, *settings = node.args
        return apply(node.op, current(x), narrowed[w][0].astype(w.dtype), *settings)

    precisions = {w: f"{its_format} weights" for w, (_, its_format) in narrowed.items()}
    choices = [choice_for(node, precisions.get(node.operands[1]), reasons[node.operands[1]]) for node in layers]
    return edited(request.outputs, edit), choices


def _obstacle(w: Value, wanted: str) -> str:
    if (form := narrow_form(w)) and (form.is_bytes or wanted.endswith("16")):
        return "its weights are narrow already"
    if w.dtype == "float64":
        return "it is in float64"
    return "it has too few weights for each output" if w.rank < 2 or w.shape[-2] == 1 or w.size == 0 else ""


def _narrowed(w: Array, wanted: str) -> tuple[Value, str]:
    """The weights as a float32 value that is made from narrow constants, and the format of those."""
    if wanted.endswith("16"):
        return Constant(w.astype(numpy_dtype(wanted))).astype("float32"), wanted
    group = next((n for n in _GROUPS if w.shape[-2] % n == 0), None) if wanted == "int4" else None
    values, scales = rounding.round_to_int4(w, group) if group else rounding.round_to_int8(w)
    return apply(ops.dequantize_linear, values, scales).reshape(w.shape), "int4" if group else "int8"

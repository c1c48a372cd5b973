"""One direction of one recurrent layer."""

from collections.abc import Sequence

from cinn_py import ops
from cinn_py.graph.nodes import Value, apply, make_node
from cinn_py.ir.shapes import ceil_div
from cinn_py.ops.recurrence import PANEL, Cell, recurrence


def recurrent_layer(
    cell: Cell,
    x: Value,
    initial: Sequence[Value],
    weights: Sequence[Value],
    lengths: Value | None = None,
    reverse: bool = False,
) -> list[Value]:
    """The outputs for [time, batch, features], and then the final hidden state and an LSTM's memory.

    `weights` are the [gates * hidden, ...] matrices for the input and for the hidden state, and then their biases.
    An LSTM's gates are input, forget, cell and output; a GRU's are reset, update and candidate.
    """
    on_input, on_state, input_bias, state_bias = weights
    projected = x @ apply(ops.transpose, on_input, [1, 0]) + input_bias  # one GEMM for all time steps
    width, hidden = on_state.shape
    count = ceil_div(width, PANEL)
    on_state, state_bias = (apply(ops.pad, w, 0, [(0, count * PANEL - width)]) for w in (on_state, state_bias))
    panels = apply(ops.transpose, apply(ops.reshape, on_state, (count, PANEL, hidden)), [0, 2, 1])
    lengths = apply(ops.full, x.shape[1:2], x.shape[0], "int64") if lengths is None else lengths
    return list(make_node(recurrence, projected, panels, state_bias, initial, lengths, cell, reverse).results)

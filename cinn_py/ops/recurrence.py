"""The part of a recurrent layer that must run step by step. `graph/composite/rnn.py` does the rest in large GEMMs."""

from collections.abc import Callable, Sequence
from typing import Literal

from cinn_py import ir
from cinn_py.ir import Expr, Mode, Tensor
from cinn_py.ir.shapes import ceil_div
from cinn_py.ops.broadcasting import agree, same_dtype
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Floats, Indices, Tensors

Cell = Literal["tanh", "relu", "gru", "lstm"]
GATES: dict[Cell, int] = {"tanh": 1, "relu": 1, "gru": 3, "lstm": 4}
PANEL = 32
"""Columns of the weights whose sums are kept in registers together."""


@op(hidden=True)
def recurrence(
    projected: Floats, panels: Floats, bias: Floats, initial: Tensors, lengths: Indices, cell: Cell, reverse: bool
) -> list[Tensor]:
    """The [time, batch, hidden] outputs, and then the final states.

    `projected` is the inputs' share of the gates. The hidden state's share comes from `panels`, which are
    [panel, hidden, PANEL], and `bias`. Past its length a sequence keeps its state, and gives zeros.
    """
    dtype, (steps, batch, width), hidden = (
        same_dtype(projected, panels, bias, *initial),
        projected.shape,
        panels.shape[1],
    )
    message = f"the states, weights and lengths do not fit a {cell} layer on {list(projected.shape)}"
    ir.require(len(initial) == 1 + (cell == "lstm") and all(state.rank == 2 for state in initial), message)
    pairs = [(lengths.size, batch), (width, GATES[cell] * hidden), (bias.size, panels.shape[0] * PANEL)]
    pairs += [(ceil_div(width, PANEL), panels.shape[0])]
    for pair in (*pairs, *(pair for state in initial for pair in zip(state.shape, (batch, hidden), strict=True))):
        agree(*pair, message)
    outputs = ir.buffer((steps, batch, hidden), dtype, "outputs")
    finals = [ir.buffer((batch, hidden), dtype, "final") for _ in initial]

    with ir.stage([batch], name=cell) as (sequence,):
        states = [ir.local((hidden,), dtype, "state") for _ in initial]
        fed_back = ir.local((panels.shape[0] * PANEL,), dtype, "fed_back")
        with ir.loop(0, hidden, Mode.VECTOR) as i:
            for state, start in zip(states, initial, strict=True):
                state[i] = start[sequence, i]
        with ir.loop(0, steps) as count:
            _multiply(states[0], panels, bias, fed_back)
            t = steps - 1 - count if reverse else count
            with ir.when(t < lengths[sequence].astype(ir.INDEX)), ir.loop(0, hidden, Mode.VECTOR) as i:
                following = _step(
                    cell,
                    lambda gate: projected[t, sequence, gate * hidden + i],
                    lambda gate: fed_back[gate * hidden + i],
                    [state[i] for state in states],
                )
                for state, value in zip(states, following, strict=True):
                    state[i] = value
                outputs[t, sequence, i] = following[0]
            with ir.otherwise(), ir.loop(0, hidden, Mode.VECTOR) as i:
                outputs[t, sequence, i] = 0
        with ir.loop(0, hidden, Mode.VECTOR) as i:
            for final, state in zip(finals, states, strict=True):
                final[sequence, i] = state[i]
    return [outputs, *finals]


def _multiply(state: Tensor, panels: Tensor, bias: Tensor, result: Tensor) -> None:
    with ir.loop(0, panels.shape[0]) as panel:
        sums = ir.local((PANEL,), state.dtype, "sums")
        with ir.loop(0, PANEL, Mode.VECTOR) as j:
            sums[j] = bias[panel * PANEL + j]
        with ir.loop(0, state.shape[0]) as k, ir.loop(0, PANEL, Mode.VECTOR) as j:
            sums[j] = ir.fma(state[k], panels[panel, k, j], sums[j])
        with ir.loop(0, PANEL, Mode.VECTOR) as j:
            result[panel * PANEL + j] = sums[j]


def _step(cell: Cell, x: Callable[[int], Expr], h: Callable[[int], Expr], states: Sequence[Expr]) -> list[Expr]:
    """The next states, from the input's and the hidden state's share of each gate."""
    if cell == "lstm":
        admit, forget, emit = (ir.sigmoid(x(gate) + h(gate)) for gate in (0, 1, 3))
        memory = ir.let(forget * states[1] + admit * ir.tanh(x(2) + h(2)), "memory")
        return [ir.let(emit * ir.tanh(memory)), memory]
    if cell == "gru":
        reset, update = (ir.sigmoid(x(gate) + h(gate)) for gate in (0, 1))
        candidate = ir.tanh(x(2) + reset * h(2))
        return [ir.let(candidate + update * (states[0] - candidate))]
    return [ir.let(ir.tanh(x(0) + h(0)) if cell == "tanh" else ir.maximum(x(0) + h(0), 0))]

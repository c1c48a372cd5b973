"""LSTM, GRU and simple recurrent layers."""

from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.rnn import recurrent_layer
from cinn_py.graph.nodes import Value

_CELLS = {"LSTM": "lstm", "GRU": "gru", "RNN_TANH": "tanh", "RNN_RELU": "relu"}


@converter("rnn", results=("Out", "DropoutState", "State"))
def rnn(b: Builder, op: Call) -> tuple[Value, None, list[Value]]:
    """The weights list the two matrices of every layer and direction, and then their two biases."""
    op.ignore(4, "seed", "input_size", "hidden_size")  # The first two are for dropout; the weights tell the sizes.
    x, states, weights = op.x, op.tensors(1, "PreState"), op.tensors(2, "WeightList")
    cell, lengths = op.choice("mode", among=_CELLS), op.optional(3, "SequenceLength")
    layers, directions = op.integer("num_layers"), 1 + bool(op.attribute("is_bidirec"))
    if op.attribute("dropout_prob", default=0) and layers > 1 and not op.attribute("is_test", default=False):
        raise UnsupportedError("it drops values between its layers, as in training")
    matrices, biases = weights[: 2 * layers * directions], weights[2 * layers * directions :]
    finals: list[list[Value]] = []
    for layer in range(layers):
        outputs = []
        for reverse, i in enumerate(range(layer * directions, (layer + 1) * directions)):
            initial = [b.strided_slice(state, 0, i, 1, 1).reshape(state.shape[1:]) for state in states]
            own = [*matrices[2 * i : 2 * i + 2], *biases[2 * i : 2 * i + 2]]
            output, *final = recurrent_layer(cell, x, initial, own, lengths, bool(reverse))
            outputs.append(output)
            finals.append(final)
        x = b.concat(outputs, -1)
    return x, None, [b.stack(kind) for kind in zip(*finals, strict=True)]

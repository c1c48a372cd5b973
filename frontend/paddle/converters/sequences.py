"""Sequence models: recurrent layers, and the decoding of conditional random fields and beam searches."""

from cinn_py import ir
from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import largest_or
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.layers import recurrent_layer
from cinn_py.graph.nodes import Value, apply, make_node
from cinn_py.ops.decoding import backtrack_beams, viterbi
from cinn_py.ops.requirements import required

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


@converter("viterbi_decode", results=("Scores", "Path"))
def viterbi_decode(b: Builder, op: Call) -> tuple[Value, Value]:
    """The paths are as long as the longest sequence. The last two rows of transitions may be for BOS and EOS."""
    emissions, transitions, lengths = op.x, op.tensor(1, "Transition"), op.tensor(2, "Length").flatten().astype("int64")
    if op.attribute("include_bos_eos_tag", default=True):
        start, stop = (_row(b, transitions, transitions.shape[0] - back) for back in (1, 2))
    else:
        start = stop = b.full(transitions.shape[1:], 0, transitions.dtype)
    scores, paths = make_node(viterbi, emissions, transitions, start, stop, lengths).results
    steps = emissions.shape[1]
    longest = b.size_from(largest_or(b, lengths, 0), steps)
    checked = apply(required, paths, ir.select(longest <= steps, 1, 0), "a length exceeds the steps of the emissions")
    return scores, b.strided_slice(checked, 1, 0, longest, 1)


@converter("crf_decoding", results=("ViterbiPath",))
def crf_decoding(b: Builder, op: Call) -> Value:
    """Rows 0 and 1 of the transitions score start and stop. With labels, the result is 1 where the path matches."""
    emissions, weights, labels = op.tensor(0, "Emission"), op.tensor(1, "Transition"), op.optional(2, "Label")
    if (given := op.optional(3, "Length")) is None:
        raise UnsupportedError("it reads a LoD tensor; export the model with padded sequences and their `length`")
    lengths, transitions = given.flatten().astype("int64"), b.slice(weights, 0, [2], [None])
    steps = emissions.shape[1]
    lengths = b.provided(b.less_equal(lengths, steps), lengths, "a length exceeds the steps of the emissions")
    _, paths = make_node(viterbi, emissions, transitions, _row(b, weights, 0), _row(b, weights, 1), lengths).results
    if labels is None:
        return paths
    is_inside = b.less(b.arange(0, steps), b.expand_dims(lengths, 1))
    return b.cast(b.logical_and(b.equal(paths, labels.reshape(paths.shape)), is_inside), "int64")


@converter("gather_tree")
def gather_tree(_: Builder, op: Call) -> Value:
    return apply(backtrack_beams, op.tensor(0, "Ids"), op.tensor(1, "Parents"))


def _row(b: Builder, matrix: Value, index: ir.Extent) -> Value:
    return b.squeeze(b.strided_slice(matrix, 0, index, 1, 1), 0)

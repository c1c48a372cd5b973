"""From the kernel that `inspect` shows to a strategy for it: by the name of a layer, and with its fusion."""

import textwrap

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cinn_py as cinn
from cinn_py import ir
from cinn_py.demo import MODEL_PATH

pytestmark = pytest.mark.usefixtures("own_strategies")
rng = np.random.default_rng(0)


def random(*shape):
    return rng.normal(size=shape).astype("float32")


def chain(shape, *layers):
    """A program of `layers`, which are named by their positions."""
    b = cinn.Builder()
    x = b.input("x", shape, "float32")
    for position, layer in enumerate(layers):
        with b.layer(f"layer{position}"):
            x = layer(b, x)
    return b.build([("y", x)])


def stem(height=96):
    filters = random(3, 3, 3, 16)
    return chain(
        [1, height, 96, 3], lambda b, x: b.relu(b.conv(x, filters, 1, 1)), lambda b, x: b.max_pool(x, (3, 3), 2)
    )


def self_attention(length=24):
    return chain([2, length, 16], lambda b, x: b.matmul(b.softmax(b.matmul(x, b.transpose(x, [0, 2, 1]))), x))


def text_layers(length):
    weights = random(48, 40)
    return chain(
        [length, 48],
        lambda b, x: b.gelu(b.matmul(x, weights)),
        lambda b, x: b.softmax(b.exp(x)),
        lambda b, x: b.reduce_sum(x, [0]),
        lambda b, x: b.tanh(b.flip(b.cumsum(x, 0), [0])),
    )


def pasted(schedule):
    namespace = {}
    exec(f"def pasted(s, call, knobs, cpu):\n{textwrap.indent(schedule, '    ')}", namespace)
    return namespace["pasted"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: cinn.load_paddle_model(MODEL_PATH),
        lambda: stem(ir.Dim("image.height", 96)),
        lambda: self_attention(ir.Dim("length")),
        lambda: text_layers(ir.Dim("s", 300)),
    ],
    ids=["digits", "stem", "attention", "text"],
)
def test_every_printed_schedule_pastes_into_a_strategy_for_its_layer(make):
    before = cinn.inspect(program := make()).kernels
    for kernel in before:
        cinn.strategy(layer=kernel.layers[-1], kernel=kernel.name)(pasted(kernel.schedule))
    after = cinn.inspect(program)
    assert after.graph.count("@pasted") == len(before) and not any(kernel.options for kernel in after.kernels)
    assert [kernel.loops for kernel in after.kernels] == [kernel.loops for kernel in before]


def test_a_layer_gets_its_strategy_and_an_equal_one_does_not():
    weights = random(16, 16)
    program = chain([8, 16], *[lambda b, x: b.tanh(b.matmul(x, weights))] * 3)
    x, used = random(8, 16), []
    cinn.compile(program)
    cinn.strategy(layer=["layer1", "absent"])(lambda s, call, knobs, cpu: used.append(call.op.name))
    assert [bool(kernel.options) for kernel in cinn.inspect(program).kernels] == [True, False, True]
    used.clear()
    expected = np.tanh(np.tanh(np.tanh(x @ weights) @ weights) @ weights)
    assert_allclose(cinn.compile(program)(x)[0], expected, atol=1e-4)
    assert used == ["packed_matmul"]

    cinn.clear_strategies()
    cinn.strategy("matmul", layer="layer2")(cinn.built_in_strategy)
    assert [kernel.name for kernel in cinn.inspect(program).kernels][1:] == ["packed_matmul_tanh", "matmul_tanh"]


FUSED = [(stem, "packed_conv"), (stem, "max_pool"), (self_attention, "packed_matmul"), (self_attention, "softmax")]


@pytest.mark.parametrize(("make", "op"), FUSED)
def test_a_strategy_for_one_op_of_a_fused_kernel_may_schedule_it_all(make, op):
    (kernel,) = cinn.inspect(program := make()).kernels
    for function in cinn.built_in_strategy, pasted(kernel.schedule):
        cinn.strategy(op)(function)
        after = cinn.inspect(program)
        assert f"{op}@" in after.graph and [each.schedule for each in after.kernels] == [kernel.schedule]


@pytest.mark.parametrize(("make", "op"), FUSED[1:3])
def test_a_strategy_that_knows_only_its_op_gets_a_kernel_for_that_alone(make, op):
    x = random(*(program := make()).inputs[0].shape)
    (expected,) = cinn.compile(program)(x)

    @cinn.strategy(op)
    def plain(s, call, knobs, cpu):
        s.compute_at(call.reductions[-1], s.loops(s.outputs[0])[-1])

    executable = cinn.compile(program)
    assert all(len({"packed_conv", "softmax", "pack_matrix", op} & {*step.ops}) == 1 for step in executable.steps)
    assert_allclose(executable(x)[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    "wrong", [{"layer": ""}, {"layer": []}, {"layer": 3}, {"layer": "a", "when": bool}, {"layer": "a", "kernel": 1}]
)
def test_a_layer_is_picked_by_its_name_alone(wrong):
    with pytest.raises(cinn.ArgumentError, match=r"`layer` is a name|` goes with"):
        cinn.strategy(**wrong)

"""Updates in place: their order, their cost, and the calls that must change nothing."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cinn_py as cinn
from cinn_py import ir
from cinn_py.compiler import origins
from cinn_py.framework import Scope
from cinn_py.frontend import Computation
from cinn_py.frontend.builder import Builder
from tests.ops.sampling import EFFORT, SEED
from tests.training.programs import assert_same_bits, compiled, declared, kernels_of, random


class InNumPy:
    """The methods that the random programs call, as plain statements that run in order."""

    def assign(self, ref, value):
        ref[...] = value

    def assign_add(self, ref, value):
        ref += value

    def foreach_sub(self, xs, ys, alpha, inplace):
        for x, new in zip(xs, [x - y * alpha for x, y in zip(xs, ys, strict=True)], strict=True):
            x[...] = new

    def scatter_list(self, refs, indices, updates, axis):
        for ref, start, update in zip(refs, indices, updates, strict=True):
            ref[start : start + len(update)] = update

    def __getattr__(self, name):
        function = {"identity": np.copy, "take": np.take, "concat": np.concatenate, "slice": self._rows}.get(name)
        return lambda *args: (function or getattr(np, name))(*args).copy()

    def _rows(self, x, axes, starts, ends):
        return x[(slice(None),) * axes[0] + (slice(starts[0], ends[0]),)]


def random_program(seed, b, tensors, order):
    """The same calls for any `b`. The tensors are squares of whole numbers, so the results are exact."""
    rng, side = np.random.default_rng([SEED, seed]), 20

    def some(count):
        return [tensors[i] for i in rng.permutation(len(tensors))[:count]]

    readers = [
        lambda x, y: x - y,
        lambda x, y: b.identity(x),
        lambda x, y: b.transpose(x, [1, 0]) + y,
        lambda x, y: b.flip(x, [1]),
        lambda x, y: b.take(x, order, 0),
        lambda x, y: b.reshape(b.reshape(x, [-1]), [side, side]),
        lambda x, y: b.sign(x) @ b.sign(y) + x,
        lambda x, y: b.concat([b.slice(x, [0], [3], [side]), b.slice(y, [0], [0], [3])], 0),
    ]

    def read():
        return readers[rng.integers(len(readers))](*some(2))

    steps = [
        lambda: tensors.append(read()),
        lambda: b.assign(*some(2)),
        lambda: b.assign(*some(1), read()),
        lambda: b.assign_add(*some(1), read()),
        lambda: b.foreach_sub(some(2), some(2), 2, True),
        lambda: b.scatter_list(some(2), np.array([1, 9]), b.slice(b.stack(some(2), 0), [1], [0], [4]), axis=1),
    ]
    for _ in range(6):
        steps[rng.integers(len(steps))]()
    return some(2)


@pytest.mark.parametrize("seed", range(16 * EFFORT))
def test_random_programs_keep_the_order_of_reads_and_writes(seed):
    rng = np.random.default_rng(seed)
    arrays, order = [rng.integers(-9, 9, (20, 20)).astype("float32") for _ in range(3)], rng.permutation(20)
    executable = compiled(lambda b, order, *xs: random_program(seed, b, list(xs), order), order, *arrays)
    expected_arrays = [x.copy() for x in arrays]
    expected = random_program(seed, InNumPy(), list(expected_arrays), order)
    results = executable(order, *arrays)
    assert_array_equal([*results, *arrays], [*expected, *expected_arrays])
    assert not any(np.shares_memory(result, x) for result in results for x in arrays)


def test_a_swap_reads_both_before_it_writes_either():
    def swap(b, x, y):
        old = b.identity(x)
        assert b.assign(x, y) is x
        b.assign(y, old)
        return []

    x, y = np.arange(5), -np.arange(5)
    compiled(swap, x, y)(x, y)
    assert_array_equal([x, y], [-np.arange(5), np.arange(5)])


def test_updates_take_no_extra_pass_or_memory():
    def step(b, w, momentum, x):
        before = b.transpose(w, [1, 0])
        b.assign_add(w, b.matmul(x, x) * 2)
        b.foreach_add([momentum], [x], inplace=True)
        b.foreach_abs([momentum], inplace=True)
        return [before]

    w, momentum, x = (np.random.default_rng(i).integers(-3, 3, (33, 33)).astype("float32") for i in range(3))
    expected = [w.T.copy(), w + x @ x * 2, abs(momentum + x)]
    executable = compiled(step, w, momentum, x)
    assert_array_equal([*executable(w, momentum, x), w, momentum], expected)
    assert not any("identity" in kernel for kernel in kernels_of(executable))


@pytest.mark.parametrize("overwrites", [None, lambda x: [[x]]], ids=["undeclared", "declared"])
def test_an_op_that_is_not_element_wise_updates_in_place_only_if_it_declares_so(overwrites, monkeypatch):
    def plus_position(x: ir.Tensor) -> ir.Tensor:
        return ir.compute(x.shape, lambda i: x[i] + i.astype(x.dtype))

    def step(b, x):
        b.assign(x, b.plus_position(x))
        return []

    monkeypatch.setitem(cinn.ops.OPS, "plus_position", cinn.ops.op(hidden=True, overwrites=overwrites)(plus_position))
    executable = compiled(step, x := np.ones(40, "float32"))
    executable(x)
    assert_array_equal(x, np.arange(1, 41))
    assert kernels_of(executable) == ["plus_position", *([] if overwrites else ["foreach_identity"])]


def test_an_update_that_is_asked_for_comes_as_a_copy():
    b = cinn.NetBuilder()
    x, total = b.create_input("int64", [ir.Dim("n"), 2], "x"), b.create_input("int64", [], "total")
    b.assign_add(x, np.array([1, 2**60]))
    b.assign(total, 7)
    assert b.build().outputs == ()
    array, number = np.zeros((3, 2), "int64"), np.array(0)
    (result,) = cinn.compile(b.build(), ["x"])(x=array, total=number)
    assert_array_equal([result, array], np.broadcast_to([1, 2**60], (2, 3, 2)))
    assert number == 7 and not np.shares_memory(result, array)


def test_a_later_fault_undoes_nothing_because_nothing_was_done():
    def build(b, x, index):
        b.assign_add(x, 1)
        return [b.take(x, index, 0)]

    x = np.zeros(4, "float32")
    executable = compiled(build, x, np.array([0]))
    with pytest.raises(cinn.OutOfRangeError):
        executable(x, np.array([4]))
    assert_array_equal(x, 0)
    assert_array_equal([*executable(x, np.array([3]))[0], *x], 1)


def test_updates_wait_for_the_checks_on_sizes_from_data():
    b = Builder()
    x, count = b.input("x", [4], "float32"), b.input("count", [], "int64")
    total = b.reduce_sum(b.full([b.size_from(count)], 2.0))
    executable = cinn.compile(b.build([("total", total)], updates={x: b.broadcast_to(total, [4])}))
    array = np.zeros(4, "float32")
    with pytest.raises(cinn.ShapeError):
        executable(array, -1)
    assert_array_equal(array, 0)
    assert_array_equal([*executable(array, 3), *array], 6)


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda m: (m[:4], read_only(m[4:8]), m[8:12]), cinn.ArgumentError, "'y'.*read-only"),
        (lambda m: (m[:4], m[:4], m[8:12]), cinn.ArgumentError, "overlaps"),
        (lambda m: (m[3:7], m[:4], m[8:12]), cinn.ArgumentError, "overlaps"),
        (lambda m: (m[:4], m[8:12], m[5:9]), cinn.ArgumentError, "'y'.*overlaps input 'z'"),
        (lambda m: (m[:4], m[4:12:2], m[12:]), cinn.ArgumentError, "'y'.*contiguous"),
        (lambda m: (m[:4], m[4:8].view(">f4"), m[12:]), cinn.ArgumentError, "byte order"),
        (lambda m: (m[:4], [1.0] * 4, m[12:]), cinn.ArgumentError, "must be an array"),
        (lambda m: (m[:4], m[4:8], m[8:13]), cinn.ShapeError, "'z'"),
        (lambda m: (m[:4], m[4:8].view("int32"), m[12:]), cinn.DTypeError, "'y'"),
    ],
)
def test_a_refused_call_changes_nothing(arguments, error, message):
    b = cinn.NetBuilder()
    x, y, z = (b.create_input("float32", [4], name) for name in "xyz")
    b.foreach_add([x, y], [z, z], inplace=True)
    executable, memory = cinn.compile(b.build()), np.ones(16, "float32")
    executable(memory[:4], memory[4:8], read_only(memory[8:12]))  # neighbours do not overlap
    with pytest.raises(error, match=message):
        executable(*arguments(memory))
    assert_array_equal(memory, [2] * 8 + [1] * 8)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda b, x: b.assign(x, np.ones(3, "float32")), cinn.ShapeError),
        (lambda b, x: b.assign(x, np.ones((1, 3), "float32")), cinn.ShapeError),
        (lambda b, x: b.assign(x, np.ones((2, 4), "float32")), cinn.ShapeError),
        (lambda b, x: b.assign(x, np.ones((2, 3))), cinn.DTypeError),
        (lambda b, x: b.assign(1.0, 2.0), cinn.ArgumentError),
        (lambda b, x: b.assign_add(x, np.ones((1, 2, 3), "float32")), cinn.ShapeError),
        (lambda b, x: b.assign_add(x, np.ones(3, "int32")), cinn.DTypeError),
        (lambda b, x: [b.foreach_abs([x]), b.build()[0].set_attr("inplace", True)], cinn.ArgumentError),
    ],
)
def test_a_wrong_update_is_refused(call, error):
    b = cinn.NetBuilder()
    with pytest.raises(error):
        call(b, b.create_input("float32", [2, 3]))


def test_cinns_ways_to_run_update_once():
    b, target = cinn.NetBuilder(), cinn.DefaultHostTarget()
    x = b.create_input("float32", [2], "x")
    doubled = x * 2
    b.assign_add(x, doubled)
    program, array, scope = b.build(), np.ones(2, "float32"), Scope()
    program.build_and_get_output(target, [x], [array], [doubled], scope=scope)
    program.build_and_get_output(target, [], [], [], scope=scope)
    assert_array_equal([array, scope.get_tensor("x")], [[3, 3], [9, 9]])
    computation = Computation.compile(target, program)
    computation.get_tensor("x").from_numpy(array, target)
    computation.execute()
    computation.execute()
    assert_array_equal([computation.get_tensor(name).numpy(target) for name in (doubled, x)], [[18, 18], [27, 27]])


def every_feature():
    arrays = [abs(x) for x in random(np.random.default_rng(0), [(4, 3)] * 4)]
    b = cinn.NetBuilder()
    grad, v, m, param = declared(b, arrays)
    update, *_ = b.lamb_apply_optimizer_assign(grad, v, m, param, 0.9, 0.1, 0.99, 0.01, 1e-6, 2, 1, 0.01)
    b.foreach_sub([param], b.foreach_leaky_relu([update], 0.5), 0.1, inplace=True)
    b.scatter_list([grad], np.array([1]), np.ones((1, 2, 3), "float32"))
    b.reduce_sum(param)
    return b.build(), arrays


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_a_saved_program_updates_alike(tmp_path, monkeypatch, is_rebuilt):
    program, arrays = every_feature()
    executable, others = cinn.compile(program), [x.copy() for x in arrays]
    executable.save(tmp_path / "step.cinn")
    if is_rebuilt:
        monkeypatch.setattr(origins, "source_digest", lambda: "another release")
    results = cinn.load(tmp_path / "step.cinn")(*others)
    assert not any(map(np.array_equal, arrays, others))
    assert_same_bits([*results, *others], [*executable(*arrays), *arrays])


def test_the_tools_leave_the_callers_arrays_alone():
    program, arrays = every_feature()
    before = [x.copy() for x in arrays]
    assert cinn.verify(program, *arrays)
    inspection = cinn.inspect(program)
    assert inspection.graph.count("write_run(") == 1
    assert len(cinn.compile(program).time_steps(*arrays, repeats=1)) == len(inspection.kernels)
    assert_same_bits(arrays, before)

"""The `foreach_` methods."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cinn_py as cinn
from cinn_py import ir
from cinn_py.compiler import assembly
from cinn_py.frontend.builder import Builder
from cinn_py.graph.foreach import map_rows
from cinn_py.ir import dtypes
from cinn_py.schedules import Schedule
from cinn_py.specs import numpy_dtype
from cinn_py.target import host
from tests.ops.fences import fenced
from tests.ops.sampling import edges
from tests.training.programs import assert_same_bits, compiled, declared, kernels_of, random

SHAPES = [(7,), (), (0, 3), (3, 5, 11), (40_001,), (64,), (129, 200), (1,)]
FORMULAS = {
    "add": (2, lambda x, y, s: x + y * s),
    "sub": (2, lambda x, y, s: x - y * s),
    "addcmul": (3, lambda x, y, z, s: x + (y * z) * s),
    "addcdiv": (3, lambda x, y, z, s: x + (y / z) * s),
}


def step_by_step(name, lists, scalars):
    def one(scalar, *row):
        wide = numpy_dtype(dtypes.widened(row[0].dtype.name))
        with np.errstate(all="ignore"):
            return np.array(FORMULAS[name][1](*(x.astype(wide) for x in row), wide.type(scalar))).astype(row[0].dtype)

    return list(map(one, scalars, *lists))


def without_nan_bits(arrays):
    return [np.where(x != x, x.dtype.type("nan"), x) if x.dtype.name in dtypes.FLOATS else x for x in arrays]


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
@pytest.mark.parametrize("name", FORMULAS)
def test_arithmetic_equals_numpy_bit_for_bit(name, dtype):
    rng, width = np.random.default_rng(0), FORMULAS[name][0]
    special = np.meshgrid(*[edges(dtype)] * width)
    lists = [[*random(rng, SHAPES, dtype), x.copy()] for x in special]
    scalars = rng.normal(size=len(lists[0])).tolist()
    expected = without_nan_bits(step_by_step(name, lists, scalars))
    for inplace, threads in ((False, 1), (True, 3)):
        b = cinn.NetBuilder()
        getattr(b, f"foreach_{name}")(*(declared(b, arrays) for arrays in lists), scalars, inplace=inplace)
        executable = cinn.compile(b.build(), threads=threads)
        arrays = [x if inplace else fenced(x, at_end=True) for arrays in lists for x in arrays]
        results = executable(*arrays)
        assert len(executable.steps) == 1
        assert_same_bits(without_nan_bits(lists[0] if inplace else results), expected)
    assert results == ()


def test_integers_keep_their_precision():
    x, y = np.array([2**62 + 1, -5]), np.array([3, 2**53 + 1])
    run = compiled(lambda b, x, y: [*b.foreach_sub([x], [y], -3), *b.foreach_addcmul([x], [y], [y], 1)], x, y)
    assert_same_bits(run(x, y), [x + 3 * y, x + y * y])


@pytest.mark.parametrize("scalars", [np.float32([0.1, -7, 3.3]), np.float32([0.1]), np.array(0.1)], ids=str)
def test_mixed_dtypes_take_their_scalars_from_a_tensor(scalars):
    rng = np.random.default_rng(1)
    lists = [[random(rng, [(9,)], dtype)[0] for dtype in ("float32", "float16", "float32")] for _ in range(3)]
    b = cinn.NetBuilder()
    results = b.foreach_addcdiv(*(declared(b, arrays) for arrays in lists), *declared(b, [scalars]))
    executable = cinn.compile(b.build(), results)
    expected = step_by_step("addcdiv", lists, np.broadcast_to(scalars, 3))
    assert_same_bits(executable(*lists[0], *lists[1], *lists[2], scalars), expected)
    assert kernels_of(executable).count("foreach_add_quotient") == 2


def test_unary_methods_equal_their_ops():
    x = np.linspace(-1, 1, 37, dtype="float32")
    calls = {"abs": (), "acos": (), "round": (), "is_nan": (), "gelu": (True,), "leaky_relu": (0.3,), "cast": ("int8",)}

    def build(b, x):
        pairs = [(getattr(b, f"foreach_{op}")([x], *args), getattr(b, op)(x, *args)) for op, args in calls.items()]
        return [result for (listed,), alone in pairs for result in (listed, alone)]

    results = compiled(build, x)(x)
    assert_same_bits(results[::2], results[1::2])
    assert_allclose(results[2], np.arccos(x), 1e-6)


def test_every_unary_method_has_a_kernel():
    names = {name for name in dir(cinn.NetBuilder()) if name.startswith("foreach_")}
    for name in names - {f"foreach_{name}" for name in (*FORMULAS, "cast")}:
        b = cinn.NetBuilder()
        dtype = "int32" if name[8:] in ("bitwise_not", "clz", "popc", "popcount") else "float32"
        getattr(b, name)([b.create_input("bool" if name == "foreach_logical_not" else dtype, [3])])
        assert "vector(" in cinn.inspect(b.build()).kernels[0].loops, name


def test_lists_work_between_other_ops_and_on_free_dimensions():
    b = cinn.NetBuilder()
    x = b.create_input("float32", [ir.Dim("n"), 3], "x")
    y = b.create_input("float32", [ir.Dim("m"), 3], "y")
    constants = b.foreach_square([np.float32([2, 3, 4])])
    first, second = b.foreach_add([x * 2, b.transpose(x, [1, 0])], [y, b.transpose(y, [1, 0])], 2)
    outputs = [b.concat([first, x], 1), second + 1, x * constants[0]]
    run = cinn.compile(b.build(), outputs, threads=2)
    for n in (0, 5, 30_000):
        x, y = random(np.random.default_rng(n), [(n, 3)] * 2)
        assert_same_bits(
            run(x, y), [np.hstack([x * 2 + y * 2, x]), (x + y * 2).T.copy() + 1, x * np.float32([4, 9, 16])]
        )
    with pytest.raises(cinn.ShapeError, match="must be equal"):
        run(x, y[1:])


def test_a_list_runs_inside_a_loop_on_sizes_from_data():
    b = Builder()
    x, n = b.input("x", [2], "float32"), b.input("n", [], "int64")

    def body(i, y):
        return b.greater(i, 1), [i - 1, b.concat(map_rows("negative", [[y], [x]]))]

    _, grown = b.while_loop(b.greater(n, 0), [n, x], body)
    assert cinn.compile(b.build([("grown", grown)]))([1, 2], 3)[0].tolist() == [-1, -2, -1, -2, 1, 2, -1, -2]


def test_the_code_is_the_same_for_any_number_of_tensors(monkeypatch):
    programs, emit = [], assembly.emit_program
    monkeypatch.setattr(assembly, "emit_program", lambda *args: programs.append(emit(*args)) or programs[-1])
    for count in (2, 150):
        arrays = [np.full((n + 1, 3), -n, "float32") for n in range(count)]
        results = compiled(lambda b, *xs: b.foreach_abs(xs, inplace=True), *arrays)(*arrays)
        assert_array_equal(arrays[-1], count - 1)
        assert_same_bits(results, arrays)
    few, many = (program.text.count("\n") for program in programs)
    assert few == many


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize("inplace", [False, True])
def test_fresh_results_that_outgrow_the_cache_are_streamed(monkeypatch, tmp_path, dtype, inplace):
    monkeypatch.setenv("CINN_PY_CACHE", str(tmp_path))
    streamed, stream = [], Schedule.stream
    monkeypatch.setattr(Schedule, "stream", lambda s, output: streamed.append(output) or stream(s, output))
    arrays = random(np.random.default_rng(0), [(0,), (5,), (1001,), (70_001,)], dtype)
    expected, cpu = [np.abs(x) for x in arrays], replace(host(), l2_bytes=1024, l3_bytes=4096)
    run = compiled(lambda b, *xs: b.foreach_abs(xs, inplace=inplace), *arrays, target=cpu, threads=2)
    assert_same_bits(run(*arrays), expected)
    assert ("abs" in [tensor.name for tensor in streamed]) != inplace


@pytest.mark.parametrize(
    ("dtype", "build", "reference", "operands_read"),
    [
        ("float32", lambda b, x, y: b.foreach_add([x], [y], 2), lambda x, y: x + 2 * y, 2),
        ("int8", lambda b, x, y: b.foreach_cast([x], "float64"), lambda x, y: x.astype("float64"), 1),
        ("int32", lambda b, x, y: b.foreach_is_nan([x]), lambda x, y: np.zeros(x.shape, bool), 0),
    ],
)
def test_long_lists_prefetch_what_they_read(monkeypatch, tmp_path, dtype, build, reference, operands_read):
    monkeypatch.setenv("CINN_PY_CACHE", str(tmp_path))
    fetched, prefetch = [], Schedule.prefetch
    monkeypatch.setattr(Schedule, "prefetch", lambda s, x, *rest: fetched.append(x) or prefetch(s, x, *rest))
    arrays = [fenced(x.astype(dtype), True) for x in np.random.default_rng(0).integers(-99, 99, (2, 70_001))]
    run = compiled(build, *arrays, target=replace(host(), l2_bytes=1024, l3_bytes=4096), threads=2)
    assert_same_bits(run(*arrays), [reference(*arrays)])
    assert len(fetched) == operands_read


def test_the_results_of_a_long_list_outlive_later_calls():
    arrays = [np.arange(size, dtype="int32") for size in (0, 3, 70_000, *range(9001, 9021))]
    run = compiled(lambda b, *xs: b.foreach_negative(xs), *arrays)
    whole, part = run(*arrays), run(*arrays)[5][10:]
    for _ in range(4):
        run(*(x + 1 for x in arrays))
    assert_same_bits([*whole, part], [-x for x in (*arrays, arrays[5][10:])])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda b, x, y, i: b.foreach_add([x, x], [x]), cinn.ArgumentError, "equally long"),
        (lambda b, x, y, i: b.foreach_add([], []), cinn.ArgumentError, "one or more"),
        (lambda b, x, y, i: b.foreach_add([x], [y]), cinn.ShapeError, "must be equal"),
        (lambda b, x, y, i: b.foreach_add([x, x], [x, i]), cinn.DTypeError, "position 1"),
        (lambda b, x, y, i: b.foreach_add([i], [i], 0.5), cinn.DTypeError, "cannot hold"),
        (lambda b, x, y, i: b.foreach_add([i], [i], y), cinn.DTypeError, "does not suit"),
        (lambda b, x, y, i: b.foreach_add([x], [x], "1"), cinn.ArgumentError, "must be a number"),
        (lambda b, x, y, i: b.foreach_addcdiv([i], [i], [i], 1), cinn.DTypeError, "int32"),
        (lambda b, x, y, i: b.foreach_addcmul([x], [x], [x], [1, 2]), cinn.ArgumentError, "one for each"),
        (lambda b, x, y, i: b.foreach_addcmul([x], [x], [x], x), cinn.ShapeError, "scalars"),
        (lambda b, x, y, i: b.foreach_acos([x, i]), cinn.DTypeError, "int32"),
        (lambda b, x, y, i: b.foreach_abs([x, x], inplace=True), cinn.ArgumentError, "twice"),
        (lambda b, x, y, i: b.foreach_abs([np.ones(2)], inplace=True), cinn.ArgumentError, "only a Variable"),
        (lambda b, x, y, i: b.foreach_is_nan([x], inplace=True), cinn.DTypeError, "cannot be written"),
    ],
)
def test_a_wrong_call_is_refused(call, error, message):
    b = cinn.NetBuilder()
    with pytest.raises(error, match=message):
        call(b, b.create_input("float32", [3]), b.create_input("float32", [1]), b.create_input("int32", [3]))
    assert b.build().size() == 0

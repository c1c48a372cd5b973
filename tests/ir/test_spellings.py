"""What a NumPy user would write first: powers, tables, narrow indices, padding, and ranges that vary."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cinn_py as cinn
from cinn_py import ir
from cinn_py.ir.tensor import stages_of
from cinn_py.ops import op
from cinn_py.schedules import Schedule
from tests.ir.kernels import interpreted, mapped

X = np.random.default_rng(0).integers(-9, 10, (4, 5)).astype("float32")
TAPS = np.float32([1, -2, 4])


def built(define, *arrays):
    inputs = [ir.placeholder(array.shape, array.dtype.name) for array in arrays]
    return cinn.build(Schedule([define(*inputs)]), inputs)


@pytest.mark.parametrize(
    "formula",
    [lambda x: x**0, lambda x: +(x**3), lambda x: x**7, lambda x: 2 ** abs(x), lambda x: sum(divmod(x, -4))],
)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_operators_follow_numpy(formula, dtype):
    assert_allclose(mapped(formula, X.astype(dtype)), formula(X.astype(dtype)), 1e-6, strict=True)


def test_python_is_told_what_to_use_on_an_expression():
    for formula, advice in [(lambda i: [1, 2][i], "ir.table"), (range, "ir.reduce_axis"), (math.exp, "ir.exp")]:
        with pytest.raises(cinn.ArgumentError, match=advice):
            ir.compute([2], formula)
    assert_array_equal(mapped(round, X / 2), np.round(X / 2))


def test_powers_of_positions():
    assert_array_equal(interpreted(lambda: ir.compute([6], lambda i: i**2 + 2**i)), [1, 3, 8, 17, 32, 57])
    assert_allclose(interpreted(lambda: ir.compute([6], lambda i: i**0.5)), np.arange(6) ** 0.5, 1e-6)


def test_a_negative_number_counts_from_the_end():
    assert_array_equal(interpreted(lambda x: ir.compute([4], lambda i: x[i, -1]), X), X[:, -1])


def weighted(x, i, k):
    return x[i + k] * TAPS[k]


def test_an_array_indexed_by_an_expression_is_a_table():
    gains, k = np.arange(8, dtype="float32").reshape(2, 4), ir.reduce_axis(3)

    def define(x):
        return ir.compute([4], lambda i: ir.sum(weighted(x, i, k), k) * gains[1][i] + gains[0, i] + TAPS[0])

    data = X.ravel()[:6]
    expected = np.correlate(data, TAPS) * gains[1] + gains[0] + 1
    assert_array_equal(interpreted(define, data), expected)
    assert_array_equal(built(define, data)(data)[0], expected)


def test_a_table_is_verified_and_is_no_input():
    with pytest.raises(cinn.ScheduleError, match=r"can reach \[3\], outside table"):
        built(lambda: ir.compute([4], lambda i: TAPS[i]))
    with pytest.raises(cinn.ScheduleError, match="distinct placeholders"):
        Schedule([ir.compute([3], lambda i: TAPS[i])]).lower([ir.table(TAPS)])
    with pytest.raises(cinn.ArgumentError, match=r"ir\.table"), ir.stage([3]) as (i,):
        TAPS[i]
    with pytest.raises(cinn.ArgumentError, match="array of numbers"):
        ir.table([300], "uint8")
    assert [ir.table(x).dtype for x in ([0.5], np.ones(1), [True])] == ["float32", "float64", "bool"]


def test_the_table_of_an_op_is_saved_with_it_and_is_never_stale(tmp_path):
    gains = np.arange(4, dtype="float32")

    @op(hidden=False)
    def scale_columns_by_table(x: ir.Tensor) -> ir.Tensor:
        return ir.compute(x.shape, lambda i, j: x[i, j] * gains[j])

    def compiled():
        b = cinn.Builder()
        y = b.scale_columns_by_table(b.transpose(b.input("x", [4, 4], "float32"), [1, 0]))
        return cinn.compile(b.build([("y", b.transpose(y, [1, 0]))]))

    data = X[:, :4]
    compiled().save(tmp_path / "scaled.cinn")
    expected = data * gains[:, None]
    gains += 1
    assert_array_equal(cinn.load(tmp_path / "scaled.cinn")(data)[0], expected)
    assert_array_equal(compiled()(data)[0], expected + data)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint16", "uint32", "uint64"])
def test_any_integer_is_a_checked_index(dtype):
    def take(x, ids):
        return ir.compute(ids.shape, lambda i: x[ids[i]])

    ids = np.array([4, 0, -5 if dtype == "int8" else 2], dtype)
    assert_array_equal(interpreted(take, X[0], ids), X[0][ids])
    with pytest.raises(cinn.OutOfRangeError):
        interpreted(take, X[0], np.array([np.iinfo(dtype).max], dtype))


def test_bytes_index_a_table_of_256_with_no_check():
    pixels, curve = np.uint8([0, 255, 7] * 11), np.arange(256, dtype="int16") * -3

    def define(p):
        y = ir.compute(p.shape, lambda i: curve[p[i]] + curve[p[i].astype("int32")] + curve[p[i].astype(ir.INDEX)])
        assert not y.stages[0].body[0].value.has_check
        return y

    assert_array_equal(built(define, pixels)(pixels)[0], 3 * curve[pixels])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("length", [1, 2, 3, 5])
def test_padding_equals_numpys_however_short_the_axis(mode, length):
    def define(x):
        return ir.compute((6, length + 8), lambda i, j: ir.padded(x, mode, 7)[i - 1, j - 4])

    options = {"constant_values": 7} if mode == "constant" else {}
    assert_array_equal(interpreted(define, X[:, :length]), np.pad(X[:, :length], [(1, 1), (4, 4)], mode, **options))


def test_a_triangular_range_becomes_the_bounds_of_its_loop():
    x = ir.placeholder([n := ir.Dim("n")], name="x")
    s = Schedule([y := ir.compute([n], lambda i: ir.sum(x[k := ir.reduce_axis(i + 1, "k")], k), "y")])
    s.vectorize(s.loops(y)[1])
    assert "for k in vector(i + 1):" in str(s.lower())
    run = cinn.build(s, [x])
    for size in (0, 1, 20):
        assert_array_equal(run(X.ravel()[:size])[0], X.ravel()[:size].cumsum())


def test_a_reduction_inside_a_triangular_one_is_computed_once_per_row():
    def causal(x):
        def total(i):
            k, j = ir.reduce_axis(i + 1), ir.reduce_axis(i + 1)
            return ir.sum(x[i, k] - ir.max(x[i, j], j), k)

        y = ir.compute([4], total)
        assert [stage.outputs[0].shape for stage in stages_of([y])] == [(4,), (4,)]
        return y

    assert_array_equal(interpreted(causal, X), [sum(X[i, : i + 1] - max(X[i, : i + 1])) for i in range(4)])


@pytest.mark.parametrize("width", [(), (5,)], ids=["vector", "matrix"])
def test_the_rows_of_a_sparse_matrix_are_ranges(width):
    starts, columns, values = np.int32([0, 2, 2, 5]), np.uint8([3, 0, 1, 1, 2]), np.float32([1, 2, 3, 4, 5])
    dense = X if width else X[:, 0]

    def product(starts, columns, values, x):
        def element(i, *j):
            k = ir.reduce_axis((starts[i], starts[i + 1]))
            return ir.sum(values[k] * x[columns[k], *j], k)

        return ir.compute((3, *width), element)

    run = built(product, starts, columns, values, dense)
    expected = np.float32([[2, 0, 0, 1], [0, 0, 0, 0], [0, 7, 5, 0]]) @ dense
    assert_array_equal(run(starts, columns, values, dense)[0], expected)
    with pytest.raises(cinn.OutOfRangeError):
        run(np.int32([0, 2, 2, 2**31 - 1]), columns, values, dense)


def test_what_a_range_cannot_be():
    x, ends, j = ir.placeholder([9, 9]), ir.placeholder([9], "int32"), ir.reduce_axis(9)
    with pytest.raises(cinn.DTypeError, match="indices or integers, not float32"):
        ir.compute([9], lambda i: ir.reduce_axis(x[i, 0]))
    with pytest.raises(cinn.ArgumentError, match="reduce over both axes at once"):
        ir.compute([9], lambda i: ir.sum(ir.max(x[k := ir.reduce_axis(ends[i]), j], j), k))


def test_a_stage_is_known_by_its_own_name():
    x, k, y = ir.placeholder((4, 5)), ir.reduce_axis(5), ir.buffer([4], "int64", "y")
    best = ir.compute([4], lambda i: ir.first_min(x[i, k], k, k).position, "best")
    with ir.stage([4], name="rows") as (i,):
        y[i] = best[i]
    s = Schedule([y])
    assert [s.nest(name).stage for name in ("best_first_min", "best", "rows")] == s.stages

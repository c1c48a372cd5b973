"""Four kernels that show the IR to be enough: each goes from compute expression through a schedule to LLVM."""

import math
import re

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import ir, ops
from cinn_py.codegen.backend import optimised_llvm
from cinn_py.codegen.entry import emit_program
from cinn_py.compiler.assembly import kernel_program
from cinn_py.compiler.pipeline import kernels_of, optimise
from cinn_py.compiler.request import request_for
from cinn_py.frontend.builder import Builder
from cinn_py.graph.nodes import Constant
from cinn_py.ir.expr import Prim
from cinn_py.ir.rewriting import expressions, statements, subexpressions, written
from cinn_py.ir.stmt import Accumulate, Allocate, For, If, Store
from cinn_py.schedules import Schedule
from cinn_py.schedules.strategy import Knobs
from cinn_py.target import host

RANDOM = np.random.default_rng(0)
LANES = host().lanes(4)
VECTOR_MULTIPLY_ADD = rf"call .*@llvm\.(fma|fmuladd)\.v{LANES}f32"


def whole_numbers(*shape):
    return RANDOM.integers(-3, 4, shape).astype("float32")


def llvm_of(function):
    return optimised_llvm(emit_program(kernel_program(function).entry(), host()).text, host())


def every(kind, body):
    return [stmt for stmt in statements(body) if isinstance(stmt, kind)]


def convolved(x, w, stride):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(1, 1), (1, 1), (0, 0)]), (3, 3), (0, 1))
    return np.einsum("yxcij,ijco->yxo", windows[::stride, ::stride], w)


def convolution(x, w, stride, name):
    height, width, channels = x.shape
    dy, dx, c = ir.reduce_axis((-1, 2), "dy"), ir.reduce_axis((-1, 2), "dx"), ir.reduce_axis(channels, "c")

    def element(row, column, o):
        y, z = row * stride + dy, column * stride + dx
        inside = (y >= 0) & (y < height) & (z >= 0) & (z < width)
        return ir.sum(x[y, z, c] * w[dy + 1, dx + 1, c, o], [dy, dx, c], where=inside)

    return ir.compute(((height - 1) // stride + 1, (width - 1) // stride + 1, w.shape[-1]), element, name)


def test_matmul_with_free_rows_and_a_fused_epilogue_is_register_tiled_over_packed_weights():
    w, bias = whole_numbers(24, 8 * LANES) / 8, whole_numbers(8 * LANES)
    b = Builder()
    x = b.input("x", [ir.Dim("rows", hint=48), 24], "float32")
    program = b.build([("y", b.gelu(b.add(b.matmul(x, b.constant(w)), b.constant(bias))))])

    _, (only_kernel,) = kernels_of(optimise(request_for(program, None, None, 2, False, None)))
    (packed,) = [value.array for value in only_kernel.group.inputs if isinstance(value, Constant) and value.rank > 2]
    np.testing.assert_array_equal(np.concatenate(packed, axis=1)[:, : w.shape[1]], w)
    function = only_kernel.function(knobs := Knobs(), host())
    (size,) = {stmt.tensor.size for stmt in every(Allocate, function.body)}
    assert 8 * LANES <= size < host().registers * LANES
    llvm = llvm_of(function)
    per_step = knobs.chosen["steps_at_once"] * size // LANES
    sums = [block for block in llvm.split("\n\n") if len(re.findall(VECTOR_MULTIPLY_ADD, block)) == per_step]
    assert any(block.count(f"phi <{LANES} x float>") == size // LANES and "store" not in block for block in sums)

    run = cinn.compile(program)
    for rows in (0, 1, 7, 50):
        data = whole_numbers(rows, 24)
        z = (data @ w + bias).astype("float64")
        expected = z * (1 + np.vectorize(math.erf, otypes=["float64"])(z / math.sqrt(2))) / 2
        np.testing.assert_allclose(run(data)[0], expected, rtol=1e-5, atol=1e-5)


def test_the_interior_of_a_padded_strided_convolution_has_no_bounds_tests():
    x, w = ir.placeholder((13, 17, 3), name="x"), ir.placeholder((3, 3, 3, LANES), name="w")
    s = Schedule([y := convolution(x, w, 2, "y")])
    row, column, o, dy, dx, c = s.loops(y)
    s.reorder(dy, dx, c, o)
    s.cache_write(y, at=column)
    s.vectorize(o)
    s.peel(row)
    s.peel(column)

    function = s.lower([x, w])
    (rows,) = [loop for loop in every(For, function.body) if loop.var.name == "row"]
    (interior,) = [loop for loop in every(For, rows.body) if loop.var.name == "column"]
    assert (rows.end.value, interior.end.value) == (y.shape[0] - 2, y.shape[1] - 2)
    assert not every(If, interior.body)
    assert not any(isinstance(e, Prim) and e.op == "select" for e in subexpressions(expressions(interior.body)))
    trips = {loop.var.name: (loop.begin.value, loop.end.value) for loop in every(For, interior.body)}
    assert trips["dy"] == trips["dx"] == (0, 3)
    llvm = llvm_of(function)
    assert re.search(VECTOR_MULTIPLY_ADD, llvm) and "masked" not in llvm

    arrays = whole_numbers(*x.shape), whole_numbers(*w.shape)
    np.testing.assert_array_equal(cinn.build(s, [x, w])(*arrays)[0], convolved(*arrays, 2))


@pytest.mark.parametrize("height", [10, ir.Dim("height")], ids=["static", "free"])
def test_a_convolution_is_computed_per_tile_of_the_next(height):
    x = ir.placeholder((height, 13, 2), name="x")
    v, w = ir.placeholder((3, 3, 2, LANES), name="v"), ir.placeholder((3, 3, LANES, LANES), name="w")
    first = convolution(x, v, 1, "first")
    s = Schedule([second := convolution(first, w, 1, "second")])
    rows, columns, *_ = s.tile(*s.loops(second)[:2], 4, 5)
    s.parallel(rows)
    s.compute_at(first, columns)
    for tensor in (first, second):
        *_, o, dy, dx, c = s.loops(tensor)
        s.reorder(dy, dx, c, o)
        s.vectorize(o)

    function = s.lower([x, v, w])
    (tasks,) = function.body
    assert tasks.mode is ir.Mode.PARALLEL
    boxes = every(Allocate, tasks.body)
    assert {box.tensor.shape for box in boxes} == {(4 + 2, 5 + 2, LANES)}
    assert all([tensor.name for tensor in written(box.body)] == ["first", "second"] for box in boxes)
    assert f"alloca [{6 * 7 * LANES} x float]" in llvm_of(function)

    data, a, b = whole_numbers(10, 13, 2), whole_numbers(*v.shape), whole_numbers(*w.shape)
    (result,) = cinn.build(s, [x, v, w], threads=2)(data, a, b)
    np.testing.assert_array_equal(result, convolved(convolved(data, a, 1), b, 1))


def test_argsort_is_stable_parallel_over_rows_and_takes_n_log_n_steps(monkeypatch):
    def scheduled(rows, length):
        x = ir.placeholder((rows, length), name="x")
        s = Schedule([ops.argsort(x)])
        for stage in s.stages:
            s.parallel(s.loops(stage)[0])
        return s, x

    s, x = scheduled(ir.Dim("rows"), 300)
    function = s.lower()
    loops = [loop for loop in every(For, function.body) if loop.end is x.shape[0]]
    assert all(loop.mode is ir.Mode.PARALLEL for loop in loops)
    assert sum(len(every(Store | Accumulate, loop.body)) for loop in loops) == len(
        every(Store | Accumulate, function.body)
    )
    assert ".task" in llvm_of(function)
    data = whole_numbers(5, 300)
    np.testing.assert_array_equal(cinn.build(s, [x], threads=2)(data)[0], np.argsort(data, kind="stable"))

    def reads_to_sort(length):
        reads, read = [], ir.interpreter._Machine.read
        with monkeypatch.context() as patch:
            patch.setattr(ir.interpreter._Machine, "read", lambda *arguments: reads.append(0) or read(*arguments))
            ir.interpret(scheduled(1, length)[0].lower(), whole_numbers(1, length))
        return len(reads)

    assert reads_to_sort(512) < 8 * reads_to_sort(128)  # 5.1 times for n log n, and 16 times for n squared


def test_a_streamed_output_goes_past_the_caches_wherever_it_is_aligned():
    x = ir.placeholder((5, 3 * LANES + 1), name="x")
    s = Schedule([y := ir.compute(x.shape, lambda i, j: x[i, j] * 2, name="y")])
    rows, columns = s.loops(y)
    s.parallel(rows)
    s.vectorize(columns)
    s.stream(y)
    assert all(word in llvm_of(s.lower([x])) for word in ("!nontemporal", "fence"))
    data = whole_numbers(*x.shape)
    np.testing.assert_array_equal(cinn.build(s, [x], threads=2)(data)[0], data * 2)


def test_at_a_free_border_only_the_sum_has_two_versions():
    x, w = ir.placeholder([ir.Dim("rows"), 40], name="x"), ir.placeholder([40, LANES], name="w")
    k = ir.reduce_axis(40, "k")
    product = ir.compute((x.shape[0], LANES), lambda i, j: ir.sum(x[i, k] * w[k, j], k), "product")
    s = Schedule([y := ir.compute(product.shape, lambda i, j: ir.maximum(product[i, j], 0), "y")])
    rows, columns = s.loops(y)
    tile, row = s.split(rows, 6)
    s.unroll(row)
    s.vectorize(columns)
    s.compute_at(product, tile)
    i, j, steps = s.loops(product)
    s.reorder(steps, i, j)
    s.unroll(i)
    s.vectorize(j)
    body = s.lower([x, w]).body
    assert (len(every(Accumulate, body)), len(every(Store, body))) == (2, 2)
    kernel, weights = cinn.build(s, [x, w]), whole_numbers(40, LANES)
    for count in 0, 1, 5, 6, 7, 17:
        data = whole_numbers(count, 40)
        np.testing.assert_array_equal(kernel(data, weights)[0], np.maximum(data @ weights, 0))

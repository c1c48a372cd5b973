"""The automatic scheduler: its results against NumPy, and the decisions that its speed rests on."""

from collections import Counter

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import cinn_py as cinn
from cinn_py import ir, ops, schedules
from cinn_py.ir.rewriting import statements
from tests.schedules import random_pipelines


def placeholders(*shapes, dtype="float32"):
    return [ir.placeholder(shape, dtype, f"in{i}") for i, shape in enumerate(shapes)]


def integers(*tensors):
    random = np.random.default_rng(0)
    return [random.integers(-3, 4, x.shape).astype(x.dtype) for x in tensors]


def vector_axis(s, stage):
    """The name of the axis in the lanes."""
    nest = s.nest(stage)
    (lanes,) = [loop for loop in nest.loops if nest.mode(loop) is ir.Mode.VECTOR]
    return "".join(axis.name for axis in nest.axes if lanes.var in nest.loops_behind(axis))


def sizes_of(s, stage):
    return [loop.extent for loop in s.loops(stage)]


def test_random_pipelines_equal_the_unscheduled_kernel():
    counts = sum(map(random_pipelines.check, range(16)), Counter())
    assert set(counts) == {"precompute", "compute_at", "compute_with", "peel"}


@pytest.mark.parametrize("order", ["ik,kj", "ik,jk", "ki,kj", "ki,jk"])
def test_a_matmul_in_any_operand_order_gets_panels_and_the_tile_of_the_built_in_gemm(order):
    (left, right), sizes = order.split(","), {"i": 96, "j": 64, "k": 200}
    a, b = placeholders([sizes[x] for x in left], [sizes[x] for x in right])
    k = ir.reduce_axis(200, "k")

    def element(i, j):
        at = {"i": i, "j": j, "k": k}
        return ir.sum(a[[at[x] for x in left]] * b[[at[x] for x in right]], k)

    c = ir.compute((96, 64), element, "c")
    s = schedules.auto(c, "avx2")
    assert sizes_of(s, c)[-2:] == [6, 16] and vector_axis(s, c) == "j"
    assert right == "kj" or "c_packed" in str(s)
    arrays = integers(a, b)
    np.testing.assert_array_equal(cinn.build(s, [a, b])(*arrays)[0], np.einsum(order, *arrays))


def test_only_one_operand_is_packed_when_both_are_the_same_tensor():
    (x,), k = placeholders((80, 24)), ir.reduce_axis(24)
    d = ir.compute((80, 80), lambda i, j: ir.sum((x[i, k] - x[j, k]) * (x[i, k] - x[j, k]), k), "d")
    s = schedules.auto(d)
    assert [stage.name for stage in s.stages] == ["d_packed", "d"]
    (points,) = integers(x)
    np.testing.assert_array_equal(cinn.build(s, [x])(points)[0], ((points[:, None] - points) ** 2).sum(-1))


def test_a_built_in_op_inside_a_compute_is_a_contraction_like_any_other():
    s = schedules.auto(ops.relu(ops.matmul(*placeholders((512, 512), (512, 512)))), "avx512")
    assert sizes_of(s, "matmul")[-2:] == [6, 64] and s.nest("matmul").stage.outputs[0].dtype == "float32"


def test_a_deep_reduction_is_summed_in_slabs():
    (x,), k = placeholders((50000, 96)), ir.reduce_axis(50000, "k")
    s = schedules.auto(ir.compute((96, 96), lambda i, j: ir.sum(x[k, i] * x[k, j], k), "c"), "avx2")
    roles = [loop.role.value for loop in s.loops("c")]
    assert roles[:3] == ["spatial", "reduction", "spatial"]


def test_distances_are_stored_the_way_that_their_argmin_reads_best():
    (x, centres), d, k = placeholders((20000, 16), (64, 16)), ir.reduce_axis(16), ir.reduce_axis(64)
    distance = ir.compute((20000, 64), lambda i, j: ir.sum(abs(x[i, d] - centres[j, d]), d), "distance")
    s = schedules.auto(ir.compute((20000,), lambda i: ir.first_min(distance[i, k], k, k).position, "label"), "avx512")
    assert vector_axis(s, distance) == "i" and s.nest(distance).site


@pytest.mark.parametrize("stride", [1, 4])
def test_a_short_window_leaves_the_lanes_to_the_row(stride):
    (x,), a, b = placeholders((40, 400)), ir.reduce_axis(4), ir.reduce_axis(4)
    shape = (36 // stride + 1, 396 // stride + 1)
    box = ir.compute(shape, lambda i, j: ir.sum(x[i * stride + a, j * stride + b], [a, b]), "box")
    s = schedules.auto(box)
    assert vector_axis(s, box) == "j"
    (image,) = integers(x)
    expected = sliding_window_view(image, (4, 4))[::stride, ::stride].sum((2, 3))
    np.testing.assert_array_equal(cinn.build(s, [x])(image)[0], expected)


def blurred(x, name):
    h, w = x.shape

    def element(i, j):
        return ir.exp(sum(x[ir.clamp(i + a, 0, h - 1), ir.clamp(j + b, 0, w - 1)] for a in (-1, 1) for b in (-1, 0, 1)))

    return ir.compute(x.shape, element, name)


@pytest.mark.parametrize("rows", [2048, ir.Dim("rows", 1024)], ids=["static", "free"])
def test_a_large_pipeline_runs_in_tiles_that_fit_in_l2_and_repeat_little(rows):
    s = schedules.auto(blurred(blurred(blurred(*placeholders((rows, 2048)), "first"), "second"), "third"), "avx2")
    tensors = [stmt.tensor for stmt in statements(s.lower().body) if isinstance(stmt, ir.stmt.Allocate)]
    assert max(x.size for x in tensors) * 4 * 2 <= 512 * 1024
    assert min(min(x.shape) for x in tensors) >= 16


def test_a_small_pipeline_is_left_whole():
    assert "compute_at" not in str(schedules.auto(blurred(blurred(*placeholders((64, 64)), "first"), "second")))


def test_the_interior_of_a_stencil_has_no_clamp_along_the_row():
    lines = str(schedules.auto(blurred(*placeholders((64, 512)), "out"), "avx2").lower()).splitlines()
    assert any("out[" in line and "511" not in line and "jo * 8" in line for line in lines)


def test_outputs_with_a_common_producer_share_its_work():
    common = blurred(*placeholders((256, 2048)), "common")
    outputs = [ir.compute(common.shape, lambda i, j, n=n: common[i, j] * n, f"out{n}") for n in (2, 3)]
    s = schedules.auto(outputs)
    assert [stage.name for stage in s.stages] == ["out2", "out3"] and s.nest(outputs[1]).site


def test_an_iteration_to_convergence_runs_in_lanes():
    (x,), steps = placeholders((100,), dtype="int32"), ir.buffer((100,), "int32", "steps")
    with ir.stage((100,)) as (i,):
        n = ir.local((), "int32")
        n[()], steps[i] = x[i], 0
        with ir.repeat_while(n[()] > 1):
            n[()] = ir.select(n[()] % 2 == 0, n[()] // 2, 3 * n[()] + 1)
            steps[i] += 1
    s = schedules.auto(steps)
    assert vector_axis(s, steps) and not s.why_not_vectorized()
    (counted,) = cinn.build(s, [x])(np.arange(100, dtype="int32"))
    assert counted[[0, 1, 2, 3, 6, 27, 97]].tolist() == [0, 0, 1, 7, 8, 111, 118]  # of the Collatz sequence


def test_its_choices_are_knobs():
    (a, b), k = placeholders((256, 256), (256, 256)), ir.reduce_axis(256)
    c = ir.compute((256, 256), lambda i, j: ir.sum(a[i, k] * b[k, j], k), "c")
    s = schedules.auto(c, "avx2", knobs := schedules.Knobs({"tile c": "j by i, packed", "vectors c": 3}))
    assert vector_axis(s, c) == "i" and sizes_of(s, c)[-1] == 24 and not knobs.ignored


def test_its_schedule_can_be_edited():
    (x,) = placeholders((8, 300))
    s = schedules.auto(doubled := ir.compute(x.shape, lambda i, j: x[i, j] * 2))
    s.vectorize(s.loops(doubled)[-1], lanes=4)
    assert str(s).endswith("lanes=4)")
    np.testing.assert_array_equal(cinn.build(s, [x])(*integers(x))[0], integers(x)[0] * 2)


def test_build_schedules_plain_computes_itself():
    (a, b), k = placeholders((40, 30), (30, 50)), ir.reduce_axis(30)
    c = ir.compute((40, 50), lambda i, j: ir.sum(a[i, k] * b[k, j], k))
    np.testing.assert_array_equal(cinn.build(c, [a, b])(*integers(a, b))[0], np.matmul(*integers(a, b)))


def test_precompute_reads_nothing_that_the_formula_would_have_skipped():
    (a, b), k = placeholders((5, 9), (6, 4)), ir.reduce_axis(9)
    c = ir.compute((5, 4), lambda i, j: ir.sum(a[i, k] * (b[k, j] + 1), k, where=k < 6), "c")
    s = schedules.Schedule([c])
    i, j, _ = s.loops(c)
    (packed,) = s.precompute(i, along=j)
    assert packed.shape == (9, 4)
    left, right = integers(a, b)
    np.testing.assert_array_equal(ir.interpret(s.verify([a, b]), left, right)[0], left[:, :6] @ (right + 1))


def test_precompute_refuses_a_part_whose_guard_varies():
    (a, b), k = placeholders((5, 9), (5, 4)), ir.reduce_axis(9)
    s = schedules.Schedule([ir.compute((5, 4), lambda i, j: ir.sum(a[i, k] * b[k, j], k, where=k <= i), "c")])
    i, j, _ = s.loops("c")
    with pytest.raises(cinn.ScheduleError, match=r"no part of the formula that varies with c\.j"):
        s.precompute(i, along=j)


def test_a_copy_takes_steps_of_its_own():
    s = schedules.Schedule([ir.compute((8,), lambda i: i)])
    (loop,), before, other = s.loops(s.outputs[0]), str(s), s.copy()
    other.split(loop, 2)
    assert str(s) == before != str(other)


def test_a_periodic_border_is_peeled_too():
    (x,) = placeholders((6, 200), dtype="int32")
    out = ir.compute(x.shape, lambda i, j: x[(i + 1) % 6, (j - 1) % 200] - x[i, (j + 1) % 200], "out")
    s = schedules.auto(out, "avx2")
    assert any("jo * 8" in line and "% 200" not in line for line in str(s.lower()).splitlines())
    (cells,) = integers(x)
    expected = np.roll(cells, (-1, 1), (0, 1)) - np.roll(cells, -1, 1)
    np.testing.assert_array_equal(cinn.build(s, [x])(cells)[0], expected)


def test_a_colour_matrix_has_pixels_in_the_lanes_and_a_vector_for_each_channel():
    (x, m), k = placeholders((5, 150, 3), (3, 3), dtype="int32"), ir.reduce_axis(3)
    mixed = ir.compute(x.shape, lambda i, j, c: ir.sum(x[i, j, k] * m[c, k], k, where=k != c))
    s = schedules.auto(out := ir.compute(x.shape, lambda i, j, c: mixed[i, j, c] >> 1))
    assert len(s.stages) == 1 and vector_axis(s, out) == "j"
    pixels, matrix = integers(x, m)
    expected = pixels @ (matrix * (1 - np.eye(3, dtype="int32"))).T >> 1
    np.testing.assert_array_equal(cinn.build(s, [x, m])(pixels, matrix)[0], expected)


def test_a_costly_part_that_every_row_repeats_is_computed_once():
    (x,) = placeholders((32, 50))
    s = schedules.auto(ir.compute(x.shape, lambda i, j: x[i, j] * ir.sin(j.astype("float32")), "out"))
    assert [stage.outputs[0].shape for stage in s.stages] == [(50,), (32, 50)]
    np.testing.assert_allclose(cinn.build(s, [x])(*integers(x))[0], integers(x)[0] * np.sin(np.arange(50)), atol=1e-6)


def test_large_results_are_streamed_even_when_rows_are_computed_together():
    (x,) = placeholders((4098, 4098))
    out = ir.compute((4096, 4096), lambda i, j: sum(x[i + a, j + b] for a in range(3) for b in range(3)), "out")
    assert {"s.stream(out)", "s.unroll(ii)"} <= {*str(schedules.auto(out, "avx2")).splitlines()}


def test_a_gather_of_int32_indices_wraps_them_and_reports_the_bad_one():
    (x,), (at,) = placeholders((7, 5)), placeholders((40,), dtype="int32")
    s = schedules.Schedule([out := ir.compute((40,), lambda i: x[at[i], -1 - at[i] % 5])])
    s.vectorize(*s.loops(out))
    gather, (table,), positions = cinn.build(s, [x, at]), integers(x), np.arange(40, dtype="int32") % 14 - 7
    np.testing.assert_array_equal(gather(table, positions)[0], table[positions, -1 - positions % 5])
    positions[21] = -(2**31)
    with pytest.raises(cinn.OutOfRangeError, match="-2147483648"):
        gather(table, positions)


def test_the_tuner_asks_for_tensors_to_be_made_inside_the_kernel():
    (x,) = placeholders((8,))
    out = ir.compute((8,), lambda i: x[i] + 1)
    with pytest.raises(cinn.ArgumentError, match="inside the function"):
        cinn.tune(lambda knobs: (schedules.auto(out, knobs=knobs), [x]), budget=1, progress=False)

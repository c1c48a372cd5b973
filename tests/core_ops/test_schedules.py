"""On a large input each core op has a vector loop, a parallel loop and knobs, except as `docs/core_ops.md` says."""

import pytest

from cinn_py.compiler.pipeline import kernels_of, optimise
from cinn_py.compiler.request import request_for
from cinn_py.ir.lanes import obstacle_to_lanes
from cinn_py.ir.rewriting import statements
from cinn_py.ir.stmt import For, Mode
from cinn_py.schedules.strategy import Knobs
from tests.core_ops.programs import program_of

MATRIX, VECTOR, ROW_IDS = ((1024, 1024), "float32"), ((2**20,), "float32"), ((1024, 1), "int64")
CALLS = {
    "arange": (lambda b: b.arange(0.0, 2.0**20),),
    "argmin": (lambda b, x: b.argmin(x, 0), MATRIX),
    "argmax": (lambda b, x: b.argmax(x, 1), MATRIX),
    "argmax of a vector": (lambda b, x: b.argmax(x, 0), VECTOR),
    "cast": (lambda b, x: b.cast(x, "int32"), MATRIX),
    "clip": (lambda b, x: b.clip(x, 0.0, 1.0), MATRIX),
    "flip": (lambda b, x: b.flip(x), MATRIX),
    "layout_transform": (lambda b, x: b.layout_transform(x, "HW", "WH"), MATRIX),
    "one_hot": (lambda b, i: b.one_hot(i, 100), ((8192, 1), "int64")),
    "repeat": (lambda b, x: b.repeat(x, 3, 1), MATRIX),
    "sort": (lambda b, x: b.sort(x), MATRIX),
    "sort of a vector": (lambda b, x: b.sort(x), VECTOR),
    "split": (lambda b, x: b.split(x, 2, 1), MATRIX),
    "squeeze": (lambda b, x: b.squeeze(x), ((1, 2**20), "float32")),
    "gather": (lambda b, x, i: b.take(x, i), MATRIX, ROW_IDS),
    "gather_nd": (lambda b, x, i: b.gather_nd(x, i), MATRIX, ROW_IDS),
    "scatter": (lambda b, x, i: b.scatter(x, i, 1.0, 1), MATRIX, ROW_IDS),
    "scatter_nd": (lambda b, x, i: b.scatter_nd(x, i, 1.0), MATRIX, ROW_IDS),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_core_op_is_vectorised_and_threaded(name):
    request, knobs = request_for(program_of(*CALLS[name]), None, None, 2, False, None), Knobs()
    schedule, inputs = kernels_of(optimise(request))[1][0].schedule(knobs, request.cpu)
    function = schedule.lower(inputs)
    loops = [stmt for stmt in statements(function.body) if isinstance(stmt, For)]
    assert any(loop.mode is Mode.VECTOR and not obstacle_to_lanes(loop) for loop in loops)
    parallel = [loop for loop in loops if loop.mode is Mode.PARALLEL]
    assert parallel and parallel[0].end.lo >= 8
    assert knobs.declared or name == "sort of a vector"


@pytest.mark.parametrize("call", [CALLS["one_hot"], (lambda b, x: b.broadcast_to(x, (1024, 100)), ROW_IDS)])
def test_a_broadcast_along_the_rows_is_not_tiled_like_a_transpose(call):
    request = request_for(program_of(*call), None, None, 2, False, None)
    function = kernels_of(optimise(request))[1][0].function(Knobs(), request.cpu)
    (lanes,) = [stmt for stmt in statements(function.body) if isinstance(stmt, For) and stmt.mode is Mode.VECTOR]
    assert lanes.end.lo == 100

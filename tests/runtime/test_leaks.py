"""A service that keeps loading or compiling does not grow."""

import gc
import weakref

import cinn_py as cinn
from cinn_py import ir, schedules
from cinn_py.codegen.backend import optimised_llvm
from cinn_py.frontend.builder import Builder
from cinn_py.target import host
from tests.graph.running import compiled
from tests.runtime.allocations import allocated_bytes


def bytes_left_by(action, times=64):
    counts = []
    for _ in ("warm up", "measure"):
        for _ in range(times):
            action()
        gc.collect()
        counts.append(allocated_bytes())
    return (counts[1] - counts[0]) / times


def test_loading_leaves_nothing_and_older_code_still_runs(tmp_path):
    (executable := compiled(lambda b, x: x + 1, (1,))).save(tmp_path / "net.cinn")
    assert bytes_left_by(lambda: cinn.load(tmp_path / "net.cinn")) < 2000
    assert executable([1.0])[0] == 2


def test_the_passes_of_llvm_are_freed():
    assert bytes_left_by(lambda: optimised_llvm("define void @f() { ret void }", host())) < 3000  # llvmlite keeps 1,500


def test_computes_go_with_their_graph_or_schedule():
    b = Builder()
    graph = b.reduce_sum(b.input("x", [13, 1021], "float32"), 1)
    x, k = ir.placeholder([4], "float32"), ir.reduce_axis(4)
    total = ir.compute([], lambda: ir.sum(x[k], k))
    cinn.compile(b.build([("y", graph)]))
    cinn.build(schedules.Schedule([total]), [x])
    references = [weakref.ref(graph.node.traced.outputs[0]), weakref.ref(total)]
    b = graph = total = None
    gc.collect()
    assert [reference() for reference in references] == [None, None]

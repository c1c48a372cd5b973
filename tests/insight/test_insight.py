"""`profile`, `inspect` and `verify`, from Python and as commands."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import cinn_py as cinn
from cinn_py import ir, ops, schedules
from cinn_py.cli import main
from cinn_py.compiler.samples import relative_error
from cinn_py.demo import MODEL_PATH
from cinn_py.frontend.builder import Builder
from cinn_py.graph.nodes import apply
from cinn_py.graph.passes import algebra
from cinn_py.insight.roofline import Limits

MODEL = [str(MODEL_PATH), "--shape", "image=2,1,8,8"]


def layered():
    """Four dense layers, and at the end of the third a sine."""
    b, rng = Builder(), np.random.default_rng(0)
    x = b.input("x", [6, 16], "float32")
    for number in range(1, 5):
        with b.layer(f"dense{number}"):
            x = b.relu(b.matmul(x, rng.normal(size=(16, 16)).astype("float32")))
            x = b.sin(x) if number == 3 else x
    return b.build([("y", x)])


def command(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_profile_holds_each_kernel_against_the_nearer_limit(monkeypatch):
    monkeypatch.setattr(
        "cinn_py.insight.profiling.limits", lambda _: Limits(1e9, ((100, 8e9), (1000, 4e9), (10**6, 1)))
    )
    monkeypatch.setattr(cinn.Executable, "time_steps", lambda *_, repeats: [1e-5, 2e-5])
    b = Builder()
    with b.layer("dense"):
        y = b.matmul(b.input("x", [ir.Dim("n"), 16], "float32"), np.ones((16, 16), "float32"))
    with b.layer("turn"):
        program = b.build([("y", y), ("z", b.flip(y, 0))])
    profile = cinn.profile(program, np.ones((10, 16), "float32"))
    dense, turn = profile.kernels
    assert (dense.layers, turn.layers) == (("dense",), ("turn",))
    assert (dense.gflops, dense.share_of_limit) == pytest.approx((2 * 10 * 16 * 16 / 1e-5 / 1e9,) * 2)
    assert (turn.gbytes, turn.share_of_limit) == pytest.approx((1280 / 2e-5 / 1e9, 1280 / 2e-5 / 4e9))
    assert "turn" in profile.table(1) and "dense" not in profile.table(1)
    at_hint, _ = cinn.profile(cinn.compile(program)).kernels
    assert (dense.shape, at_hint.shape) == ("float32[10, 16]", "float32[64, 16]")
    assert at_hint.gflops == pytest.approx(6.4 * dense.gflops)


def test_the_profile_command_writes_a_table_a_trace_and_a_roofline(tmp_path):
    trace, roofline = tmp_path / "trace.json", tmp_path / "roofline.svg"
    result = command("profile", *MODEL, "--threads", "1", "--trace", str(trace), "--roofline", str(roofline))
    assert "/Sequential/Linear/" in result.stdout and "Limits on 1 thread" in result.stdout
    events = json.loads(trace.read_text())["traceEvents"]
    assert f"{len(events)} kernels in" in result.stdout
    assert [event["ts"] for event in events[1:]] == pytest.approx([e["ts"] + e["dur"] for e in events[:-1]])
    assert "<svg" in roofline.read_text()


def test_inspect_shows_the_kernels_that_compile_makes_at_every_level():
    inspection = cinn.inspect(layered())
    steps = cinn.compile(layered()).steps
    assert [(kernel.name, kernel.layers) for kernel in inspection.kernels] == [(s.kernel, s.layers) for s in steps]
    kernel = next(kernel for kernel in inspection.kernels if "dense3" in kernel.layers)
    assert f": {kernel.name}\n" in inspection.graph and "= sin(%" in inspection.graph
    assert "s.vectorize(" in kernel.schedule and " in vector(" in kernel.loops
    assert "x float>" in kernel.llvm and f"{kernel.name}:" in kernel.assembly


@pytest.mark.parametrize(("kind", "interleave"), [("copy", 1), ("exp", 4), ("sum", 8)])
def test_inspect_shows_the_lanes_and_the_interleaving_that_were_chosen(kind, interleave):
    def kernel(*options):
        x, k = ir.placeholder([1024], name="x"), ir.reduce_axis(1024, "i")
        formula = {"copy": lambda i: x[i], "exp": lambda i: ir.exp(x[i]), "sum": lambda: ir.sum(x[k], k)}[kind]
        s = schedules.Schedule([y := ir.compute([] if kind == "sum" else [1024], formula, "y")])
        s.vectorize(*s.loops(y), *options)
        return cinn.inspect(s, target="avx2").kernels[0]

    automatic, spelled_out = kernel(), kernel(8, interleave)
    assert automatic.vectorisation.endswith(f"i takes lanes=8, interleave={interleave}")
    assert "takes" not in spelled_out.vectorisation and automatic.llvm == spelled_out.llvm


def test_inspect_says_why_a_loop_is_not_vectorised():
    x, k = ir.placeholder([8, 32]), ir.reduce_axis(32, "k")
    total = ir.compute([8], lambda i: ir.sum(x[i, k], k), "total")
    s = schedules.Schedule([doubled := ir.compute([8], lambda i: 2 * total[i], "doubled")])
    s.compute_at(total, *s.loops(doubled))
    s.vectorize(*s.loops(doubled))
    lines = cinn.inspect(s).kernels[0].vectorisation
    assert "total: not vectorised: the schedule does not ask for it; try vectorize on k" in lines
    assert "i is not vectorised: each step has a total of its own" in lines

    b = Builder()
    scatter = b.build([("y", b.scatter(x := b.input("x", [100], "int32"), x, x))])
    assert "depends on the last" in "".join(kernel.vectorisation for kernel in cinn.inspect(scatter).kernels)


def test_the_inspect_command_shows_one_kernel_or_the_graph():
    shown = command("inspect", *MODEL, "--kernel", "2", "--show", "loops", "--show", "assembly").stdout
    assert shown.count("--- ") == 2 and "--- assembly of kernel 2" in shown and "\ndef " in shown
    assert command("inspect", *MODEL, "--show", "graph").stdout.startswith("input image: float32[2, 1, 8, 8]")
    assert command("inspect", *MODEL, "--kernel", "99").exit_code == 2


def test_verify_names_the_layer_that_a_faulty_rewrite_spoils(monkeypatch, tmp_path):
    assert cinn.verify(layered())
    monkeypatch.setenv("CINN_PY_CACHE", str(tmp_path))  # the cache cannot know of the fault
    monkeypatch.setitem(algebra.RULES, ops.sin, [lambda node, _: apply(ops.cos, *node.operands)])
    result = cinn.verify(layered(), np.ones((6, 16), "float32"))
    assert not result
    assert (result.layer, result.op) == ("dense3", "sin") and "sin in dense3" in str(result)
    assert cinn.verify(layered(), exact=True)


def test_the_verify_command_fails_only_beyond_the_tolerance():
    assert command("verify", *MODEL).exit_code == 0
    strict = command("verify", *MODEL, "--tolerance", "0")  # folding a batch norm changes the last bits
    assert strict.exit_code == 1 and "in /Sequential/Sequential/" in strict.stdout


@pytest.mark.parametrize(
    ("actual", "expected", "distance"),
    [
        ([1.0, np.nan, np.inf, -4.0], [2.0, np.nan, np.inf, -4.0], 0.25),
        ([np.nan, 1.0], [1.0, 1.0], np.inf),
        ([1.0, 1.0], [np.nan, 1.0], np.inf),
        ([-np.inf], [np.inf], np.inf),
        ([1e-30], [0.0], np.inf),
        ([0.0], [0.0], 0),
        (1.0, 2.0, 0.5),
        ([], [], 0),
        ([10**6], [10**6 + 1], np.inf),
    ],
)
def test_departure(actual, expected, distance):
    assert relative_error(np.array(actual), np.array(expected)) == distance


def test_inspect_shows_the_graph_after_any_pass():
    listings = {
        name: command("inspect", *MODEL, "--after", name).output for name in ("layout", "simplify", "select", "fold")
    }
    assert listings["layout"].count("transpose(") > listings["simplify"].count("transpose(")
    assert " conv(" in listings["layout"] and " conv(" not in listings["select"]
    assert "pack_filters(" in listings["select"] and "pack_filters(" not in listings["fold"]
    with pytest.raises(cinn.ArgumentError, match="layout, simplify"):
        cinn.inspect(layered(), after="tiling")

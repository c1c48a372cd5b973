"""The tools look at the very build that `compile` makes: with free dimensions, hints and a target, or as saved."""

import dataclasses
import json
import re

import numpy as np
import pytest
from click.testing import CliRunner

import cinn_py as cinn
from cinn_py import ir
from cinn_py.cli import main
from cinn_py.compiler import records
from cinn_py.demo import MODEL_PATH
from cinn_py.frontend.builder import Builder
from cinn_py.insight.roofline import Limits
from cinn_py.target import TARGETS, host

HINTS = {"x": (40, 16)}
BASELINE, FOREIGN = ("x86-64", "aarch64") if host().is_x86 else ("aarch64", "x86-64")


@pytest.fixture(autouse=True)
def known_limits(monkeypatch):
    monkeypatch.setattr("cinn_py.insight.profiling.limits", lambda _: Limits(1e9, ((10**6, 1e9),)))


def dense():
    b = Builder()
    x = b.input("x", [ir.Dim("n", hint=1), 16], "float32")
    y = b.matmul(b.concat([x, b.relu(x)]), np.ones((16, 64), "float32"))
    return b.build([("y", b.softmax(y, 1))])


def sliced():
    b = Builder()
    x, n = b.input("x", [ir.Dim("length", hint=8)], "float32"), b.input("n", [], "int64")
    head = b.strided_slice(x, 0, 0, b.size_from(n), 1)
    (y,) = b.cond(b.greater(n, 4), lambda: [b.exp(head)], lambda: [b.masked_select(x, b.greater(x, 0.0))])
    return b.build([("head", head), ("twice", b.concat([head, head])), ("again", b.sin(head)), ("y", y)])


def output_of(*words):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_work_is_counted_at_the_sizes_of_the_run():
    kernels = cinn.profile(dense(), {"x": np.ones((7, 16), "float32")}, hints=HINTS, threads=1, repeats=1).kernels
    (product,) = [kernel for kernel in kernels if "matmul" in kernel.name]
    assert product.shape == "float32[14, 64]"
    assert product.gflops * 1e9 * product.seconds == pytest.approx(2 * 14 * 16 * 64)
    softmax = kernels[-1]
    assert softmax.gbytes * 1e9 * softmax.seconds == pytest.approx(2 * 14 * 64 * 4)


@pytest.mark.parametrize(("make", "options"), [(dense, {"hints": HINTS, "target": BASELINE}), (sliced, {})])
def test_a_program_its_executable_and_its_file_are_numbered_alike(make, options, tmp_path):
    program = make()
    executable = cinn.compile(program, threads=1, **options)
    executable.save(tmp_path / "net.cinn")
    loaded = cinn.load(tmp_path / "net.cinn", threads=1)
    names = [step.kernel for step in executable.steps]
    assert loaded.hints == executable.hints == options.get("hints", {"x": (8,), "n": ()})
    loops = []
    for subject, given in [(program, options | {"threads": 1}), (executable, {}), (loaded, {})]:
        kernels = cinn.inspect(subject, **given).kernels
        loops.append([kernel.loops for kernel in kernels])
        assert [kernel.name for kernel in kernels] == names
        assert [kernel.name for kernel in cinn.profile(subject, repeats=1, **given).kernels] == names
        assert cinn.verify(subject, **given)
    assert loops[0] == loops[1] == loops[2]
    for tool in (cinn.inspect, cinn.profile, cinn.verify):
        with pytest.raises(cinn.ArgumentError, match="already compiled; give `exact` to `compile`"):
            tool(loaded, exact=True)


def test_any_target_can_be_inspected_but_only_one_that_runs_here_measured():
    assembly = cinn.inspect(dense(), target="aarch64").kernels[-1].assembly
    assert re.search(r"v\d+\.4s", assembly)
    for tool in (cinn.profile, cinn.verify, cinn.tune):
        with pytest.raises(cinn.UnsupportedError, match="cannot run code for"):
            tool(dense(), target=FOREIGN)


def test_cinns_host_target_means_this_processor():
    default, named = (cinn.compile(dense(), target=target) for target in (None, cinn.DefaultHostTarget()))
    assert named._origin.cpu == host() and named.steps == default.steps
    with pytest.raises(cinn.UnsupportedError, match="CPU only"):
        cinn.compile(dense(), target=cinn.Target(arch=cinn.Target.Arch.NVGPU))
    other = cinn.Target.Arch.ARM if host().is_x86 else cinn.Target.Arch.X86
    with pytest.raises(cinn.ArgumentError, match="name one of x86-64"):
        cinn.compile(dense(), target=cinn.Target(arch=other))


def test_a_size_from_data_has_a_short_name():
    program = sliced()
    executable = cinn.compile(program, threads=1)
    head, twice, again, y = (spec.shape[0] for spec in program.outputs)
    assert all(re.fullmatch(r"\?\d+", name) for name in (head, twice, y))
    assert head == again and len({head, twice, y}) == 3
    assert executable.outputs == program.outputs
    assert f"float32[{twice}]" in cinn.inspect(program).graph
    assert any(step.shape == f"float32[{head}]" for step in executable.steps)
    assert not re.search(r"(min|max|select)\([^%]*\?", "\n".join(step.shape for step in executable.steps))


def test_records_tuned_with_hints_and_a_target_apply_to_that_build(tmp_path, monkeypatch):
    monkeypatch.setattr("cinn_py.tuning.search.Search.propose", lambda self: None)
    path, options = tmp_path / "records.jsonl", {"hints": HINTS, "target": BASELINE, "threads": 1}
    with pytest.raises(cinn.ShapeError, match=r"needs \[40, 16\]"):
        cinn.tune(dense(), np.ones((3, 16), "float32"), **options)
    cinn.tune(cinn.compile(dense(), **options), budget=600, records=path, progress=False)
    found = records.read(path)
    assert {record.cpu for record in found} == {records.cpu_name(TARGETS[BASELINE])}

    (number, product), *_ = (pair for pair in enumerate(cinn.inspect(dense(), **options).kernels) if pair[1].options)
    knob, choices = next(pair for pair in product.options.items() if len(pair[1]) > 1)
    (record,) = [record for record in found if record.kernel.startswith(f"{product.name} ")]
    records.append(path, [dataclasses.replace(record, knobs={knob: choices[1]})])
    tuned = cinn.compile(dense(), records=path, **options)
    assert cinn.inspect(tuned).kernels[number].knobs[knob] == choices[1]
    images = tuned._image, cinn.compile(dense(), **options)._image
    assert len({(image.code, *image.parts) for image in images}) == 2
    with pytest.warns(cinn.RecordWarning, match="same shapes and hints"):
        cinn.compile(dense(), records=path, target=BASELINE)


def test_the_commands_share_one_build_and_take_its_file(tmp_path):
    saved, trace, options = tmp_path / "net.cinn", tmp_path / "trace.json", ["--hint", "image=5,1,8,8"]
    output_of("compile", MODEL_PATH, "-o", saved, *options)
    names = [step.kernel for step in cinn.load(saved).steps]
    for model in ([MODEL_PATH, *options], [saved]):
        assert "Random input image: float32[5, 1, 8, 8]" in output_of("run", *model, "--repeats", 1)
        assert "float32[5, 10]" in output_of("profile", *model, "--trace", trace)
        assert [event["name"] for event in json.loads(trace.read_text())["traceEvents"]] == names
        assert re.findall(r"--- knobs of kernel \d+: (\w+)", output_of("inspect", *model, "--show", "knobs")) == names
        assert "float32[batch, 10]" in output_of("inspect", *model, "--time")
        assert "within the tolerance" in output_of("verify", *model)
    assert "float32[9, 10]" in output_of("profile", saved, "--shape", "image=9,1,8,8")
    refusal = CliRunner().invoke(main, ["profile", str(saved), *options])
    assert "already compiled; give --hint to `compile`" in refusal.stderr

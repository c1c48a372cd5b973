"""A CNN and the ops give the right results on every target that can run here."""

import re
import subprocess
import sys
from dataclasses import replace

import pytest
from numpy.testing import assert_allclose

import cinn_py as cinn
from cinn_py.codegen.backend import assembly
from cinn_py.compiler.export_c import emit_c
from cinn_py.compiler.pipeline import Compilation, link_graph
from cinn_py.compiler.request import request_for
from cinn_py.demo import MODEL_PATH, load_samples
from cinn_py.specs import numpy_dtype
from cinn_py.target import TARGETS, host
from tests.deployment.native import emulator, linked, outputs_of
from tests.deployment.record import sample_program
from tests.ops.cases import Cases
from tests.ops.rows import ROWS
from tests.ops.sampling import EFFORT, SMALL, Draw

SAMPLES = load_samples()
IMAGES, PROBABILITIES = SAMPLES.images[:7], SAMPLES.paddle_probabilities[:7]
SHARES = 8
"""Of the table of ops. Each unit of effort tries one more."""


@pytest.fixture(scope="module")
def program():
    return cinn.load_paddle_model(MODEL_PATH)


def check(results):
    assert_allclose(results[0], PROBABILITIES, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("target", ["x86-64", "avx2", "aarch64"])
def test_on_the_oldest_processor_of_each_family(program, target, tmp_path):
    command = emulator(target)
    emit_c(request_for(program, None, None, None, False, None, target=target), tmp_path / "net")
    check(outputs_of([*command, linked(tmp_path, target=target)], [IMAGES], ["float32"]))


@pytest.mark.parametrize("share", range(min(EFFORT, SHARES)))
@pytest.mark.parametrize("target", ["x86-64", "aarch64"])
def test_ops_match_their_references(target, share, tmp_path):
    command, cases = emulator(target), Cases()
    for name, row in list(ROWS.items())[share::SHARES]:
        for case, dtype in enumerate(["float32", Draw(name).pick(row.dtypes)]):
            if dtype in row.dtypes:
                cases.call(row, row.sample(Draw((name, target, case), dtype, SMALL)), dtype)
    program = cases.builder.build([(f"y{i}", value) for i, (value, _, _) in enumerate(cases.outputs)])
    emit_c(request_for(program, None, None, None, False, None, target=target), tmp_path / "net")
    dtypes = [numpy_dtype(spec.dtype) for spec in program.outputs]
    cases.check(outputs_of([*command, linked(tmp_path, target=target)], cases.arrays, dtypes))


def test_avx512_assembles_to_wide_registers(program):
    request = request_for(program, None, None, None, False, None, target="avx512")
    image = link_graph(Compilation(request)).image(request.cpu, assemble=lambda *module: assembly(*module).encode())
    assert re.search(rb"vfmadd\w+ps\s.*%zmm", image.code)


def test_the_schedules_of_avx512_run_on_any_processor(program):
    """LLVM makes wide vectors out of narrow ones."""
    wide = TARGETS["avx512"]
    target = wide if wide.runs_here else replace(host(), vector_bytes=wide.vector_bytes, registers=wide.registers)
    check(cinn.compile(program, target=target)(IMAGES))


@pytest.mark.skipif(EFFORT == 1, reason="emulating Python is slow; set CINN_PY_TEST_EFFORT=2")
@pytest.mark.skipif(not TARGETS["avx2"].runs_here, reason="this machine's Python is not for x86-64 with AVX2")
def test_python_on_a_processor_without_avx_rebuilds_a_file(tmp_path):
    cinn.compile(sample_program(), target="avx2").save(tmp_path / "net.cinn")
    script = "import cinn_py; print(cinn_py.load('net.cinn')([[[[1, 2]]]])[0].tolist())"
    command = [emulator("x86-64")[0], "-cpu", "Nehalem", sys.executable, "-c", script]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "[[3.0, 0.0], [6.0, 0.0]]\n"


def test_an_unknown_target_lists_the_known_ones(program):
    with pytest.raises(cinn.ArgumentError, match="x86-64, avx2, avx512, aarch64"):
        cinn.compile(program, target="pentium")

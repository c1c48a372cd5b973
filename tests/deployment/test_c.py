"""`--emit c`."""

import subprocess

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import cinn_py as cinn
from cinn_py import ir, schedules
from cinn_py.cli import main
from cinn_py.compiler.export_c import emit_c
from cinn_py.compiler.request import request_for
from cinn_py.demo import MODEL_PATH, load_samples
from cinn_py.frontend.builder import Builder
from tests.deployment.native import linked, outputs_of, tool
from tests.deployment.record import log_program

HOSTILE = '*/ "; \\ ??/ %n $name\n#error 图'


def emit(program, path):
    emit_c(request_for(program, None, None, None, False, None), path)


def test_a_c_program_gets_the_bits_that_python_does(tmp_path, monkeypatch):
    result = CliRunner().invoke(main, ["compile", str(MODEL_PATH), "--emit", "c", "-o", str(tmp_path / "net")])
    assert result.exit_code == 0, result.output
    assert sorted(file.name for file in tmp_path.iterdir()) == ["net.h", "net.o"]
    program, images = linked(tmp_path), load_samples().images[:99]
    expected = cinn.compile(cinn.load_paddle_model(MODEL_PATH))(images)
    assert_array_equal(outputs_of([program], [images], ["float32"]), expected)
    monkeypatch.setenv("IN_CHILD", "1")
    assert_array_equal(outputs_of([program], [images], ["float32"]), expected)
    assert outputs_of([program], [images[:, :, :7]], []) == "image has the wrong shape"


def test_loops_sizes_from_data_faults_and_hostile_names(tmp_path):
    b = Builder()
    x, n = b.input(HOSTILE, [ir.Dim(HOSTILE)], "float32"), b.input("n", [], "int64")
    with b.layer(HOSTILE):
        picked = b.take(x, n, 0)
    _, grown = b.while_loop(b.greater(n, 0), [n, x], lambda i, y: (b.greater(i, 1), [i - 1, b.concat([y, y + 1])]))
    emit(b.build([("picked", picked), (HOSTILE, grown)]), tmp_path / "net")
    program, given = linked(tmp_path), np.array([5, 6, 7], "float32")
    picked, grown = outputs_of([program], [given, np.int64(2)], ["float32", "float32"])
    assert (picked.tolist(), grown.tolist()) == (7, [5, 6, 7, 6, 7, 8, 6, 7, 8, 7, 8, 9])
    error = outputs_of([program], [given, np.int64(3)], [])
    assert error == f"take in {HOSTILE}: index 3 is out of range for an axis of 3"


def test_two_models_link_into_one_cpp_program(tmp_path):
    for name, factor in ("twice", 2), ("ten-times", 10):
        b = Builder()
        emit(b.build([("y", b.input("x", [], "int32") * factor)]), tmp_path / f"{name}.o")
    (tmp_path / "main.cc").write_text("""
        #include "twice.h"
        #include "ten-times.h"
        int main() {
            int x = 3;
            twice_session s = {}; twice_tensor a = {&x, {}}, b;
            if (twice_run(&s, &a, &b)) return 1;
            ten_times_session t = {}; ten_times_tensor c = {b.data, {}}, d;
            return ten_times_run(&t, &c, &d) ? 1 : *(int *)d.data;
        }""")
    files = ["main.cc", "twice.o", "ten-times.o"]
    subprocess.run([tool("g++"), "-Wall", "-Werror", *files, "-lpthread"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 60
    with pytest.raises(cinn.ArgumentError, match="C names"):
        emit(b.build([]), tmp_path / "1st")


def test_a_c_program_updates_its_inputs_unless_they_overlap(tmp_path):
    b = cinn.NetBuilder()
    x, y = (b.create_input("int32", [2], name) for name in "xy")
    b.foreach_add([x], [y], 10, inplace=True)
    b.negative(y)
    emit(b.build(), tmp_path / "step")
    (tmp_path / "main.c").write_text("""
        #include "step.h"
        int main(void) {
            int data[] = {1, 2, 3, 4};
            step_session s = {0};
            step_tensor apart[] = {{data, {2}}, {data + 2, {2}}}, overlapping[] = {{data, {2}}, {data + 1, {2}}}, out;
            if (step_run(&s, apart, &out) || !step_run(&s, overlapping, &out)) return 1;
            return printf("%d %d %s", data[0], data[1], s.error) < 0;
        }""")
    subprocess.run([tool("gcc"), "-Wall", "-Werror", "main.c", "step.o", "-lpthread"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"]) == b"31 42 x is updated in place, but overlaps another input"


@pytest.mark.parametrize("name", ["cinn_run", "llvm.trap", "memset", HOSTILE + "\0"])
def test_a_kernels_name_is_only_a_name(name):
    x = ir.placeholder([3], "int32", name=name)
    kernel = cinn.build(schedules.Schedule([ir.compute([3], lambda i: x[i] + 1, name=name)]), [x])
    assert kernel([1, 2, 3])[0].tolist() == [2, 3, 4]


def test_each_session_has_its_own_state(tmp_path):
    emit(log_program(), tmp_path / "log")
    (tmp_path / "main.c").write_text("""
        #include "log.h"
        static void append(log_session *session, float x) {
            float row[] = {x, 0};
            log_tensor input = {row, {2}}, output;
            if (log_run(session, &input, &output)) printf("refused ");
            else printf("%g ", *(float *)output.data);
            free(output.data);
        }
        int main(void) {
            log_session first = {0}, second = {0};
            append(&first, 1);
            if (log_copy_state(&second, &first)) return 1;
            append(&first, 2), append(&first, 4), append(&first, 8), append(&second, 16);
            if (log_reset_state(&first)) return 1;
            append(&first, 32);
            log_close(&first), log_close(&second);
        }""")
    subprocess.run([tool("gcc"), "-Wall", "-Werror", "main.c", "log.o", "-lpthread"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"]) == b"101 103 107 refused 117 132 "

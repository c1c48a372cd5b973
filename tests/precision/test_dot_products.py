"""Integer products equal NumPy's on every target, and use the instruction that the table promises."""

import re
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cinn_py as cinn
from cinn_py import ir, schedules
from cinn_py.codegen.backend import assembly
from cinn_py.compiler.assembly import kernel_program
from cinn_py.compiler.export_c import emit_c
from cinn_py.compiler.request import request_for
from cinn_py.runtime.executable import Executable
from cinn_py.target import TARGETS, host
from tests.deployment.native import emulator, linked, outputs_of

RUNNABLE = {name: cpu for name, cpu in TARGETS.items() if cpu.runs_here}
if "avx512vnni" in host().features:  # the same instructions as AVX-VNNI's, in another encoding
    RUNNABLE["vnni in 256 bits"] = replace(host(), vector_bytes=32, registers=16)
FORMS = {
    "uint8 by int8": ("uint8", "int8", None),
    "int8 by int8": ("int8", "int8", None),
    "uint8 by uint8": ("uint8", "uint8", None),
    "int8 by int16": ("int8", "int16", None),
    "int16 by int16": ("int16", "int16", None),
    "uint8 by halved int8": ("uint8", "int8", lambda x: x >> 1),
}


def extremes(shape, dtype, seed=0):
    """The first two rows are all the least and all the greatest value. Most other elements are one of those."""
    rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
    x = rng.integers(3 * limits.min - limits.max, 3 * limits.max, shape).clip(limits.min, limits.max)
    x[..., 0, :], x[..., 1, :] = limits.min, limits.max
    return x.astype(dtype)


def exact_product(x, y):
    return (x.astype("int64") @ y.astype("int64")).astype("int32")


def products(depth, columns):
    """One schedule of every form, with its inputs. The right operand is [columns, depth]."""
    inputs, outputs = [], []
    for left, right, change in FORMS.values():
        a, b, k = ir.placeholder((3, depth), left), ir.placeholder((columns, depth), right), ir.reduce_axis(depth)

        def element(i, j, a=a, b=b, k=k, change=change or (lambda x: x)):
            return ir.sum(a[i, k].astype("int32") * change(b[j, k]).astype("int32"), k)

        inputs += [a, b]
        outputs.append(ir.compute((3, columns), element))
    return schedules.Schedule(outputs), inputs


def tensorized(depth, columns, along_sum=False):
    s, inputs = products(depth, columns)
    for output in s.outputs:
        _, j, k = s.loops(output)
        quads, quad = s.split(k, 4)
        s.tensorize(quad)
        s.vectorize(quads if along_sum else j)
    return s.verify(inputs)


def check(run, depth, columns):
    pairs = [(extremes((3, depth), a), extremes((columns, depth), b, 1)) for a, b, _ in FORMS.values()]
    results = run(*(x for pair in pairs for x in pair))
    for (name, (*_, change)), (a, b), result in zip(FORMS.items(), pairs, results, strict=True):
        assert_array_equal(result, exact_product(a, (change(b) if change else b).T), name)


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize(("depth", "columns", "along_sum"), [(12, 21, False), (90, 2, True)])
def test_tensorized_sums_are_exact(target, depth, columns, along_sum):
    function = tensorized(depth, columns, along_sum)
    check(Executable(kernel_program(function).image(RUNNABLE[target]), 1), depth, columns)


def test_the_interpreter_agrees_and_a_free_depth_is_guarded():
    function = tensorized(ir.Dim("depth"), 5)
    compiled = Executable(kernel_program(function).image(host()), 1)
    check(lambda *arrays: ir.interpret(function, *arrays), 6, 5)
    for depth in 1, 6, 11:
        check(compiled, depth, 5)


@pytest.mark.parametrize(
    ("target", "instructions"),
    [
        ("x86-64", {"pmaddwd"}),
        ("avx2", {"vpmaddwd", "vpmaddubsw"}),
        ("avx2-vnni", {"{vex}\tvpdpbusd", "{vex}\tvpdpwssd"}),
        ("avx512-vnni", {"vpdpbusd", "vpdpwssd"}),
        ("aarch64-dotprod", {"sdot", "udot"}),
    ],
)
def test_each_target_gets_its_instructions(target, instructions):
    linked_kernel = kernel_program(tensorized(4, 16))
    code = linked_kernel.image(TARGETS[target], assemble=lambda *module: assembly(*module).encode()).code.decode()
    assert instructions <= set(re.findall(r"^\t((?:\{vex\}\t)?\w+)", code, re.MULTILINE))


def matmuls(cases):
    """A program of a matmul for each (left, right, whether that is a constant, result dtype)."""
    b, arrays, outputs = cinn.Builder(), [], []
    for left, right, is_constant, dtype in cases:
        operands = []
        for array, is_fed in (left, True), (right, not is_constant):
            operands.append(b.input(f"x{len(arrays)}", array.shape, array.dtype.name) if is_fed else b.constant(array))
            arrays += [array] * is_fed
        outputs.append((f"y{len(outputs)}", operands[0].astype(dtype) @ operands[1].astype(dtype)))
    return b.build(outputs), arrays, [exact_product(x, y).astype(dtype) for x, y, _, dtype in cases]


MATMULS = [
    (extremes((7, 38), "uint8"), extremes((21, 38), "int8").T.copy(), True, "int32"),
    (extremes((7, 40), "int8"), extremes((21, 40), "uint8").T.copy(), False, "int32"),
    (extremes((5, 8), "uint8"), extremes((8, 8), "int8").clip(-64, 64).T.copy(), True, "int32"),
    (extremes((5, 8), "uint8"), extremes((8, 8), "int8").clip(-65, 65).T.copy(), True, "int32"),
    (extremes((2, 9, 14), "int16"), extremes((2, 14, 9), "int8"), False, "int32"),
    (extremes((5, 8), "int8"), extremes((8, 8), "int8"), False, "int8"),
]


@pytest.mark.parametrize("target", [None, *(name for name in ("avx2", "avx2-vnni") if name in RUNNABLE)])
def test_integer_matmuls_are_exact(target):
    program, arrays, expected = matmuls(MATMULS)
    for result, wanted in zip(cinn.compile(program, target=target)(*arrays), expected, strict=True):
        assert_array_equal(result, wanted, strict=True)


def test_integer_matmuls_are_exact_with_sdot(tmp_path):
    (program, arrays, expected), target = matmuls(MATMULS[:2] + MATMULS[4:5]), "aarch64-dotprod"
    command = emulator(target)
    emit_c(request_for(program, None, None, None, False, None, target=target), tmp_path / "net")
    results = outputs_of([*command, linked(tmp_path, target=target)], arrays, ["int32"] * 3)
    for result, wanted in zip(results, expected, strict=True):
        assert_array_equal(result, wanted)


def test_vpmaddubsw_is_only_for_weights_that_cannot_saturate():
    programs = [matmuls([case])[0] for case in MATMULS[2:4]]
    assert ["vpmaddubsw" in cinn.inspect(x, target="avx2").kernels[-1].assembly for x in programs] == [True, False]


@pytest.mark.parametrize(("rows", "columns", "depth"), [(20, 40, 30), (1, 3, 200)])
def test_the_automatic_scheduler_tensorizes_a_users_contraction(rows, columns, depth):
    a, b, k = ir.placeholder((rows, depth), "uint8"), ir.placeholder((columns, depth), "int8"), ir.reduce_axis(depth)
    wide = ir.compute(b.shape, lambda j, r: b[j, r].astype("int32"))
    c = ir.compute((rows, columns), lambda i, j: ir.sum((a[i, k].astype("int32") - 3) * wide[j, k], k))
    s = schedules.auto([c], "avx2")
    x, y = extremes((rows + 1, depth), "uint8")[1:], extremes(b.shape, "int8")
    assert "s.tensorize(" in str(s) and "dot(" in str(s.lower())
    assert_array_equal(cinn.build(s, [a, b])(x, y)[0], exact_product(x.astype(int) - 3, y.T))


@pytest.mark.parametrize(
    ("dtype", "depth", "position", "message"),
    [
        ("int8", 4, 0, "not a loop of an ir.sum"),
        ("int8", 100, 1, "split it by 4"),
        ("int32", 4, 1, "values that fit in int16"),
        ("uint16", 4, 1, "values that fit in int16"),
    ],
)
def test_tensorize_refuses_what_is_no_short_dot_product(dtype, depth, position, message):
    a, k = ir.placeholder((8, depth), dtype), ir.reduce_axis(depth)
    c = ir.compute((8,), lambda i: ir.sum(a[i, k].astype("int32") * a[0, k].astype("int32"), k))
    s = schedules.Schedule([c])
    with pytest.raises(cinn.ScheduleError, match=message):
        s.tensorize(s.loops(c)[position])

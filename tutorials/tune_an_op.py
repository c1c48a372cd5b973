"""Tune any op by its NetBuilder name. Copy this script, and change the calls or the strategy.

python tutorials/tune_an_op.py                      # the four calls below, briefly
python tutorials/tune_an_op.py argmax --budget 20
python tutorials/tune_an_op.py softmax --input float32:64,1000 --budget 20 --records softmax.jsonl
"""

import argparse
import ast
import tempfile

import numpy as np

import cinn_py as cinn

rng = np.random.default_rng(0)


def floats(*shape: int) -> np.ndarray:
    return rng.normal(size=shape).astype("float32")


def positions(limit: int, *shape: int) -> np.ndarray:
    return rng.integers(limit, size=shape, dtype="int32")


# The arrays and the settings of a call. Tuning runs on these arrays, so make them like your own.
CALLS = {
    "argmax": ([floats(2048, 24)], {"axis": 1}),
    "sort": ([floats(256, 200)], {"axis": 1}),
    "gather": ([floats(4096, 12), positions(4096, 8192)], {"axis": 0}),
    "scatter": ([floats(256, 512), positions(512, 256, 128), floats(256, 128)], {"axis": 1}),
}


def any_op(s, call, knobs, cpu) -> None:
    """The built-in schedule, with its own knobs, or else a plain one for each stage.

    The strategy need not know which choices are legal: a refused candidate only costs the tuner a trial.
    """
    if knobs.flag("built_in", True):
        cinn.built_in_strategy(s, call, knobs, cpu)
        return
    for stage in s.stages:
        loops = [loop for loop in s.loops(stage) if loop.extent != 1]
        if not loops:
            continue
        task, row = s.split(loops[0], knobs.size(f"{stage.name}.rows", 16))
        lanes = knobs.choose(f"{stage.name}.lanes", ["last", "rows", "none"])
        if lanes == "rows":
            s.reorder(*loops[1:], row)
        if lanes != "none":
            s.vectorize(s.loops(stage)[-1])
        if knobs.flag(f"{stage.name}.parallel", True):
            s.parallel(task)


def tune(name: str, arrays: list[np.ndarray], settings: dict, budget: float, records: str) -> None:
    b = cinn.NetBuilder(name)
    getattr(b, name)(*(b.create_input(array.dtype.name, array.shape) for array in arrays), **settings)
    program = b.build()

    cinn.clear_strategies()
    built_in = cinn.compile(program)

    # The kernels tell which ops the method stands for. Those that fuse several are left as they are.
    for step in built_in.steps:
        if len(step.ops) == 1:
            cinn.strategy(*step.ops)(any_op)

    print(cinn.tune(program, *arrays, budget=budget, records=records), end="\n\n")
    for tuned, expected in zip(cinn.compile(program, records=records)(*arrays), built_in(*arrays), strict=True):
        np.testing.assert_allclose(tuned, expected, rtol=1e-4, atol=1e-4)


def array_from(text: str) -> np.ndarray:
    """An array from text such as `float32:64,1000`. Integers stay below 2, so that they are valid indices."""
    dtype, _, sizes = text.partition(":")
    shape = [int(size) for size in sizes.split(",")]
    return (floats(*shape) if "float" in dtype else positions(2, *shape)).astype(dtype)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Tune an op by its NetBuilder name.")
    parser.add_argument("ops", nargs="*", default=list(CALLS))
    parser.add_argument("--input", type=array_from, action="append", help="an operand, as in float32:64,1000")
    parser.add_argument("--settings", type=ast.literal_eval, default={}, help="""as in "{'axis': 1}" """)
    parser.add_argument("--budget", type=float, default=2.5, help="seconds for each op")
    parser.add_argument("--records", help="the file to keep the results in")
    options = parser.parse_args()
    if unknown := [name for name in options.ops if name not in CALLS and not options.input]:
        parser.error(f"give the operands of {unknown[0]} with --input")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.ops:
            arrays, settings = (options.input, {}) if options.input else CALLS[name]
            tune(name, arrays, settings | options.settings, options.budget, options.records or f"{folder}/{name}.jsonl")

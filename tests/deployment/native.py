"""Links emitted objects into C programs, and runs those here or under QEMU."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from cinn_py.target import TARGETS, host

RUNNER = Path(__file__).with_name("run_model.c")


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def architecture(target):
    return target.triple.partition("-")[0]


def emulator(target):
    """The oldest processor of the family, so that any instruction beyond it is an error."""
    model = {"x86-64": "Opteron_G1", "avx2": "Haswell", "aarch64": "cortex-a53", "aarch64-dotprod": "cortex-a76"}[
        target
    ]
    return [tool(f"qemu-{architecture(TARGETS[target])}-static"), "-cpu", model]


def linked(folder, source=RUNNER, target=None):
    """A program of `source` and every object in `folder`."""
    foreign = target and TARGETS[target].is_x86 != host().is_x86
    compiler = [tool(f"{architecture(TARGETS[target])}-linux-gnu-gcc"), "-static"] if foreign else [tool("gcc")]
    warnings = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-Wl,--fatal-warnings"]
    files = [source, *folder.glob("*.o"), "-I", folder, "-o", folder / "program"]
    subprocess.run([*compiler, *warnings, *files, "-lpthread", "-lm"], check=True)
    return folder / "program"


def outputs_of(command, arrays, dtypes):
    """What `run_model.c` gives, or its error message."""
    given = b"".join(np.array(x.shape, "int64").tobytes() + x.tobytes() for x in arrays)
    run = subprocess.run(command, input=given, capture_output=True)
    if run.returncode == 1:
        return run.stderr.decode()
    assert run.returncode == 0, run.stderr
    outputs, rest = [], run.stdout
    for dtype in dtypes:
        rank = int.from_bytes(rest[:8], "little")
        shape = np.frombuffer(rest, "int64", rank, 8)
        outputs.append(np.frombuffer(rest, dtype, shape.prod(), 8 + 8 * rank).reshape(shape))
        rest = rest[8 + 8 * rank + outputs[-1].nbytes :]
    return outputs

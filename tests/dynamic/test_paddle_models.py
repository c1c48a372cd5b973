"""Exports with control flow, sizes from data, recurrence and detection give Paddle's results."""

from pathlib import Path

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py.common import DefaultHostTarget
from cinn_py.frontend import PaddleModelConvertor
from tests.dynamic.paddle_models import MODELS, export
from tests.paddle.comparing import differences

LEGACY = sorted(Path(__file__).with_name("legacy_exports").glob("*.pdmodel"))
# The formats differ only in how they name the operands and results of these, so one of them is spared the compile.
RUN_FROM_PIR = {"Recurrent", "shape_codes", "selections", "suppression", "suppression_by_class"}
RUN_FROM_PIR |= {"anchors", "box_codes", "regions", "deformable", "pooled_regions", "proposals"}
RUN_FROM_LEGACY = {"distinct"}


def assert_agrees(path, runs, *, in_types_only):
    program = cinn.load_paddle_model(path)
    assert [(y.dtype, len(y.shape)) for y in program.outputs] == [(y.dtype.name, y.ndim) for y in runs[0][1]]
    if in_types_only:
        return
    exe = cinn.compile(program, threads=1)
    for number, (inputs, expected) in enumerate(runs):
        labels = [f"run {number}, output {i}" for i in range(len(expected))]
        assert not differences(exe(*inputs), expected, labels)


@pytest.mark.filterwarnings("ignore")  # Paddle has much to say about what it exports
@pytest.mark.parametrize("name", MODELS)
def test_exports_of_paddle_3(name, tmp_path):
    assert_agrees(tmp_path / "model", export(name, tmp_path / "model"), in_types_only=name in RUN_FROM_LEGACY)


@pytest.mark.parametrize("path", LEGACY, ids=lambda path: path.stem)
def test_exports_of_paddle_2(path):
    with np.load(path.with_suffix(".npz")) as arrays:
        runs = [
            [[arrays[name] for name in arrays if name.startswith(f"{run} {side}")] for side in ("in", "out")]
            for run in dict.fromkeys(name.split()[0] for name in arrays)
        ]
    assert_agrees(path, runs, in_types_only=path.stem in RUN_FROM_PIR)


def test_an_axis_from_data_is_wrapped_and_checked():
    exe = cinn.compile(cinn.load_paddle_model(LEGACY[0].with_name("axes.pdmodel")), threads=1)
    x = np.ones((2, 3, 4), "float32")
    joined, _, _, unsqueezed, *_ = exe(x, [-1])
    assert (joined.shape, unsqueezed.shape) == ((2, 3, 8), (2, 3, 4, 1))
    with pytest.raises(cinn.ShapeError, match=r"one of \[0, 2\]"):  # 3 does not split in two
        exe(x, [1])
    with pytest.raises(cinn.OutOfRangeError, match="index 5"):
        exe(x, [5])


def test_the_convertor_of_cinn_refuses_control_flow():
    with pytest.raises(cinn.UnsupportedError, match="use load_paddle_model"):
        PaddleModelConvertor(DefaultHostTarget()).load_model(LEGACY[0].with_name("growing_value.pdmodel"))

"""The importer itself: refusals, free dimensions, shape tensors and users' converters."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import demo, ir
from cinn_py.errors import ArgumentError, ModelFormatError, ShapeError, UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle import CONVERTERS, Importer, PaddleModel, converter, paddle_ops_using
from cinn_py.frontend.paddle.model import Fetch, Op, Variable
from cinn_py.graph.nodes import nodes_of
from cinn_py.ops import OPS

CASES = Path(__file__).parents[1] / "paddle_cases"


def op(op_type, result, operands, **attributes):
    slots = {slot: tuple(names.split()) for slot, names in operands.items()}
    return Op(op_type, f"layer_{result}", slots, {"Out": (result,)}, attributes)


def imported(ops, shapes=None, **feeds):
    """The program of a legacy model that gives the result of its last op, and the graph's value for that."""
    variables = tuple(Variable(name, "float32", dims) for name, dims in feeds.items())
    fetch = Fetch("out", ops[-1].results["Out"][0])
    importer = Importer(Builder(), "legacy")
    outputs = importer.convert_model(PaddleModel(Path("model"), "legacy", variables, (fetch,), tuple(ops), {}), shapes)
    return importer.builder.build(outputs, importer.values), outputs[0][1]


def ops_behind(value):
    return [node.op.name for node in nodes_of([value])]


def test_one_error_lists_every_unsupported_op():
    ops = [
        op("frobnicate", "a", {"X": "x"}),
        op("relu", "b", {"X": "a"}),
        op("twiddle", "c", {"Input": "b"}),
        op("gelu", "d", {"X": "x"}, sharpness=2),
        op("frobnicate", "e", {"X": "d"}),
    ]
    with pytest.raises(UnsupportedError) as refusal:
        imported(ops, x=(2,))
    assert str(refusal.value).splitlines()[1:] == [
        "  frobnicate: it has no converter (in layer_a and 1 more)",
        "  twiddle: it has no converter (in layer_c)",
        "  gelu: sharpness=2 is not implemented (in layer_d)",
    ]


@pytest.mark.parametrize(
    ("refused", "reason"),
    [
        (op("relu", "y", {"X": "x"}, fuse_activation="gelu"), "fuse_activation='gelu'"),
        (op("elementwise_add", "y", {"X": "x", "Y": "x"}, Scale_out=0.5), "Scale_out=0.5"),
        (op("relu", "y", {"X": "x", "ResidualData": "x"}), "the operand ResidualData"),
        (op("dropout", "y", {"X": "x"}, dropout_prob=0.5, is_test=False), "is_test=False"),
        (op("pad3d", "y", {"X": "x"}, paddings=(0,) * 6, mode="mirror"), "mode='mirror'"),
        (op("reshape2", "y", {"X": "x", "Shape": "x"}), "small, fixed number of elements"),
        (op("squeeze2", "y", {"X": "x"}, axes=()), "rank of its result depends on the free dimensions"),
    ],
)
def test_what_would_change_the_result_is_refused(refused, reason):
    with pytest.raises(UnsupportedError, match=reason):
        imported([refused], x=(None,))


def test_attributes_that_change_nothing_are_accepted():
    _, y = imported([op("relu", "y", {"X": "x"}, fuse_activation="", Scale_out=1.0, use_mkldnn=True)], x=(2,))
    assert ops_behind(y) == ["relu"]


def test_a_result_that_is_not_implemented_is_refused_only_if_read():
    dropout = Op("dropout", "drop", {"X": ("x",)}, {"Out": ("y",), "Mask": ("mask",)}, {"dropout_prob": 0.0})
    assert ops_behind(imported([dropout], x=(2,))[1]) == []
    with pytest.raises(UnsupportedError, match="the result Mask of dropout"):
        imported([dropout, op("relu", "z", {"X": "mask"})], x=(2,))


@pytest.mark.parametrize(
    ("damaged", "error", "message"),
    [
        (op("relu", "y", {"X": "nothing"}), ModelFormatError, "nothing is read before"),
        (op("transpose2", "y", {"X": "x"}), ModelFormatError, "layer_y lacks its `axis`"),
        (op("pad", "y", {"X": "x"}, paddings=(1,), pad_value=0.0), ModelFormatError, "layer_y has settings"),
        (op("reshape2", "y", {"X": "x"}, shape=(3,)), ShapeError, "in layer_y"),
    ],
)
def test_damaged_ops_are_named(damaged, error, message):
    with pytest.raises(error, match=message):
        imported([damaged], x=(2,))


def test_free_dimensions_have_names_and_hints():
    relu = [op("relu", "y", {"X": "x"})]
    assert imported(relu, x=(None, 3, None, None))[1].shape == (
        *(ir.Dim("batch", 1), 3),
        *(ir.Dim("height", 224), ir.Dim("width", 224)),
    )
    program, _ = imported(relu, x=(None, None, None, 3), mask=(None, None))
    assert [spec.shape for spec in program.inputs] == [
        ("x_batch", "x_height", "x_width", 3),
        ("mask_batch", "mask_length"),
    ]


def test_feed_shapes_can_be_given():
    relu = [op("relu", "y", {"X": "x"})]
    assert imported(relu, {"x": (4, 3)}, x=(None, 3))[1].shape == (4, 3)
    with pytest.raises(ArgumentError, match="no input called z; its inputs are x"):
        imported(relu, {"z": (4, 3)}, x=(None, 3))


@pytest.mark.parametrize(("op_type", "expected"), [("isnan", [1, 0, 0]), ("isinf", [0, 1, 0]), ("isfinite", [0, 0, 1])])
def test_legacy_tests_for_special_values_reduce(op_type, expected):
    executable = cinn.compile(imported([op(op_type, "y", {"X": "x"})], x=(2,))[0])
    answers = [executable(np.array([1, x], "float32"))[0].tolist() for x in (np.nan, -np.inf, 2)]
    assert answers == [[bool(answer)] for answer in expected]


def test_a_legacy_write_shows_through_shared_data():
    ops = [
        op("scale", "y", {"X": "x"}, scale=2.0),
        op("share_data", "alias", {"X": "y"}),
        op("set_value", "y", {"Input": "y"}, axes=(0,), starts=(1,), ends=(2,), steps=(1,), shape=(1,), values=(0.0,)),
        op("elementwise_add", "z", {"X": "y", "Y": "alias"}),
    ]
    assert cinn.compile(imported(ops, x=(3,))[0])(np.ones(3, "float32"))[0].tolist() == [4, 0, 4]


def test_shape_arithmetic_leaves_no_nodes():
    ops = [
        op("shape", "shape", {"Input": "x"}),
        op("slice", "rows", {"Input": "shape"}, axes=(0,), starts=(0,), ends=(1,)),
        op("cast", "real", {"X": "rows"}, out_dtype=5),
        op("scale", "more", {"X": "real"}, scale=1.5),
        op("cast", "whole", {"X": "more"}, out_dtype=2),
        op("fill_constant", "y", {"ShapeTensorList": "whole rows"}, dtype=5, value=1.0),
        op("scale", "z", {"X": "y"}, scale=1.0, bias=0.0),
    ]
    _, z = imported(ops, x=(None, 4))
    batch = ir.Dim("batch", 1)
    assert (z.shape, ops_behind(z)) == ((batch * 3 // 2, batch), ["full"])


def test_sizes_that_rounding_errors_could_change_are_refused():
    ops = [
        op("shape", "shape", {"Input": "x"}),
        op("cast", "real", {"X": "shape"}, out_dtype=5),
        op("scale", "less", {"X": "real"}, scale=0.7),
        op("cast", "whole", {"X": "less"}, out_dtype=2),
        op("fill_constant", "y", {"ShapeTensor": "whole"}, dtype=5, value=1.0),
    ]
    assert imported(ops, x=(10,))[1].shape == (7,)
    program, y = imported(ops, x=(None,))
    assert y.shape[0].is_from_data  # so it is computed in floats, as Paddle does
    assert cinn.compile(program)(np.zeros(10, "float32"))[0].shape == (7,)


def test_single_ops_join_an_existing_builder_and_keep_their_names():
    importer = Importer(Builder())
    importer.values["x"] = importer.builder.input("x", [2], "float32")
    importer.convert(op("relu", "hidden", {"X": "x"}))
    importer.convert(op("scale", "y", {"X": "hidden"}, scale=2.0))
    program = importer.builder.build([("y", importer.values["y"])], importer.values)
    hidden, y = cinn.compile(program, outputs=["hidden", "y"])(np.array([-1, 3], "float32"))
    assert (hidden.tolist(), y.tolist()) == ([0, 3], [0, 6])
    with pytest.raises(UnsupportedError, match=r"frobnicate.*layer_z"):
        importer.convert(op("frobnicate", "z", {"X": "y"}))


def test_users_can_register_converters(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "shifted_relu", None)  # so that it is removed afterwards

    @converter("shifted_relu", into="relu")
    def shifted_relu(b, op):
        return b.relu(op.x + op.attribute("shift"))

    program, _ = imported([op("shifted_relu", "y", {"X": "x"}, shift=2.0)], x=(2,))
    assert cinn.compile(program)(np.array([-3, 1], "float32"))[0].tolist() == [0, 3]
    assert paddle_ops_using("relu") == ["relu", "shifted_relu"]


def test_converters_name_real_ops():
    assert {name for entry in CONVERTERS.values() for name in entry.into} <= OPS.keys()


def test_loading_imports_neither_paddle_nor_the_compiler():
    heavy = {"paddle", "llvmlite", "islpy", "google.protobuf"}
    code = f"import sys, cinn_py; cinn_py.load_paddle_model({str(demo.MODEL_PATH)!r}); print(*sys.modules)"
    assert not heavy & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())

"""Finding, decoding and checking Paddle's files, and refusing the damaged ones."""

import json
import random
import shutil
import struct
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from cinn_py.errors import ArgumentError, ModelFormatError, ModelNotFoundError
from cinn_py.frontend.paddle import read_model
from cinn_py.frontend.paddle.model import Variable
from cinn_py.frontend.paddle.weights import read_weights

CASES = Path(__file__).parents[1] / "paddle_cases"
PROGRAM_FILES = {"pir": "model.json", "legacy": "model.pdmodel"}
WEIGHTS_FILE = "model.pdiparams"


def case(format_name: str, name: str) -> Path:
    return CASES / format_name / "blocks" / name


def copy_of(format_name: str, name: str, parent: Path) -> Path:
    return Path(shutil.copytree(case(format_name, name), parent / name))


def record(array: NDArray[np.float32]) -> bytes:
    """A weight as Paddle writes it. Each dimension must be below 128, to fit one byte."""
    description = bytes([0x08, 5, *(byte for dim in array.shape for byte in (0x10, dim))])
    return struct.pack("<IQII", 0, 0, 0, len(description)) + description + array.tobytes()


def assert_same_weights(folder: Path, original: Path) -> None:
    np.testing.assert_equal(dict(read_model(folder).weights), dict(read_model(original).weights))


@pytest.fixture(params=PROGRAM_FILES)
def format_name(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture
def folder(format_name: str, tmp_path: Path) -> Path:
    return copy_of(format_name, "small_cnn", tmp_path)


@pytest.fixture
def program(format_name: str, folder: Path) -> Path:
    return folder / PROGRAM_FILES[format_name]


@pytest.fixture
def separate_folder(tmp_path: Path) -> Path:
    """A `__model__` with one file per weight."""
    original = read_model(case("legacy", "small_cnn"))
    shutil.copy(original.path, tmp_path / "__model__")
    for name, weight in original.weights.items():
        (tmp_path / name).write_bytes(record(weight))
    return tmp_path


class TestPrograms:
    def test_every_case_declares_the_inputs_and_outputs_that_paddle_used(self, format_name: str) -> None:
        archives = sorted((CASES / format_name).glob("*/*/io.npz"))
        assert archives
        for archive in archives:
            model = read_model(archive.parent)
            assert model.format == format_name
            with np.load(archive) as arrays:
                assert len(model.feeds) == sum(name.startswith("in") for name in arrays), archive
                assert len(model.fetches) == sum(name.startswith("out") for name in arrays), archive
                for position, feed in enumerate(model.feeds):
                    array = arrays[f"in{position}"]
                    assert feed.dtype == array.dtype.name, archive
                    assert all(dim in (None, size) for dim, size in zip(feed.dims, array.shape, strict=True)), archive

    def test_an_op_reads_alike_in_both_formats(self, format_name: str) -> None:
        model = read_model(case(format_name, "small_cnn"))
        convolution = next(op for op in model.ops if op.type == "conv2d")
        assert convolution.operands_in(0, "Input") == (model.feeds[0].name,)
        assert model.weights[convolution.operands_in(1, "Filter")[0]].ndim == 4
        assert convolution.attributes["dilations"] == (1, 1)

    def test_a_loop_holds_its_body(self, format_name: str) -> None:
        model = read_model(case(format_name, "while_counted"))
        (loop,) = (op for op in model.ops if op.type == "while")
        (body,) = loop.blocks
        assert body.ops[0] in model.all_ops()
        assert body.ops[0] not in model.ops

    def test_pir_needs_neither_paddle_nor_protobuf(self) -> None:
        script = (
            "import sys; from cinn_py.frontend.paddle import read_model; read_model(sys.argv[1]); "
            "assert not {'paddle', 'google.protobuf', 'ml_dtypes'} & set(sys.modules)"
        )
        subprocess.run([sys.executable, "-c", script, case("pir", "small_cnn")], check=True, cwd=CASES.parents[1])


class TestPaths:
    def test_folder_prefix_and_either_file_name_one_model(self, folder: Path, program: Path) -> None:
        for path in (folder, str(folder), folder / "model", program, folder / WEIGHTS_FILE):
            assert read_model(path).path == program

    def test_a_prefix_may_have_a_dot(self, folder: Path, program: Path) -> None:
        renamed = program.rename(folder / f"net.v2{program.suffix}")
        (folder / WEIGHTS_FILE).rename(folder / "net.v2.pdiparams")
        assert read_model(folder / "net.v2").path == renamed

    def test_other_json_is_passed_over(self, folder: Path, program: Path) -> None:
        (folder / "config.json").write_text("{}")
        assert read_model(folder).path == program

    def test_two_models_in_a_folder_are_listed(self, folder: Path, program: Path) -> None:
        shutil.copy(program, program.with_stem("other"))
        with pytest.raises(ModelNotFoundError, match=r"2 models: model\.\w+, other"):
            read_model(folder)

    def test_nothing_there(self, tmp_path: Path) -> None:
        with pytest.raises(ModelNotFoundError, match="does not exist"):
            read_model(tmp_path / "absent")
        with pytest.raises(ModelNotFoundError, match="holds no Paddle program"):
            read_model(tmp_path)

    def test_missing_program(self, folder: Path, program: Path) -> None:
        program.unlink()
        with pytest.raises(ModelNotFoundError, match="program is missing"):
            read_model(folder)

    def test_missing_weights(self, folder: Path) -> None:
        (folder / WEIGHTS_FILE).unlink()
        with pytest.raises(ModelNotFoundError, match=r"model\.pdiparams is missing"):
            read_model(folder)

    def test_a_checkpoint_is_recognised(self, tmp_path: Path) -> None:
        (tmp_path / "model.pdparams").write_bytes(b"\x80\x04")
        with pytest.raises(ModelFormatError, match="training checkpoint"):
            read_model(tmp_path)

    def test_not_a_path(self) -> None:
        with pytest.raises(ArgumentError, match="not NoneType"):
            read_model(None)  # type: ignore[arg-type]


class TestWeights:
    def test_each_name_gets_its_own_record(self, format_name: str) -> None:
        folder = case(format_name, "twelve_layers_weight_order")
        weights = read_model(folder).weights
        assert b"".join(record(weights[name]) for name in sorted(weights)) == (folder / WEIGHTS_FILE).read_bytes()
        assert not any(weight.flags.writeable for weight in weights.values())

    def test_a_large_file_is_read_on_demand(self, tmp_path: Path) -> None:
        array = np.arange(100**3, dtype=np.float32).reshape(100, 100, 100)
        (tmp_path / "w").write_bytes(record(array))
        weight = read_weights(tmp_path / "w", [Variable("w", "float32", array.shape)])["w"]
        np.testing.assert_array_equal(weight, array)
        assert not isinstance(weight, np.ndarray)
        assert not np.asarray(weight).flags.writeable

    @pytest.mark.parametrize("name", ["params", "__params__"])
    def test_older_combined_layout(self, name: str, tmp_path: Path) -> None:
        original = case("legacy", "small_cnn")
        shutil.copy(original / "model.pdmodel", tmp_path / "__model__")
        shutil.copy(original / WEIGHTS_FILE, tmp_path / name)
        assert_same_weights(tmp_path, original)

    def test_one_file_per_weight(self, separate_folder: Path) -> None:
        assert_same_weights(separate_folder, case("legacy", "small_cnn"))

    def test_one_missing_file_is_named(self, separate_folder: Path) -> None:
        name = max(read_model(separate_folder).weights)
        (separate_folder / name).unlink()
        with pytest.raises(ModelNotFoundError, match=f"needs the weight '{name}'"):
            read_model(separate_folder)

    def test_a_weight_name_cannot_leave_the_folder(self, separate_folder: Path) -> None:
        name = min(read_model(separate_folder).weights).encode()
        program = separate_folder / "__model__"
        program.write_bytes(program.read_bytes().replace(name, b"../" + name[3:]))
        with pytest.raises(ModelFormatError, match="outside its folder"):
            read_model(separate_folder)

    def test_another_models_weights(self, format_name: str, folder: Path) -> None:
        shutil.copy(case(format_name, "mlp_classifier") / WEIGHTS_FILE, folder)
        with pytest.raises(ModelFormatError, match=r"does not fit the program: .* should be float32\["):
            read_model(folder)


class TestDamage:
    @pytest.mark.parametrize(
        ("damage", "cause"),
        [
            (lambda contents: contents[:-1], "at the weight .* truncated"),
            (lambda contents: contents[:10], "at the weight .* truncated"),
            (lambda contents: contents + b"abc", "3 bytes follow"),
            (lambda contents: b"\x01" + contents[1:], "not a tensor record"),
        ],
    )
    def test_weights(self, folder: Path, damage: Callable[[bytes], bytes], cause: str) -> None:
        weights = folder / WEIGHTS_FILE
        weights.write_bytes(damage(weights.read_bytes()))
        with pytest.raises(ModelFormatError, match=cause):
            read_model(folder)

    @pytest.mark.parametrize("kept", [0.01, 0.5, 0.99])
    def test_truncated_program(self, folder: Path, program: Path, kept: float) -> None:
        contents = program.read_bytes()
        program.write_bytes(contents[: int(len(contents) * kept)])
        with pytest.raises(ModelFormatError, match=f"{program.name} is damaged: it is truncated"):
            read_model(folder)

    @pytest.mark.parametrize(
        ("contents", "cause"),
        [
            (b"", "is empty"),
            (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
            (b"<!DOCTYPE html>", "web page"),
            (b"PK\x03\x04", "compressed archive"),
            (b"\x80\x04\x95", "pickle"),
        ],
    )
    def test_files_of_other_kinds(self, folder: Path, program: Path, contents: bytes, cause: str) -> None:
        for file in (folder / WEIGHTS_FILE, program):
            file.write_bytes(contents)
            with pytest.raises(ModelFormatError, match=f"{file.name} .*{cause}"):
                read_model(program)

    @pytest.mark.parametrize(
        ("damage", "cause"),
        [
            (lambda ops: ops.pop(0), "is not defined"),
            (lambda ops: ops.append(ops[0]), "a second time"),
            (lambda ops: ops[-1].pop("I"), "lacks the entry 'I'"),
            (lambda ops: ops.pop(), "has no outputs"),
        ],
    )
    def test_pir_structure(self, tmp_path: Path, damage: Callable[[list[Any]], object], cause: str) -> None:
        program = copy_of("pir", "small_cnn", tmp_path) / "model.json"
        document = json.loads(program.read_bytes())
        damage(document["program"]["regions"][0]["blocks"][0]["ops"])
        program.write_text(json.dumps(document))
        with pytest.raises(ModelFormatError, match=cause):
            read_model(program)

    @pytest.mark.parametrize("name", ["mlp_classifier", "while_counted"])
    def test_changed_bytes_raise_only_model_errors(self, format_name: str, name: str, tmp_path: Path) -> None:
        folder = copy_of(format_name, name, tmp_path)
        generator = random.Random(0)
        for file in sorted(folder.glob("model.*")):
            original = file.read_bytes()
            for _ in range(150):
                changed = bytearray(original)
                changed[generator.randrange(len(changed))] = generator.choice(original)
                file.write_bytes(changed)
                with suppress(ModelFormatError, ModelNotFoundError):
                    read_model(folder)
            file.write_bytes(original)

"""Models as people have them, and files that claim too much."""

import codecs
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py.demo import MODEL_PATH
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle import read_model
from cinn_py.frontend.paddle.legacy_schema import parse_program
from cinn_py.support import limits

ROOT = Path(__file__).parents[2]
PROGRAM, WEIGHTS = MODEL_PATH.read_bytes(), MODEL_PATH.with_suffix(".pdiparams").read_bytes()
MODEL = {"识别 模型/inference.json": PROGRAM, "识别 模型/inference.pdiparams": WEIGHTS}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Whatever happens, nothing stays unpacked."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path / "scratch"))
    folder.mkdir()
    yield
    assert not list(folder.iterdir())


def packed(files, name="model.tar"):
    """A string stands for a link to there."""
    with tarfile.open(name, "w:gz" if name.endswith("gz") else "w") as archive:
        for path, contents in files.items():
            member = tarfile.TarInfo(path)
            if isinstance(contents, str):
                member.type, member.linkname, contents = tarfile.SYMTYPE, contents, b""
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return Path(name)


def contents_of(path):
    model = read_model(path)
    return model.feeds, model.fetches, model.ops, {name: x.tobytes() for name, x in model.weights.items()}


@pytest.mark.parametrize("name", ["model.tar", "模型 v2.tar.gz", "model.tgz"])
def test_an_archive_is_its_model(name):
    litter = {"识别 模型/._inference.json": b"\0\5", "识别 模型/inference.pdiparams.info": b"\x80\2", "README": b""}
    assert contents_of(packed(MODEL | litter, name)) == contents_of(MODEL_PATH)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (MODEL | {"other/model.json": PROGRAM}, "model.tar holds 2 models: other/model.json, 识别 模型/inference.json"),
        ({"a/model.json": PROGRAM}, "^model.tar/a/model.pdiparams is missing"),
        ({"a/best.pdparams": b"\x80\2"}, "training checkpoint"),
        ({"../escaped": b"x"} | MODEL, "outside its folder"),
        ({"model.json": PROGRAM, "model.pdiparams": str(MODEL_PATH.with_suffix(".pdiparams"))}, "is missing"),
        ({}, "holds no Paddle program"),
    ],
)
def test_an_archive_that_is_not_one_model_is_explained(files, cause):
    with pytest.raises(cinn.CinnError, match=cause):
        read_model(packed(files))


@pytest.mark.parametrize(("size", "cause"), [(1 << 20, "truncated"), (1 << 50, "claims to hold far more")])
def test_an_archive_that_claims_more_than_it_has(size, cause):
    (member := tarfile.TarInfo("model.pdiparams")).size = size
    Path("model.tar").write_bytes(member.tobuf())
    with pytest.raises(cinn.ModelFormatError, match=cause):
        read_model("model.tar")


def test_an_archive_that_was_never_downloaded():
    Path("model.tar").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(cinn.ModelFormatError, match="git lfs pull"):
        read_model("model.tar")


@pytest.mark.parametrize("suffix", ["json", "pdmodel"])
def test_a_program_that_an_editor_has_saved(suffix, tmp_path):
    text = json.dumps(json.loads(PROGRAM), indent=1).replace("\n", "\r\n")
    Path(f"模型 1.{suffix}").write_bytes(codecs.BOM_UTF8 + text.encode())
    Path("模型 1.pdiparams").write_bytes(WEIGHTS)
    assert contents_of(tmp_path) == contents_of(MODEL_PATH)


def test_an_unknown_kind_of_quantisation_is_recognised():
    Path("model.json").write_bytes(PROGRAM.replace(b'"1.relu"', b'"1.weight_only_linear"'))
    Path("model.pdiparams").write_bytes(WEIGHTS)
    with pytest.raises(cinn.UnsupportedError, match="quantisation is not implemented; load the floating-point model"):
        cinn.load_paddle_model("model")


def test_limits_on_size(monkeypatch):
    Path("huge.pdmodel").touch()
    os.truncate("huge.pdmodel", limits.PROGRAM_BYTES + 1)
    with pytest.raises(cinn.ModelFormatError, match="limit of 256 MiB"):
        read_model("huge")
    monkeypatch.setattr(limits, "OPS", 2)
    for model in MODEL_PATH, ROOT / "tests/paddle_cases/legacy/nn/gelu":
        with pytest.raises(cinn.ModelFormatError, match="limit of 2 ops"):
            read_model(model)


@pytest.mark.parametrize("name", ["many.json", "many.pdmodel"])
def test_too_many_ops_are_refused_before_any_is_decoded(monkeypatch, name):
    """Each file ends in damage, which a parser would meet first."""
    monkeypatch.setattr(limits, "OPS", 50)
    for count, cause in (50, "truncated"), (51, "limit of 50 ops"):
        legacy = parse_program(b"")
        for ops in 20, count - 20:
            legacy.blocks.add(ops=[{"type": "relu"}] * ops, variables=[{"name": "x" * 300}])
        pir = json.dumps({"ops": [{"#": "1.relu", "A": ['"O":'], "O": [], "OA": []}] * count}, indent=1).encode()
        Path(name).write_bytes((pir if name.endswith("json") else legacy.SerializeToString()) + b"\xff")
        with pytest.raises(cinn.ModelFormatError, match=cause):
            read_model(name)


def test_the_limit_on_nesting_in_pir():
    region = {"blocks": [{"args": [], "ops": []}]}
    for _ in range(limits.NESTING + 2):
        region = {"blocks": [{"args": [], "ops": [{"#": "1.if", "A": [], "I": [], "O": [], "regions": [region]}]}]}
    Path("deep.json").write_text(json.dumps({"base_code": {"magic": "pir"}, "program": {"regions": [region]}}))
    with pytest.raises(cinn.ModelFormatError, match="limit of 32 levels"):
        read_model("deep")


@pytest.mark.parametrize(("depth", "uses", "cause"), [(limits.NESTING + 2, 1, "32 levels"), (30, 2, "used twice")])
def test_legacy_blocks_neither_nest_without_end_nor_multiply(depth, uses, cause):
    program = parse_program(b"")
    for level in range(1, depth):
        loop = {"type": "while", "attributes": [{"name": "sub_block", "kind": 8, "block": level}]}
        program.blocks.add(ops=[loop] * uses)
    program.blocks.add()
    Path("deep.pdmodel").write_bytes(program.SerializeToString())
    with pytest.raises(cinn.ModelFormatError, match=cause):
        read_model("deep")


def test_limits_on_shapes():
    b = Builder()
    with pytest.raises(cinn.ShapeError, match="64 axes"):
        b.reshape(b.input("x", [1], "float32"), [1] * 65)
    with pytest.raises(cinn.ShapeError, match="beyond 64 bits"):
        b.input("y", [0, 2**64], "float32")
    widest = b.input("z", shape := [1] * 63 + [2], "float32")
    assert cinn.compile(b.build([("y", widest + 1)]))([0.0], np.ones(shape, "float32"))[0].sum() == 4


def test_a_number_that_overflows_in_a_converter():
    case = shutil.copytree(ROOT / "tests/paddle_cases/pir/shape/reshape_zero_and_inferred", "case")
    text = (program := Path(case, "model.json")).read_text()
    program.write_text(text.replace('"0.a_i64","D":-1', f'"0.a_i64","D":{2**64}'))
    with pytest.raises(cinn.ModelFormatError, match="settings that do not fit"):
        cinn.load_paddle_model(case)


def test_damaged_files_run_or_are_refused():
    command = [sys.executable, "-m", "tests.deployment.mutating", "0", "200"]
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # or its buffers count against the cap
    run = subprocess.run(command, cwd=ROOT, env=one_thread, capture_output=True, text=True)
    last_line = run.stdout.splitlines()[-1]
    assert run.returncode == 0, f"{last_line}\n{run.stderr}"
    assert min(json.loads(last_line)[outcome] for outcome in ("ran", "refused")) > 40

"""What takes a process of its own: `install`, and the warm start."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

LEGACY = Path(__file__).parents[1] / "paddle_cases" / "legacy" / "blocks" / "mlp_classifier" / "model"
IMPORTS = """
import cinn_py.inference as ours
ours.install()
ours.install()
import paddle.inference
from paddle import inference
from paddle.inference import Config
import paddle.inference as renamed
assert paddle.inference is inference is renamed is ours and Config is ours.Config
"""


def output_of(script, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(script), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("before", ["", "import paddle.inference"])
def test_install_leaves_the_rest_of_paddle_working(before):
    assert output_of(f"{before}{IMPORTS}print(paddle.ones([3]).sum().item())") == "3.0\n"


def test_install_without_paddle():
    hide = "import sys; sys.modules['paddle'] = None"
    probe = "try: paddle.ones\nexcept AttributeError as error: print(error)"
    assert "paddle.ones needs Paddle, which is not installed" in output_of(hide + IMPORTS + probe)


def test_a_later_process_builds_no_graph_for_any_of_its_models_or_sizes():
    script = """
        import pathlib, sys, numpy as np
        from cinn_py import demo, inference
        program, weights = (pathlib.Path(sys.argv[1] + suffix).read_bytes() for suffix in (".pdmodel", ".pdiparams"))
        in_memory = inference.Config()
        in_memory.set_model_buffer(program, len(program), weights, len(weights))
        digits, _ = map(inference.create_predictor, [inference.Config(demo.MODEL_PATH.parent), in_memory])
        samples, count = demo.load_samples(), int(sys.argv[2])
        (probabilities,) = digits.run([samples.images[:count]])
        np.testing.assert_allclose(probabilities, samples.paddle_probabilities[:count], rtol=1e-4, atol=1e-5)
        print(sorted({"cinn_py.ops", "cinn_py.codegen", "paddle"} & sys.modules.keys()))
    """
    output_of(script, LEGACY, "1")
    assert output_of(script, LEGACY, "13") == "[]\n"

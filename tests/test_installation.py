"""What a user meets without the optional libraries, or on another operating system."""

import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

from cinn_py.support import extras

REFUSALS = """
from cinn_py import *
from cinn_py import demo

def refusal(use):
    try:
        use()
    except UnsupportedError as error:
        return str(error)
"""


def output_of(set_up, script):
    source = textwrap.dedent(set_up) + REFUSALS + textwrap.dedent(script)
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_an_extra_is_missed_only_when_it_is_used():
    modules = [module for wanted in extras.REQUIREMENTS.values() for module in wanted]
    script = """
        print(refusal(lambda: from_torch(None)))
        print(refusal(lambda: tune(load_paddle_model(demo.MODEL_PATH), budget=1)))
    """
    assert output_of(f"import sys; sys.modules |= dict.fromkeys({modules})", script) == [
        "this needs torch; run pip install 'torch>=2.13'",
        "this needs cloudpickle and optuna; run pip install 'cloudpickle>=3' 'optuna>=4'",
    ]


def test_the_advice_for_each_extra_is_what_the_project_declares():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    for extra, wanted in extras.REQUIREMENTS.items():
        assert set(wanted.values()) == set(project["optional-dependencies"][extra]) - {"cinn_py[tune]"}


def test_on_another_system_the_first_error_is_ours():
    like_windows = """
        import ctypes, os, sys, concurrent.futures.thread, random, click, llvmlite.binding, numpy, rich.progress
        del os.sched_getaffinity, os.register_at_fork, os.geteuid, os.pread, os.preadv
        sys.modules["fcntl"] = ctypes.CDLL = ctypes.PyDLL.__init__ = None
    """
    script = """
        import cinn_py.cli
        A = ir.placeholder([4], "int32")
        print(refusal(lambda: load_paddle_model(demo.MODEL_PATH)))
        print(refusal(lambda: load("net.cinn", threads=1)))
        print(refusal(lambda: (b := NetBuilder("net")).relu(b.create_input("float32", [4], "x"))))
        print(refusal(lambda: build(schedules.Schedule([ir.compute([4], lambda i: A[i])]), [A])))
        print(refusal(lambda: inference.create_predictor(inference.Config(str(demo.MODEL_PATH.parent)))))
    """
    messages = output_of(like_windows, script)
    assert len(messages) == 5
    assert all(message.startswith("cinn_py runs only on Linux") for message in messages), messages

"""docs/api.md lists what is public, and every call that it lists keeps working."""

import ast
import pickle
import subprocess
import sys

import pytest

import cinn_py as cinn
from docs import generate_api as api

REFRESH = "run `python -m docs.generate_api`"


@pytest.fixture(scope="module")
def current():
    return api.listed(api.page())


def test_every_listed_call_is_still_accepted(current):
    promised = api.listed(api.PAGE.read_text())
    assert promised["cinn_py: Executable.save"] == "(path)"
    assert api.breaks(promised, current) == []


def test_every_public_name_is_listed(current):
    assert current.keys() - api.listed(api.PAGE.read_text()).keys() == set(), REFRESH


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        ("(x, /, axis=0, *, exact=False)", True),
        ("(y, axis=0, exact=False, more=1, **rest)", True),
        ("(x, /, dim=0, *, exact=False)", False),
        ("(x, /, axis=1, *, exact=False)", False),
        ("(x, /, axis, *, exact=False)", False),
        ("(x, /, more=1, axis=0, *, exact=False)", False),
        ("(x, /, *, axis=0, exact=False)", False),
        ("(x, /, axis=0, *, exact=False, more)", False),
        ("(x, /, axis=0)", False),
        ("", False),
    ],
)
def test_only_additions_count_as_compatible(new, is_compatible):
    assert api.takes_all_calls(new, "(x, /, axis=0, *, exact=False)") == is_compatible


def test_the_stubs_are_current_and_dir_agrees_with_them():
    stubs = api.stubs()
    assert {path: path.read_text() for path in stubs} == stubs, REFRESH
    tuples = [node for text in stubs.values() for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Assign)]
    ops, methods, cinn_methods = ({name.id for name in node.targets[0].elts} for node in tuples)
    assert "relu" in ops & methods and "foreach_exp" in cinn_methods
    assert ops <= {*dir(cinn.ops)} and methods <= {*dir(cinn.Builder())}
    assert methods | cinn_methods <= {*dir(cinn.NetBuilder())}


def test_names_load_on_first_use_and_star_imports_keep_cinns_program():
    script = """if True:
        import sys, cinn_py
        assert {"Builder", "Program", "ops"} <= {*dir(cinn_py)} and not hasattr(cinn_py, "Programme")
        assert "numpy" not in sys.modules
        from cinn_py.frontend import *
        from cinn_py import *
        assert Program is cinn_py.frontend.Program and issubclass(Program, cinn_py.Program)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("path", ["compiler.api unpickled", "compiler.programs _unpickled", "insight.limits Limits"])
def test_what_released_pickles_name_is_found(path):
    module, name = path.split()
    assert pickle.loads(f"ccinn_py.{module}\n{name}\n.".encode()).__name__ == name.lstrip("_")

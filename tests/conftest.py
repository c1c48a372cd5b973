"""Set-up shared by all tests."""

import sys
from collections.abc import Iterator
from unittest import mock

import pytest

import cinn_py as cinn
from cinn_py.ops.definition import OPS, USER_OPS


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Tests neither fill the user's cache nor depend on what is in it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CINN_PY_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def own_ops() -> Iterator[None]:
    """Those that a test defines end with it."""
    with mock.patch.dict(OPS), mock.patch.dict(USER_OPS):
        yield


@pytest.fixture
def own_strategies() -> Iterator[None]:
    """Those that a test registers end with it."""
    yield
    cinn.clear_strategies()


@pytest.fixture(autouse=True)
def no_earlier_folds():
    """A compile reuses the folded weights that another test's executable holds, and then reads no file for them."""
    if folded := sys.modules.get("cinn_py.compiler.folded"):
        folded._results.clear()

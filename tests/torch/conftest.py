import pytest
import torch

from cinn_py import compiler


@pytest.fixture(autouse=True)
def fresh_torch():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def programs(monkeypatch):
    """The programs compiled so far."""
    seen, compile = [], compiler.compile
    monkeypatch.setattr(compiler, "compile", lambda program, **named: seen.append(program) or compile(program, **named))
    return seen

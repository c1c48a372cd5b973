import pytest

from cinn_py.compiler import kernel_specs


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """An empty cache."""
    monkeypatch.setenv("CINN_PY_CACHE", str(folder := tmp_path / "cache"))
    return folder


@pytest.fixture
def compiled_here(monkeypatch):
    """The names of the kernels that this process gives to LLVM."""
    names, compile = [], kernel_specs.Emitted.compile

    def noting(kernel):
        names.append(kernel.interface.split('"')[1].split(".")[-1])
        return compile(kernel)

    monkeypatch.setattr(kernel_specs.Emitted, "compile", noting)
    return names

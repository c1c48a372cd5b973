"""`Config`: which model to run, and on how many threads."""

from __future__ import annotations

import numbers
import os
from types import SimpleNamespace
from typing import TypeAlias

from cinn_py.errors import ArgumentError, ModelNotFoundError
from cinn_py.frontend.paddle import files
from cinn_py.frontend.paddle.loading import load_paddle_buffers, load_paddle_model
from cinn_py.graph.program import Program
from cinn_py.inference.switches import Switches
from cinn_py.runtime.threads import thread_count
from cinn_py.support.files import as_path

PathLike: TypeAlias = str | os.PathLike[str]
Buffer: TypeAlias = bytes | bytearray | memoryview | str


class XpuConfig(SimpleNamespace):
    """Scripts import this name whatever their device. `Config.enable_xpu` is refused."""


class Config(Switches):
    """Takes nothing, another Config to copy, or the arguments of `set_model`."""

    def __init__(self, model: Config | PathLike | None = None, params: PathLike | None = None, /) -> None:
        super().__init__()
        self._folder = self._program = self._params = ""
        self._buffers: tuple[bytes, bytes] | None = None
        self._threads: int | None = None
        if isinstance(model, Config):
            vars(self).update(vars(model), _flags=dict(model._flags))
        elif model is not None:
            self.set_model(model, params)

    def set_model(self, model: PathLike, params: PathLike | None = None, /) -> None:
        """A folder; a program file and a file of weights, of any names; or a folder and the prefix of both in it."""
        path = as_path(model)
        if params is None:
            self._folder, self._program, self._params, self._buffers = os.fspath(model), "", "", None
            return
        if path.is_dir():
            model = files.find_program(path / as_path(params))
            weights = model.with_suffix(".pdiparams")
            params = weights if weights.is_file() else ""
        elif not path.is_file():
            raise ModelNotFoundError(f"{path} does not exist. Pass the program file, and then the file of weights.")
        self._folder = ""
        self.set_prog_file(model)
        self.set_params_file(params)

    def set_prog_file(self, path: PathLike, /) -> None:
        self._program, self._buffers = _as_text(path), None

    def set_params_file(self, path: PathLike, /) -> None:
        self._params, self._buffers = _as_text(path), None

    def set_model_buffer(self, program: Buffer, program_size: int, params: Buffer, params_size: int, /) -> None:
        """The contents of the two files, each followed by its size in bytes."""
        self._buffers = _first_bytes(program, program_size, "program"), _first_bytes(params, params_size, "weights")
        self._folder = self._program = self._params = ""

    def model_dir(self) -> str:
        return self._folder

    def prog_file(self) -> str:
        return self._program

    def params_file(self) -> str:
        return self._params

    def model_from_memory(self) -> bool:
        return self._buffers is not None

    def set_cpu_math_library_num_threads(self, threads: int, /) -> None:
        """As in Paddle, a number below 1 means 1."""
        self._threads = thread_count(max(threads, 1) if isinstance(threads, numbers.Integral) else threads)

    def cpu_math_library_num_threads(self) -> int:
        """Unless it was set, that of `compile`: `CINN_PY_THREADS`, or one for each core. Paddle's default is 1."""
        return thread_count(self._threads)

    def summary(self) -> str:
        model = "in memory" if self._buffers else " ".join(filter(None, [self._program or self._folder, self._params]))
        return f"engine: cinn_py\nmodel: {model or 'none'}\ncpu_math_thread: {self.cpu_math_library_num_threads()}\n"


def load_program(config: Config) -> Program:
    if config._buffers:
        return load_paddle_buffers(*config._buffers)
    if not (path := config.prog_file() or config.model_dir()):
        raise ArgumentError("the Config names no model; call set_model or set_model_buffer")
    return load_paddle_model(path, config.params_file() or None)


def _as_text(path: PathLike) -> str:
    as_path(path)  # to refuse other types
    return os.fspath(path)


def _first_bytes(buffer: Buffer, size: int, role: str) -> bytes:
    if not isinstance(buffer, bytes | bytearray | memoryview | str):
        raise ArgumentError(f"the buffer of the {role} must be bytes, not {type(buffer).__name__}")
    contents = buffer.encode() if isinstance(buffer, str) else bytes(buffer)
    if not isinstance(size, numbers.Integral) or not 0 <= size <= len(contents):
        raise ArgumentError(f"the buffer of the {role} has {len(contents):,} bytes, so its size cannot be {size!r}")
    return contents[:size]

"""Executables from requests, schedules and files. A program found in the cache needs no code generator."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, BinaryIO

from cinn_py.compiler.cache_keys import cache_key
from cinn_py.compiler.origins import Built, Compiled, Loaded, request_in, usable_target
from cinn_py.compiler.request import Request, recorded_in
from cinn_py.errors import ArgumentError, CinnError, ModelFormatError, ModelNotFoundError
from cinn_py.runtime import cache
from cinn_py.runtime.executable import Executable
from cinn_py.runtime.image_file import read_image
from cinn_py.runtime.saved_file import as_path, read_saved
from cinn_py.runtime.threads import thread_count
from cinn_py.support.float_mode import default_float_mode
from cinn_py.support.gc_pause import collector_paused
from cinn_py.target import host

if TYPE_CHECKING:
    from cinn_py.compiler.records import Path
    from cinn_py.compiler.workloads import Scheduled
    from cinn_py.ir import Tensor
    from cinn_py.schedules import Schedule
    from cinn_py.schedules.strategy import Knobs


@collector_paused()
@default_float_mode()
def executable_for(
    request: Request, progress: Callable[[int, int], None] | None = None, on_cached: Callable[[str], None] | None = None
) -> Executable:
    """`on_cached` is told the key of the image, if it has one."""
    key = cache_key(request)
    image = None if key is None else cache.load(key)
    if image is None:
        from cinn_py.compiler.pipeline import compile_graph

        image = compile_graph(request, progress)
        if key is not None:
            cache.store(key, image)
    if key is not None and on_cached:
        on_cached(key)
    return Executable(image, request.threads, Compiled(request.cpu, unpickled, request))


@default_float_mode()
def build(
    schedule: Schedule | Callable[[Knobs], Scheduled],
    inputs: Sequence[Tensor] | None = None,
    *,
    threads: int | None = None,
    records: Path | None = None,
) -> Executable:
    """Native code for one scheduled kernel, which takes an array for each of `inputs`.

    In place of both, give a function from knobs to a schedule and its inputs, and the `records` of its tuning.
    """
    from cinn_py.compiler.assembly import kernel_program
    from cinn_py.compiler.workloads import UserKernel
    from cinn_py.schedules import Schedule

    threads, cpu = thread_count(threads), host()
    if isinstance(schedule, Schedule) and records is None:
        function = schedule.verify(inputs, schedule.outputs[0].name)
    elif isinstance(schedule, Schedule):
        raise ArgumentError("a Schedule has no knobs left for `records` to set; pass the function that makes it")
    elif callable(schedule) and inputs is None:
        function, _ = UserKernel(schedule).tuned(recorded_in(records, threads), cpu)
    else:
        raise ArgumentError(f"build takes a Schedule, not {schedule!r}; wrap the outputs in schedules.Schedule([...])")
    return Executable(kernel_program(function).image(cpu), threads, Built(cpu, unpickled))


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Executable:
    """The executable that `save` wrote. The file holds native code: trust it as you would a shared library.

    If another release wrote it, or this processor lacks a feature that its code uses, its program is compiled again.
    """
    path, threads = as_path(path), thread_count(threads)
    try:
        if path.exists() and not path.is_file():
            raise ModelFormatError(f"{path} is not a file; for a Paddle model, use load_paddle_model and compile")
        with path.open("rb") as file:
            return _opened(file, str(path), threads)
    except OSError as error:
        raise ModelNotFoundError(f"cannot read {path}: {error.strerror or error}") from error


def unpickled(contents: bytes, threads: int) -> Executable:
    return _opened(io.BytesIO(contents), "the pickled executable", threads)


@default_float_mode()
def _opened(file: BinaryIO, name: str, threads: int) -> Executable:
    saved = read_saved(file, name)
    if cpu := usable_target(saved):
        return Executable(read_image(file, name, saved.contents.digest), threads, Loaded(cpu, unpickled, saved))
    try:
        return executable_for(request_in(saved, threads, host()))
    except CinnError as error:
        raise type(error)(f"{name} is for another release or processor, and cannot be rebuilt: {error}") from None

"""`compile`, `build` and `load`. The IR and the code generator are imported only when the cache has no image."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, BinaryIO

# Imported from deeper down, NumPy makes CPython map and unmap a chunk of its frame stack 500 times, which takes 5 ms.
import numpy as np  # noqa: F401

from cinn_py.compiler.origins import Built, Compiled, Loaded, request_in, usable_target
from cinn_py.errors import ArgumentError, CinnError, ModelFormatError, ModelNotFoundError
from cinn_py.graph.program import Program
from cinn_py.runtime import cache, model_index
from cinn_py.runtime.executable import Executable
from cinn_py.runtime.image_file import read_image
from cinn_py.runtime.saved_file import read_saved
from cinn_py.runtime.threads import thread_count
from cinn_py.support.files import as_path
from cinn_py.support.float_mode import default_float_mode
from cinn_py.support.gc_pause import collector_paused
from cinn_py.target import TargetChoice, host, target_from

if TYPE_CHECKING:
    from cinn_py.compiler.records import Path
    from cinn_py.compiler.request import Request, Shapes
    from cinn_py.compiler.workloads import Scheduled
    from cinn_py.ir import Tensor
    from cinn_py.schedules import Schedule
    from cinn_py.schedules.strategy import Knobs


@collector_paused()
def compile(
    program: Program,
    outputs: Sequence[object] | None = None,
    *,
    shapes: Shapes | None = None,
    hints: Shapes | None = None,
    threads: int | None = None,
    target: TargetChoice = None,
    exact: bool = False,
    records: Path | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Executable:
    """Native code for `program`.

    `outputs` are variables or names, by default the program's own. `shapes` fixes the free dimensions of
    the inputs that it names; the others stay free, and `hints` gives the shapes at which they should be fastest.
    `target` is "x86-64", "avx2", "avx512", "aarch64", or with int8 dot products "avx2-vnni", "avx512-vnni" or
    "aarch64-dotprod". By default, or as CINN's host `Target`, it is this processor.
    `exact` turns off the rewrites that change roundings.
    `records` is a file that `tune` has written. `progress` is told how many kernels are done, and how many
    there are so far.
    """
    digest = program.digest if isinstance(program, Program) and records is None else None
    options = _as_text(outputs=outputs, shapes=shapes, hints=hints, target=target, exact=exact) if digest else None
    if digest and options and (image := model_index.image_of(digest, options)):

        def rebuild() -> Request:
            from cinn_py.compiler.request import request_for

            return request_for(program, threads=1, records=None, **json.loads(options)["arguments"])

        return Executable(image, threads, Compiled(target_from(target), unpickled, rebuild))

    from cinn_py.compiler.request import request_for

    request = request_for(program, outputs, shapes, threads, exact, records, hints=hints, target=target)

    def note(key: str) -> None:
        if digest and options:
            model_index.remember(digest, program.inputs, program.outputs, options, key)

    return executable_for(request, progress, note)


def _as_text(**arguments: Any) -> str | None:
    """The arguments, the compiler's digest and the CPU as JSON, or None if an argument is not plain data."""
    cpu = asdict(host()) | {"features": sorted(host().features)}
    try:
        return json.dumps({"arguments": arguments, "compiler": cache.source_digest(), "cpu": cpu})
    except (TypeError, ValueError):
        return None


@collector_paused()
@default_float_mode()
def executable_for(
    request: Request, progress: Callable[[int, int], None] | None = None, on_cached: Callable[[str], None] | None = None
) -> Executable:
    """Loads the request's image from the cache, or compiles it. `on_cached` is told its key, if it has one."""
    from cinn_py.compiler.cache_keys import cache_key

    key = cache_key(request)
    image = None if key is None else cache.load(key)
    if image is None:
        from cinn_py.compiler.workers import workers_for

        with workers_for(request.outputs) as workers:  # they import the compiler while this process does
            from cinn_py.compiler.pipeline import compile_graph

            image = compile_graph(request, progress, workers, is_cached=key is not None)
        if key is not None:
            cache.store(key, image)
    if key is not None and on_cached:
        on_cached(key)
    return Executable(image, request.threads, Compiled(request.cpu, unpickled, lambda: request))


@default_float_mode()
def build(
    schedule: Schedule | Tensor | Sequence[Tensor] | Callable[[Knobs], Scheduled],
    inputs: Sequence[Tensor] | None = None,
    *,
    threads: int | None = None,
    records: Path | None = None,
) -> Executable:
    """Native code for one kernel, which takes an array for each of `inputs`. Plain outputs get `schedules.auto`.

    In place of both, give a function from knobs to a schedule and its inputs, and the `records` of its tuning.
    """
    from cinn_py.compiler.assembly import kernel_program
    from cinn_py.compiler.request import recorded_in
    from cinn_py.compiler.workloads import UserKernel
    from cinn_py.ir import Tensor
    from cinn_py.schedules import Schedule, auto

    threads, cpu = thread_count(threads), host()
    schedule = auto(schedule) if isinstance(schedule, Tensor | list | tuple) else schedule
    if isinstance(schedule, Schedule) and records is None:
        function = schedule.verify(inputs, schedule.outputs[0].name)
    elif isinstance(schedule, Schedule):
        raise ArgumentError("a Schedule has no knobs left for `records` to set; pass the function that makes it")
    elif callable(schedule) and inputs is None:
        function, _ = UserKernel(schedule).tuned(recorded_in(records, threads), cpu)
    else:
        raise ArgumentError(f"build takes computed tensors or a Schedule, and then their inputs, not {schedule!r}")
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
            return _open_saved(file, str(path), threads)
    except OSError as error:
        raise ModelNotFoundError(f"cannot read {path}: {error.strerror or error}") from error


def unpickled(contents: bytes, threads: int) -> Executable:
    return _open_saved(io.BytesIO(contents), "the pickled executable", threads)


@default_float_mode()
def _open_saved(file: BinaryIO, name: str, threads: int) -> Executable:
    saved = read_saved(file, name)
    if cpu := usable_target(saved):
        return Executable(read_image(file, name, saved.contents.digest), threads, Loaded(cpu, unpickled, saved))
    try:
        return executable_for(request_in(saved, threads, host()))
    except CinnError as error:
        raise type(error)(f"{name} is for another release or processor, and cannot be rebuilt: {error}") from None

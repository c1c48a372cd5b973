"""`compile`. It imports the rest of the compiler only if no shortcut leads to the program's image."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, BinaryIO

from cinn_py.graph.program import Program
from cinn_py.runtime import cache, model_index
from cinn_py.runtime.executable import Executable
from cinn_py.runtime.image import Image
from cinn_py.runtime.origin import Origin
from cinn_py.support.gc_pause import collector_paused
from cinn_py.target import TargetChoice, host, target_from

if TYPE_CHECKING:
    from cinn_py.compiler.records import Path
    from cinn_py.compiler.request import Request, Shapes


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
    `target` is "x86-64", "avx2", "avx512" or "aarch64", and by default, or as CINN's host `Target`, this processor.
    `exact` turns off the rewrites that change roundings.
    `records` is a file that `tune` has written. `progress` is told how many kernels are done, and how many
    there are so far.
    """
    digest = program.digest if isinstance(program, Program) and records is None else None
    options = _as_text(outputs=outputs, shapes=shapes, hints=hints, target=target, exact=exact) if digest else None
    if digest and options and model_index.are_open():
        key = model_index.key_of(digest, options)
        if key and (image := cache.load(key)):
            return Executable(image, threads, _Recalled(target_from(target), _unpickled, program, options))

    from cinn_py.compiler.api import executable_for
    from cinn_py.compiler.request import request_for

    request = request_for(program, outputs, shapes, threads, exact, records, hints=hints, target=target)

    def note(key: str) -> None:
        if digest and options:
            model_index.remember(digest, program.inputs, program.outputs, options, key)

    return executable_for(request, progress, note)


def _as_text(**arguments: Any) -> str | None:
    """With all else that the code depends on. None unless they are plain data, which text can tell apart."""
    cpu = asdict(host()) | {"features": sorted(host().features)}
    try:
        return json.dumps({"arguments": arguments, "compiler": cache.source_digest(), "cpu": cpu})
    except (TypeError, ValueError):
        return None


class Rebuildable(Origin):
    @abstractmethod
    def rebuild_request(self, threads: int) -> Request:
        """The program and the options that the image was compiled from."""


@dataclass(frozen=True, eq=False)
class _Recalled(Rebuildable):
    """An image found by a shortcut. Its graph is built only if it is saved or inspected."""

    program: Program
    options: str

    def rebuild_request(self, threads: int) -> Request:
        from cinn_py.compiler.request import request_for

        return request_for(self.program, threads=threads, records=None, **json.loads(self.options)["arguments"])

    def write(self, file: BinaryIO, image: Image) -> None:
        from cinn_py.compiler.origins import Compiled

        Compiled(self.cpu, self.reopen, self.rebuild_request(1)).write(file, image)


def _unpickled(contents: bytes, threads: int) -> Executable:
    from cinn_py.compiler.api import unpickled

    return unpickled(contents, threads)

"""What an executable remembers so that it can be saved, and rebuilt from its file. Nothing is encoded until then."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, BinaryIO

from cinn_py.errors import UnsupportedError
from cinn_py.runtime.cache import source_digest
from cinn_py.runtime.image import Image
from cinn_py.runtime.origin import Origin
from cinn_py.runtime.saved_file import SavedFile, write_saved
from cinn_py.support.float_mode import default_float_mode
from cinn_py.support.immutable import immutable
from cinn_py.support.snapshots import Frozen
from cinn_py.target import Target

if TYPE_CHECKING:
    from cinn_py.compiler.request import Request


class Rebuildable(Origin):
    @abstractmethod
    def rebuild_request(self, threads: int) -> Request:
        """The program and the options that the image was compiled from."""


@immutable
class Compiled(Rebuildable):
    request: Callable[[], Request]
    """Gives the request. After a warm start, calling it builds the graph."""

    def rebuild_request(self, threads: int) -> Request:
        return replace(self.request(), threads=threads)

    @default_float_mode()
    def write(self, file: BinaryIO, image: Image) -> None:
        from cinn_py.graph.serialising import serialise

        request = self.request()
        graph, weights = serialise(request.inputs, request.fetches)
        program = {
            "graph": graph,
            "shapes": {dim.name: size for dim, size in request.sizes.items()},
            "hints": {dim.name: hint for dim, hint in request.hints.items()},
            "exact": request.is_exact,
            "records": dict(request.recorded),
            "overwrites": list(request.overwrites.items()),
            "complex": sorted(request.complex_names),
        }
        _write(file, self.cpu, program, weights, image)


class Built(Origin):
    """The origin of a kernel from `build`. A schedule is Python code, so only its image can be saved."""

    has_program = False

    def write(self, file: BinaryIO, image: Image) -> None:
        _write(file, self.cpu, None, [], image)


@immutable
class Loaded(Rebuildable):
    saved: SavedFile

    def rebuild_request(self, threads: int) -> Request:
        return request_in(self.saved, threads, self.cpu)

    def write(self, file: BinaryIO, image: Image) -> None:
        self.saved.write_again(file, image)


def _write(file: BinaryIO, cpu: Target, program: object, weights: Sequence[Frozen], image: Image) -> None:
    target = asdict(cpu) | {"features": sorted(cpu.features)}
    write_saved(file, {"compiler": source_digest(), "target": target}, program, weights, image)


def usable_target(saved: SavedFile) -> Target | None:
    """The processor that the file's image is for, if this release can load that image and this machine can run it."""
    if saved.label["compiler"] != source_digest():
        return None
    fields = saved.label["target"]
    cpu = Target(**fields | {"features": frozenset(fields["features"])})
    return cpu if cpu.runs_here else None


@default_float_mode()
def request_in(saved: SavedFile, threads: int, cpu: Target) -> Request:
    """The request that `Compiled` wrote into a file, retargeted to `cpu`."""
    from cinn_py.compiler.request import Request
    from cinn_py.graph.serialising import deserialise
    from cinn_py.ir import Dim

    program = saved.program()
    if program is None:
        raise UnsupportedError("it holds a kernel from `build`, and no program; build the kernel again")
    inputs, fetches = deserialise(program["graph"], saved.contents, saved.weights_start)
    dims = {extent.name: extent for feed in inputs for extent in feed.shape if isinstance(extent, Dim)}
    sizes, hints = ({dims[name]: size for name, size in program[part].items()} for part in ("shapes", "hints"))
    recorded = program["records"] if saved.label["target"]["cpu"] == cpu.cpu else {}
    request = Request(inputs, fetches, sizes, hints, cpu, threads, program["exact"], recorded)
    overwrites, complex_names = dict(program.get("overwrites", ())), frozenset(program.get("complex", ()))
    return replace(request, overwrites=overwrites, complex_names=complex_names)

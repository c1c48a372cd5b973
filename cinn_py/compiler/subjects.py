"""What `inspect`, `verify` and `tune` look at: a program with the options of `compile`, or what it was compiled to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cinn_py.compiler.origins import Rebuildable
from cinn_py.compiler.request import Request, Shapes, request_for
from cinn_py.errors import ArgumentError
from cinn_py.graph.program import Program
from cinn_py.runtime.executable import Executable
from cinn_py.target import TargetChoice

if TYPE_CHECKING:
    from cinn_py.compiler.records import Path


def request_of(
    subject: Program | Executable,
    outputs: Sequence[object] | None = None,
    shapes: Shapes | None = None,
    hints: Shapes | None = None,
    threads: int | None = None,
    target: TargetChoice = None,
    exact: bool = False,
    records: Path | None = None,
) -> Request:
    if not isinstance(subject, Executable):
        return request_for(subject, outputs, shapes, threads, exact, records, hints=hints, target=target)
    refuse_options(
        outputs=outputs, shapes=shapes, hints=hints, threads=threads, target=target, exact=exact, records=records
    )
    if not isinstance(subject._origin, Rebuildable):
        raise ArgumentError("an executable from `build` has no program; pass its schedule or its function")
    return subject._origin.rebuild_request(subject.threads)


def refuse_options(**options: object) -> None:
    if given := [name for name, value in options.items() if value is not None and value is not False]:
        raise ArgumentError(f"the executable is already compiled; give `{given[0]}` to `compile`, or pass the program")

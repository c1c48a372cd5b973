"""Lists the graphs that `torch.compile` runs, with what each has frozen and what it copies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cinn_py.runtime.executable import Executable


@dataclass(eq=False)
class CompiledGraph:
    """One native call of a model under `torch.compile`. Tensors have the names of the traced function's variables."""

    name: str
    executable: Executable = field(repr=False)
    inputs: tuple[NDArray[Any], ...] = field(repr=False)
    """A copy of the inputs of its first recorded call, for `cinn.profile(graph.executable, *graph.inputs)`."""
    frozen: Mapping[str, int]
    """The bytes of each weight that is compiled in."""
    unfrozen: Mapping[str, str]
    """The weights that are inputs, each with the reason."""
    copied: dict[str, str] = field(default_factory=dict)
    """The tensors that a recorded call had to copy, each with the reason."""
    calls: int = 0

    def __str__(self) -> str:
        lines = [
            f"{self.name}: calls {self.calls}, kernels {len(self.executable.steps)}, inputs {len(self.inputs)}, "
            f"frozen weights {len(self.frozen)} ({sum(self.frozen.values()) / 2**20:.1f} MiB)",
            *(f"  not frozen: {name} ({reason})" for name, reason in self.unfrozen.items()),
            *(f"  copied: {name} ({reason})" for name, reason in self.copied.items()),
        ]
        return "\n".join(lines)


@dataclass(eq=False)
class GraphRecording:
    """What ran inside a `record_graphs` block."""

    graphs: list[CompiledGraph] = field(default_factory=list)
    """In the order of their first calls."""
    fallbacks: Counter[str] = field(default_factory=Counter)
    """How often each op ran in PyTorch, under `options={"fallback": True}`."""

    def __str__(self) -> str:
        fallbacks = (f"in PyTorch: {name}, calls {count}" for name, count in self.fallbacks.items())
        return "\n".join([*map(str, self.graphs), *fallbacks])


OPEN_RECORDINGS: list[GraphRecording] = []


@contextmanager
def record_graphs() -> Iterator[GraphRecording]:
    """Records the graphs of `torch.compile(..., backend="cinn_py")` that any thread runs inside the block."""
    OPEN_RECORDINGS.append(recording := GraphRecording())
    try:
        yield recording
    finally:
        OPEN_RECORDINGS.remove(recording)


def note_fallback(name: str) -> None:
    for recording in OPEN_RECORDINGS:
        recording.fallbacks[name] += 1

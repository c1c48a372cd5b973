"""What passes between the tuner and the processes that measure for it."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from cinn_py.compiler.records import Label, Outcome, Settings

POLL_SECONDS = 0.05
"""How soon a wait notices that its deadline has moved."""


@dataclass(frozen=True)
class Job:
    """Check each of `candidates` against the default, and then time them all in turns."""

    problem: bytes
    """A pickled `measure.Problem`. Only the measuring process unpacks it, since it may hold a user's code."""
    threads: int
    candidates: Sequence[Settings]
    rounds: tuple[int, int]
    """The fewest and the most rounds of timing."""
    seconds: float
    """After this long, the fewest rounds are enough."""
    best_ratio: float | None = None
    """In a trial, the best time so far over the default's. A candidate far from that needs few rounds."""
    known_code: frozenset[str] = frozenset()
    """In a trial, the digests of the code that has been timed already, and need not be again."""

    @property
    def is_final(self) -> bool:
        return self.best_ratio is None


@dataclass(frozen=True)
class Reading:
    outcome: Outcome
    knobs: Settings
    """The knobs as the strategy took them, if it got that far."""
    declared: Mapping[str, Sequence[Label]] = field(default_factory=dict)
    seconds: Sequence[float] = ()
    """The time of one call, in each round."""
    reason: str = ""
    code: str = ""
    """A digest of the machine code."""


def ratio_of(candidate: Sequence[float], default: Sequence[float]) -> float:
    """A candidate's time over the default's, from rounds in which they took turns.

    It is the less flattering of two estimates. The fastest rounds may be lucky ones, and the typical round is biased
    since a busy machine interrupts long calls more often than short ones.
    """
    paired = statistics.median(mine / theirs for mine, theirs in zip(candidate, default, strict=True))
    return float(max(paired, min(candidate) / min(default)))


def all_failed(job: Job, outcome: Outcome, reason: str) -> list[Reading]:
    return [Reading(outcome, knobs, reason=reason) for knobs in ({}, *job.candidates)]


@dataclass
class Deadline:
    """A point in time. Another thread may bring it forward, to end the waits on it."""

    at: float

    @property
    def left(self) -> float:
        return self.at - time.monotonic()


class Machines(Protocol):
    @property
    def slots(self) -> int:
        """How many jobs may run at once."""

    def run(self, job: Job, timeout: float, deadline: Deadline) -> list[Reading] | None:
        """A reading for the default and one for each candidate, or None if the deadline came first."""

    def close(self) -> None: ...

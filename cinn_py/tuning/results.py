"""What `tune` gives back."""

import itertools
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from cinn_py.compiler.records import Path, Settings, Trial
from cinn_py.support.reports import chart, counted, duration, table

_PLOTTED_KERNELS = 8


@dataclass(frozen=True)
class TunedKernel:
    name: str
    layers: tuple[str, ...]
    calls: int
    """The number of calls in one run of the model."""
    default_seconds: float
    seconds: float
    knobs: Settings
    """The winning knobs, which are empty if the default won."""
    trials: tuple[Trial, ...]
    """All the trials, earlier tuning first. A finalist appears again with its second timing."""
    rejections: tuple[str, ...]
    """The reason for each candidate that was rejected."""

    @property
    def speedup(self) -> float:
        return self.default_seconds / self.seconds


class Moment(NamedTuple):
    elapsed: float
    kernel: str
    trial: Trial


@dataclass(frozen=True)
class Tuning:
    kernels: tuple[TunedKernel, ...]
    """The kernels that were measured, the costliest first."""
    unmeasured: int
    elapsed: float
    history: tuple[Moment, ...]
    layers: tuple[TunedKernel, ...] = ()
    """The choices of implementation and fusion, each with the time of all its layers. `kernels` came of the winners."""

    @property
    def speedup(self) -> float:
        """The speed-up of the measured kernels together."""
        before = sum(kernel.default_seconds * kernel.calls for kernel in self.kernels)
        saved = sum(layer.default_seconds - layer.seconds for layer in self.layers)
        return (before + saved) / sum(kernel.seconds * kernel.calls for kernel in self.kernels) if before else 1.0

    def __str__(self) -> str:
        rows = [
            [
                *(
                    k.name,
                    str(k.calls),
                    str(len({frozenset(t.knobs.items()) for t in k.trials})),
                    duration(k.default_seconds),
                    duration(k.seconds),
                ),
                f"{k.speedup:.2f}x",
                " ".join(f"{name}={option}" for name, option in k.knobs.items()) or "default",
            ]
            for k in (*(layer for layer in self.layers if layer.knobs), *self.kernels)
        ]
        columns = ["Kernel", "Calls", "Tried", "Default", "Tuned", "Gain", "Knobs"]
        failures = Counter(moment.trial.outcome for moment in self.history if moment.trial.ratio is None)
        rejected = ", ".join(f"{count} {outcome}" for outcome, count in failures.items())
        summary = f"{counted(len(self.history), 'trial')}{f' ({rejected})' if rejected else ''} in {self.elapsed:.1f} s"
        summary += f": {self.speedup:.2f}x on {counted(len(self.kernels), 'kernel')}"
        summary += f", and {self.unmeasured} not measured" if self.unmeasured else ""
        return f"{table(columns, rows, numbers=range(1, 6))}\n{summary}"

    def plot(self, path: Path) -> None:
        """Draw each trial, and the best so far, for the costliest kernels."""
        with chart(path) as axes:
            timed = [moment for moment in self.history if moment.trial.ratio]
            for name in list(dict.fromkeys(kernel.name for kernel in self.kernels))[:_PLOTTED_KERNELS]:
                times = [moment.elapsed for moment in timed if moment.kernel == name]
                speeds = [1 / (moment.trial.ratio or 1) for moment in timed if moment.kernel == name]
                best = list(itertools.accumulate(speeds, max, initial=1.0))
                (line,) = axes.step([0, *times, self.elapsed], [*best, best[-1]], where="post", label=name)
                axes.plot(times, speeds, ".", color=line.get_color(), alpha=0.5)
            rejected = [moment.elapsed for moment in self.history if moment.trial.ratio is None]
            axes.plot(rejected, [0] * len(rejected), "kx", label="rejected")
            axes.set(xlabel="seconds of tuning", ylabel="speed over the default's")
            axes.legend(fontsize="small")

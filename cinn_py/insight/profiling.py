"""Where the time of a run goes, and how near each kernel comes to what the machine can do."""

import itertools
import json
import pathlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from cinn_py.compiler import compile
from cinn_py.compiler.records import Path
from cinn_py.compiler.request import Shapes
from cinn_py.compiler.samples import checked_inputs, random_inputs
from cinn_py.compiler.steps import at_sizes
from cinn_py.compiler.subjects import refuse_options
from cinn_py.errors import ArgumentError
from cinn_py.graph.program import Program
from cinn_py.insight.roofline import Limits, limits
from cinn_py.runtime.executable import Executable
from cinn_py.runtime.image import Step
from cinn_py.support.reports import chart, counted, duration, first_and_last, table, writing
from cinn_py.target import TargetChoice

_SHORTEST = 1e-9
"""The least time to report, since a coarse clock may not tick during a tiny kernel."""
_LABELLED_KERNELS = 5


@dataclass(frozen=True)
class KernelProfile:
    number: int
    """Its place in the run, from 1, as `inspect` counts too."""
    name: str
    layers: tuple[str, ...]
    shape: str
    seconds: float
    gflops: float
    """Billions of operations per second."""
    gbytes: float
    """Billions of bytes per second, counting each input and output once."""
    share_of_limit: float
    """Its share of the roofline: of the peak arithmetic rate or the bandwidth for its size, whichever is higher."""


@dataclass(frozen=True)
class Profile:
    kernels: tuple[KernelProfile, ...]
    """The kernels in running order."""
    limits: Limits
    threads: int

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    def slowest(self, count: int | None = None) -> list[KernelProfile]:
        return sorted(self.kernels, key=lambda kernel: -kernel.seconds)[:count]

    def table(self, count: int | None = None) -> str:
        """A table of the `count` slowest kernels."""
        rows = [
            [
                *(str(k.number), k.name, k.shape, duration(k.seconds), f"{k.seconds / self.seconds:.1%}"),
                *(f"{k.gflops:.1f}", f"{k.gbytes:.1f}", f"{k.share_of_limit:.0%}", first_and_last(k.layers)),
            ]
            for k in self.slowest(count)
        ]
        columns = ["#", "Kernel", "Result", "Time", "Share", "GFLOP/s", "GB/s", "Of limit", "Layers"]
        rates = ", ".join(f"{rate / 1e9:.0f} GB/s from {size >> 10} KiB" for size, rate in self.limits.bandwidths)
        return (
            f"{table(columns, rows, numbers=range(3, 8))}\n"
            f"{counted(len(self.kernels), 'kernel')} in {duration(self.seconds)}\n"
            f"Limits on {counted(self.threads, 'thread')}: {self.limits.flops / 1e9:.0f} GFLOP/s, {rates}"
        )

    def __str__(self) -> str:
        return self.table()

    def save_trace(self, path: Path) -> None:
        """Write a Chrome trace, for Perfetto or chrome://tracing, with each kernel at its fastest."""
        starts = itertools.accumulate((kernel.seconds for kernel in self.kernels), initial=0.0)
        on_one_track = {"ph": "X", "pid": 0, "tid": 0}
        events = [
            {"name": k.name, "ts": start * 1e6, "dur": k.seconds * 1e6, "args": asdict(k), **on_one_track}
            for k, start in zip(self.kernels, starts, strict=False)
        ]
        with writing(path):
            pathlib.Path(path).write_text(json.dumps({"traceEvents": events}))

    def plot(self, path: Path) -> None:
        """Draw the roofline. A dot's area is its kernel's share of the time."""
        kernels = [kernel for kernel in self.slowest() if kernel.gflops and kernel.gbytes]
        points = [(kernel.gflops / kernel.gbytes, kernel.gflops) for kernel in kernels]
        with chart(path) as axes:
            intensities = [0.1, 100, *(x for x, _ in points)]
            span = np.geomspace(min(intensities) / 2, max(intensities) * 2, 200)
            for size, rate in self.limits.bandwidths:
                axes.loglog(span, np.minimum(span * rate, self.limits.flops) / 1e9, label=f"from {size >> 10} KiB")
            areas = [8 + 1500 * kernel.seconds / self.seconds for kernel in kernels]
            axes.scatter([x for x, _ in points], [y for _, y in points], areas, "black", alpha=0.4)
            for kernel, point in zip(kernels[:_LABELLED_KERNELS], points, strict=False):
                axes.annotate(f"#{kernel.number}", point, (8, -10), textcoords="offset points")
            axes.set(xlabel="operations per byte", ylabel="GFLOP/s")
            axes.legend(title="limit for data")


def profile(
    subject: Executable | Program,
    /,
    *inputs: Any,
    outputs: Sequence[object] | None = None,
    shapes: Shapes | None = None,
    hints: Shapes | None = None,
    threads: int | None = None,
    target: TargetChoice = None,
    exact: bool = False,
    records: Path | None = None,
    repeats: int = 20,
) -> Profile:
    """Time each kernel within whole runs, at its fastest in `repeats`.

    A program is compiled with the options of `compile`. Without `inputs`, they are random, and sized by the hints.
    """
    options: dict[str, Any] = {"shapes": shapes, "hints": hints, "threads": threads, "target": target}
    if isinstance(subject, Program):
        executable = compile(subject, outputs, exact=exact, records=records, **options)
    elif isinstance(subject, Executable):
        refuse_options(outputs=outputs, exact=exact, records=records, **options)
        executable = subject
    else:
        raise ArgumentError(f"profile takes a program, or the result of compile, build or load, not {subject!r}")
    specs = executable.inputs
    arrays = list(checked_inputs(specs, inputs).values()) if inputs else random_inputs(specs, executable.hints)
    times = executable.time_steps(*arrays, repeats=repeats)
    extents = [pair for spec, x in zip(specs, arrays, strict=True) for pair in zip(spec.shape, x.shape, strict=True)]
    sizes = {name: size for name, size in extents if isinstance(name, str)}
    steps = [at_sizes(step, sizes) for step in executable.steps]
    machine = limits(executable.threads)

    def kernel_profile(number: int, step: Step, seconds: float) -> KernelProfile:
        flops, traffic = step.flops / seconds, step.bytes / seconds
        share = max(flops / machine.flops, traffic / machine.bandwidth(step.bytes))
        return KernelProfile(number, step.kernel, step.layers, step.shape, seconds, flops / 1e9, traffic / 1e9, share)

    kernels = map(kernel_profile, itertools.count(1), steps, (max(time, _SHORTEST) for time in times))
    return Profile(tuple(kernels), machine, executable.threads)

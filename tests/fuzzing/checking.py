"""Compiles a graph with its dimensions free and fixed, and holds each trial against the reference."""

import contextlib

import numpy as np

import cinn_py as cinn
from tests.fuzzing.comparing import difference
from tests.ops.fences import fenced, fences


@np.errstate(all="ignore")
def fault_in(graph, front_end):
    """What the compiled graph gets wrong, if anything. A refusal to compile it is raised."""
    program, names = front_end.program(graph)
    # Fences around the temporaries take the place of the arena's plan, which the other seeds test.
    with fences(at_end=True) if graph.seed % 3 == 0 else contextlib.nullcontext():
        free = [cinn.compile(program, threads=threads, **graph.options) for threads in (1, 2)]
        for trial in graph.trials:
            outcome = graph.reference(trial)
            if not front_end.takes_any_size and (outcome.results is None or outcome.has_empty_values):
                continue
            try:
                fault = _fault_in_call(graph, trial, outcome, free, names)
                if not fault and graph.hints and trial is graph.trials[graph.seed % 2 * 2]:
                    shapes = {spec.name: outcome.inputs[x].shape for spec, x in zip(program.inputs, names, strict=True)}
                    fixed = cinn.compile(program, shapes=shapes, threads=2, **graph.options)
                    fault = (
                        fault := _fault_in_call(graph, trial, outcome, [fixed], names)
                    ) and f"with shapes=, {fault}"
            except cinn.ShapeError as error:
                is_right = outcome.results is None or front_end.may_refuse(graph, outcome.inputs, error)
                fault = not is_right and f"sizes that fit were refused: {error}"
            if fault:
                return f"{trial}: {fault}"
    return None


def _fault_in_call(graph, trial, outcome, executables, names):
    runs = []
    for executable in executables:
        arrays = {name: fenced(outcome.inputs[name], at_end=executable.threads == 1) for name in names}
        runs.append([*executable(*arrays.values()), *(arrays[name] for name in graph.updates)])
        if any(
            x.tobytes() != outcome.inputs[name].tobytes() for name, x in arrays.items() if name not in graph.updates
        ):
            return "an input was changed"
    if outcome.results is None:
        return "sizes that do not fit were accepted"
    if any(a.tobytes() != b.tobytes() for a, b in zip(runs[0], runs[-1], strict=True)):
        return "the bits depend on the threads"
    skipped = outcome.after_non_finite_conv if _may_spread_nan(graph, executables[0]) else ()
    return wrong_results(graph, trial, runs[0], outcome.results, skipped)


def _may_spread_nan(graph, executable):
    ops = {op for step in executable.steps for op in step.ops}
    return any("winograd" in op for op in ops) or ("interleave" in ops and not graph.options["exact"])


def wrong_results(graph, trial, results, expected, skipped=()):
    """Values whose bits are defined must be equal. The others may move as far as noise moves the reference."""
    inexact, disturbed, faults = graph.inexact(), [], []
    for count in (1, 16):  # More samples are drawn only if the first gives too narrow a margin.
        if inexact.intersection(graph.results):
            disturbed += filter(None, (graph.reference(trial, count + i).results for i in range(count)))
        faults = [
            f"{name} {fault}"
            for i, (name, got, want) in enumerate(zip(graph.results, results, expected, strict=True))
            if name not in skipped
            and (fault := difference(got, want, [others[i] for others in disturbed if name in inexact]))
        ]
        if not faults:
            break
    return "; ".join(faults)

"""`quantize`."""

import math
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from cinn_py.compiler.request import Request, Shapes, request_for
from cinn_py.cpu.int8 import Layer
from cinn_py.errors import ArgumentError, CinnError, QuantizationWarning, UnsupportedError
from cinn_py.graph.nodes import Value, nodes_of
from cinn_py.graph.passes.specialise import sizes_from
from cinn_py.graph.program import Program, input_ports, without_state
from cinn_py.ir import Dim
from cinn_py.quantization import rounding
from cinn_py.quantization.graphs import arrays_of, initial_state, layers_of, runnable, with_norms_folded
from cinn_py.quantization.report import LayerChoice, QuantizationReport, QuantizedProgram, choice_for
from cinn_py.quantization.samples import Array, Sample, checked_samples, relative_error
from cinn_py.quantization.search import choose_sites
from cinn_py.quantization.sites import Calibrated, Probe, Site, find_sites, largest_weight, quantized_graph
from cinn_py.quantization.weights import FORMATS, with_narrow_weights
from cinn_py.support.float_mode import default_float_mode
from cinn_py.target import TargetChoice

_MARGIN = 0.95
"""The probe rounds a little differently from the real kernels, so it must keep to this share of the tolerance."""


@default_float_mode()
def quantize(
    program: Program,
    samples: Iterable[Any] | None = None,
    tolerance: float = 0.02,
    *,
    weights: str | None = None,
    outputs: Sequence[object] | None = None,
    shapes: Shapes | None = None,
    threads: int | None = None,
    target: TargetChoice = None,
    progress: Callable[[int, int], None] | None = None,
) -> QuantizedProgram:
    """`program` with its matmuls and convolutions in int8, where that is faster on `target` and accurate enough.

    `samples` are tuples of typical inputs. On each, the norm of every output's error over that output's norm stays
    within `tolerance`. The result's `report` says what was chosen for each layer, and the error.
    `weights` is "bfloat16", "float16", "int8" or "int4". It narrows all the weights and nothing else, and then samples
    are optional and only measure the error. The other arguments are as for `compile`.
    """
    if isinstance(tolerance, bool) or not isinstance(tolerance, int | float | Real) or not 0 <= tolerance < math.inf:
        raise ArgumentError(f"`tolerance` is a relative error from 0 up, such as 0.02, not {tolerance!r}")
    tolerance = float(tolerance)
    if progress is not None and not callable(progress):
        raise ArgumentError(f"`progress` is a function of the steps done and their total, not {progress!r}")
    if weights is not None and (not isinstance(weights, str) or weights not in FORMATS):
        raise ArgumentError(
            f"`weights` is one of {', '.join(map(repr, FORMATS))}, or None for int8 layers, not {weights!r}"
        )
    request = request_for(program, outputs, shapes, threads, False, None, target=target).specialised()
    given = checked_samples(samples, _as_program(program, request).inputs)
    if not given and weights is None:
        raise ArgumentError(
            "there are no samples to calibrate on; give a list of tuples of typical inputs, "
            'or narrow only the weights with weights="int8"'
        )
    sizes = _sizes_in(given, request)
    request = replace(request, hints=sizes[0] if sizes else {}).specialised()
    if sizes and all(each == sizes[0] for each in sizes):  # the trial runs then compile sooner
        request = replace(request, sizes=_sizes_in(given[:1], request)[0])
    given = _with_state(request, given)

    if weights is None:
        graph, choices, errors = _Quantizer(request, given, tolerance, progress).run()
    else:
        graph, choices = with_narrow_weights(request, weights)
        errors = _errors(request, graph, given, _results(request, request.outputs, given)) if given else []
    result = _as_program(program, request.with_outputs(graph))
    result.report = QuantizationReport(
        choices, {name: e for (name, _), e in zip(request.fetches, errors, strict=False)}, tolerance
    )
    _warn_if_disappointing(result.report)
    return result


def _as_program(original: Program, request: Request) -> QuantizedProgram:
    updates = {request.inputs[feed]: request.outputs[fetch] for fetch, feed in request.overwrites.items()}
    fetches = request.fetches[: len(request.fetches) - len(updates)]
    return QuantizedProgram(original.name, request.inputs, fetches, None, updates, request.complex_names)


def _sizes_in(samples: Sequence[Sample], request: Request) -> list[dict[Dim, int]]:
    """The free dimensions of each sample."""
    ports = dict(input_ports(without_state(request.inputs), request.complex_names))
    return _for_each(
        samples, lambda sample: sizes_from(ports, {name: x.shape for name, x in zip(ports, sample, strict=True)})
    )


def _with_state(request: Request, samples: list[Sample]) -> list[Sample]:
    """Each sample, followed by the state in which the samples before it leave the float program."""
    if not samples or not (state := initial_state(request)):
        return samples
    run = runnable(request, request.inputs, request.outputs)

    def call(sample: Sample) -> Sample:
        inputs = [*sample, *state.values()]
        results = run(*inputs)
        state.update((feed, results[fetch]) for fetch, feed in request.overwrites.items() if feed in state)
        return inputs

    return _for_each(samples, call)


def _for_each(samples: Sequence[Sample], function: Callable[[Sample], Any]) -> list[Any]:
    """`function` of each sample. An error names the sample."""
    results = []
    for number, sample in enumerate(samples):
        try:
            results.append(function(sample))
        except CinnError as error:
            raise type(error)(f"sample {number}: {error}") from None
    return results


def _results(request: Request, graph: Sequence[Value], samples: Sequence[Sample]) -> list[Sequence[Array]]:
    run = runnable(request, request.inputs, graph)
    return _for_each(samples, lambda sample: run(*sample))


def _errors(
    request: Request, graph: Sequence[Value], samples: Sequence[Sample], wanted: Sequence[Sequence[Array]]
) -> list[float]:
    """The error of each output on its worst sample."""
    errors = [list(map(relative_error, *pair)) for pair in zip(_results(request, graph, samples), wanted, strict=True)]
    return list(map(max, zip(*errors, strict=True)))


def _warn_if_disappointing(report: QuantizationReport) -> None:
    reasons = dict.fromkeys(layer.reason for layer in report.layers)
    if not any(layer.is_quantized for layer in report.layers):
        why = "; ".join(reasons) or "it has no matmul or convolution with constant weights"
        warnings.warn(f"no layer was quantised, and the program is as it was: {why}", QuantizationWarning, stacklevel=4)
    elif not max(report.errors.values(), default=0) <= report.tolerance:
        warnings.warn(f"the error is beyond the tolerance. {report.summary}", QuantizationWarning, stacklevel=4)


class _Quantizer:
    """Calibrates every site, chooses among them on the probe, and then checks the real program."""

    def __init__(
        self, request: Request, samples: Sequence[Sample], tolerance: float, progress: Callable[[int, int], None] | None
    ) -> None:
        if any(node.op.is_control for node in nodes_of(request.outputs)):
            raise UnsupportedError(
                "a program with branches, loops or sizes from data cannot be calibrated; "
                'name the values before those in `outputs`, or narrow only the weights with weights="int8"'
            )
        self._original, self._request = request.outputs, with_norms_folded(request)
        self._samples, self._tolerance, self._progress = samples, tolerance, progress
        self._layers = layers_of(self._request.outputs)
        self._sites, self._reasons = find_sites(self._layers, self._request)
        self._done, self._total = 0, len(samples) + 2 * len(self._sites) + 2

    def run(self) -> tuple[Sequence[Value], list[LayerChoice], list[float]]:
        """The new outputs, the choice for each layer, and the error of each output."""
        self._step(0)
        chosen, calibrated, wanted = self._choose() if self._sites else ([], {}, [])
        graph, errors = self._original, [0.0] * len(self._original)
        while chosen:
            trial = quantized_graph(
                self._request.outputs, {site: calibrated[site] for site in chosen}, self._request.cpu
            )
            if max(found := _errors(self._request, trial, self._samples, wanted)) <= self._tolerance:
                graph, errors = trial, found
                break
            del chosen[len(chosen) * 7 // 8 :]
        self._step(self._total - self._done)
        narrow = {node for site in chosen for node in site.layers}
        choices = [
            choice_for(node, "int8", "") if node in narrow else choice_for(node, None, self._reasons[node])
            for node in self._layers
        ]
        return graph, choices, errors

    def _choose(self) -> tuple[list[Site], dict[Site, Calibrated], list[Sequence[Array]]]:
        """The chosen sites, the calibration of all, and the float32 outputs on each sample."""
        request, top = self._request, largest_weight(self._request.cpu)
        weights = arrays_of([node.operands[1] for site in self._sites for node in site.layers], request)
        probe = Probe(request, self._sites, weights)
        seen = {site: rounding.Statistics(site.channels) for site in self._sites}
        self._step()

        def observe(sample: Sample) -> Sequence[Array]:
            outputs, tensors = probe(sample)
            for statistics, tensor in zip(seen.values(), tensors, strict=True):
                statistics.add(tensor)
            self._step()
            return outputs

        wanted, calibrated = _for_each(self._samples, observe), {}
        for site, statistics in seen.items():
            arrays = {node: weights[node.operands[1]] for node in site.layers}
            if statistics.is_usable and all(map(rounding.are_usable, arrays.values())):
                grid = rounding.choose_grid(
                    statistics, list(arrays.values()), top, all(Layer(x).groups == 1 for x in arrays)
                )
                calibrated[site] = Calibrated(
                    grid, {x: rounding.round_layer(w, grid, statistics, top) for x, w in arrays.items()}
                )
                probe.calibrate(site, calibrated[site])
            reason = (
                "int8 exceeds the tolerance" if site in calibrated else "its input is all zeros, or it is not finite"
            )
            self._reasons |= dict.fromkeys(site.layers, reason)
            self._step()

        def error(sites: Collection[Site], sample: int) -> float:
            return max(map(relative_error, probe(self._samples[sample], sites)[0], wanted[sample]))

        return (
            choose_sites(list(calibrated), error, len(wanted), _MARGIN * self._tolerance, self._step),
            calibrated,
            wanted,
        )

    def _step(self, count: int = 1) -> None:
        self._done += count
        if self._progress:
            self._progress(self._done, self._total)

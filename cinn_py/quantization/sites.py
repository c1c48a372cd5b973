"""Where int8 would be faster, and the two graphs with it there: the real one, and a probe that imitates any choice."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cinn_py import ops
from cinn_py.compiler.request import Request
from cinn_py.cpu import int8
from cinn_py.graph.nodes import Constant, Input, Node, Result, Value, apply
from cinn_py.graph.passes.narrow_values import narrow_form
from cinn_py.graph.rewriting import with_operands
from cinn_py.ir import estimate
from cinn_py.ir.dots import INT8, SMALL_WEIGHTS
from cinn_py.quantization.graphs import edited, runnable
from cinn_py.quantization.rounding import Grid, RoundedWeights
from cinn_py.quantization.samples import Array, Sample
from cinn_py.schedules.strategies.cpu_model import MODEL
from cinn_py.target import Target

_LEAST_SHARE = 0.001
"""A site that saves less than this share of all the layers' time is not worth its error."""


@dataclass(frozen=True, eq=False)
class Site:
    """A tensor to hold as bytes, and the layers that then multiply it in int8. They are chosen together."""

    x: Value
    layers: Sequence[Node]
    saved_cycles: float
    replaces_floats: bool
    """Its other readers, such as a residual, read the bytes too, so that the floats are never stored."""

    @property
    def channels(self) -> int:
        return estimate(self.x.shape[-1])


@dataclass(frozen=True)
class Calibrated:
    grid: Grid
    weights: Mapping[Node, RoundedWeights]


def largest_weight(cpu: Target) -> int:
    """127, or 64 where giving up a bit allows a faster instruction."""
    full, small = (int8.plan_for(bounds, cpu) for bounds in (INT8, SMALL_WEIGHTS))
    return SMALL_WEIGHTS.greatest if full and small and small.speedup > full.speedup else INT8.greatest


def find_sites(nodes: Sequence[Node], request: Request) -> tuple[list[Site], dict[Node, str]]:
    """The sites where int8 is faster, and for each other layer the reason."""
    cpu, plan = request.cpu, int8.plan_for(SMALL_WEIGHTS, request.cpu)
    reasons = dict.fromkeys(nodes, "int8 is not faster" if plan else "the target has no int8 dot product")
    savings: dict[Value, dict[Node, float]] = defaultdict(dict)
    total = 0.0
    for node in nodes:
        x, w = node.operands
        if narrow_form(x) and narrow_form(w, takes_whole_floats=True):
            reasons[node] = "it is narrow already"
        elif w.dtype != "float32":
            reasons[node] = "only float32 layers are quantised"
        elif plan and (layer := int8.Layer.of(node)) and isinstance(x.shape[-1], int):
            total += (before := layer.cycles(None, cpu))
            if (saved := before - layer.cycles(plan, cpu) - _conversion_cycles(node.results[0], cpu) / 2) > 0:
                savings[x][node] = saved
    sites = []
    for x, layers in savings.items():
        if (saved := sum(layers.values()) - _conversion_cycles(x, cpu)) > _LEAST_SHARE * total:
            is_large = isinstance(x, Result) and len(x.node.results) == 1 and 4 * estimate(x.size) > cpu.l2_bytes // 4
            sites.append(Site(x, list(layers), saved, is_large and x not in request.outputs))
    return sites, reasons


def _conversion_cycles(x: Value, cpu: Target) -> float:
    """The time to make bytes of `x`. Channels that do not fill their words are moved one by one."""
    return estimate(x.size) * MODEL.quantize_cycles_per_vector / (1 if estimate(x.shape[-1]) % 4 else cpu.lanes(4))


def _with_sites(
    outputs: Sequence[Value],
    sites: Collection[Site],
    as_floats: Callable[[Site, Value], Value],
    layer: Callable[[Site, Node, Value], Value],
) -> tuple[list[Value], dict[Site, Value]]:
    """Rebuilds the graph. Both functions get the new float tensor of a site, which is also returned."""
    by_value, by_layer = {site.x: site for site in sites}, {node: site for site in sites for node in site.layers}
    floats = {site: site.x for site in sites}

    def edit(node: Node, current: Callable[[Value], Value]) -> Value | None:
        if len(node.results) > 1:
            return None
        site = by_layer.get(node)
        if site and not site.replaces_floats:
            floats[site] = current(site.x)
        result = layer(site, node, floats[site]) if site else None
        if (own := by_value.get(node.results[0])) and own.replaces_floats:
            floats[own] = result or with_operands(node, {x: current(x) for x in node.operands}).results[0]
            return as_floats(own, floats[own])
        return result

    return edited(outputs, edit), floats


def quantized_graph(outputs: Sequence[Value], chosen: Mapping[Site, Calibrated], cpu: Target) -> list[Value]:
    dtype = int8.activation_dtype(cpu)
    zeros = {site: (each.grid.zero.astype(int) + np.iinfo(dtype).min).astype(dtype) for site, each in chosen.items()}
    constants = {site: (Constant(each.grid.scale), Constant(zeros[site])) for site, each in chosen.items()}

    def dequantized(site: Site, x: Value, scale: Value | float) -> Value:
        q = apply(ops.quantize_linear, x, *constants[site])
        return apply(ops.dequantize_linear, q, scale, constants[site][1])

    def layer(site: Site, node: Node, x: Value) -> Value:
        w = chosen[site].weights[node]
        weights = apply(ops.dequantize_linear, w.values, w.scale)
        return apply(node.op, dequantized(site, x, 1.0), weights, *node.args[2:]) + w.bias

    return _with_sites(outputs, chosen, lambda site, x: dequantized(site, x, constants[site][0]), layer)[0]


class Probe:
    """One executable that runs the model in float32 with the roundings of any sites, whose settings are its inputs."""

    def __init__(self, request: Request, sites: Sequence[Site], weights: Mapping[Value, Array]) -> None:
        self._sites, self._count = sites, len(request.outputs)
        self._plain = {site: _settings(site, None, weights) for site in sites}
        self._rounded: dict[Site, list[Array]] = {}
        self._weights = weights
        feeds = {
            site: [Input(f"site {i}.{j}", x.shape, x.dtype.name) for j, x in enumerate(self._plain[site])]
            for i, site in enumerate(sites)
        }

        def rounded(site: Site, x: Value) -> Value:
            is_on, scale, zero = feeds[site][:3]
            snapped = apply(ops.clip, apply(ops.rint, x / scale), -zero, 255 - zero) * scale
            return apply(ops.where, is_on, snapped, x)

        def layer(site: Site, node: Node, x: Value) -> Value:
            w, bias = feeds[site][3 + 2 * site.layers.index(node) :][:2]
            return apply(node.op, rounded(site, x), w, *node.args[2:]) + bias

        outputs, floats = _with_sites(request.outputs, sites, rounded, layer)
        inputs = [*request.inputs, *(feed for site in sites for feed in feeds[site])]
        self._run = runnable(request, inputs, [*outputs, *floats.values()])

    def calibrate(self, site: Site, calibrated: Calibrated) -> None:
        self._rounded[site] = _settings(site, calibrated, self._weights)

    def __call__(self, sample: Sample, chosen: Collection[Site] = ()) -> tuple[Sequence[Array], Sequence[Array]]:
        """The outputs, and the tensor of each site."""
        settings = [x for site in self._sites for x in (self._rounded if site in chosen else self._plain)[site]]
        results = self._run(*sample, *settings)
        return results[: self._count], results[self._count :]


def _settings(site: Site, calibrated: Calibrated | None, weights: Mapping[Value, Array]) -> list[Array]:
    """The probe's inputs for a site: its switch, scales and zero points, then each layer's weights and bias."""
    ones = np.ones(site.channels, "float32")
    if calibrated is None:
        arrays = [weights[node.operands[1]] for node in site.layers]
        return [np.array(False), ones, ones, *(x for w in arrays for x in (w, np.zeros(w.shape[-1], "float32")))]
    grid, rounded = calibrated.grid, [calibrated.weights[node] for node in site.layers]
    layers = [x for w in rounded for x in (w.values * w.scale / grid.scale[:, None], w.bias)]
    return [np.array(True), ones * grid.scale, ones * grid.zero, *layers]

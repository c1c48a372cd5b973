"""The work of a kernel call: at the hints when it is compiled, and at the sizes of a run when it is profiled."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from cinn_py import ir
from cinn_py.compiler.long_sizes import is_long
from cinn_py.graph.nodes import dims_in
from cinn_py.graph.program import extent_text
from cinn_py.graph.serialising import deserialise_sizes, serialise_sizes
from cinn_py.ir import dtypes
from cinn_py.ir.expr import Const
from cinn_py.ir.rewriting import substitution
from cinn_py.ir.shapes import as_extent
from cinn_py.ir.tensor import stages_of
from cinn_py.runtime.image import Step

_SHOWN_RESULTS = 4
_LONGEST_EXTENT = 24


class Work(NamedTuple):
    """A kernel's work. Each count is a sum of products, left unexpanded because expanding would slow every compile."""

    flops: tuple[ir.Shape, ...]
    bytes: tuple[ir.Shape, ...]
    results: tuple[tuple[str, ir.Shape], ...]
    """The dtype and shape of each result."""


def work_of(flops: Iterable[ir.Shape], inputs: Sequence[Any], outputs: Sequence[Any]) -> Work:
    """The work of a kernel whose `inputs` and `outputs` are values of a graph, or tensors of the IR."""
    traffic = tuple([(dtypes.itemsize(x.dtype), *x.shape) for x in (*inputs, *outputs)])
    return Work(tuple(flops), traffic, tuple([(x.dtype, x.shape) for x in outputs]))


def reduction_flops(outputs: Sequence[ir.Tensor]) -> list[ir.Shape]:
    """The operations in the reductions of `outputs`. A step counts as a multiplication and an addition."""
    reductions = [stage for stage in stages_of(outputs) if stage.init]
    return [(2, *(axis.extent for axis in stage.axes if axis.extent is not None)) for stage in reductions]


def step_for(kernel: str, ops: tuple[str, ...], layers: tuple[str, ...], work: Work) -> Step:
    """Describes a kernel call. Long formulas are dropped, so such a step is always counted at the hints."""
    is_short = not any(is_long(factor) for product in (*work.flops, *work.bytes) for factor in product)
    formulas = json.dumps(serialise_sizes(work)) if is_short and dims_in(work) else ""
    return _with_work(Step(kernel, ops, layers, "", 0, 0, formulas), work)


def at_sizes(step: Step, sizes: Mapping[str, int]) -> Step:
    """The step in a run with these free dimensions. Sizes from data are still counted at their hints."""
    if not step.formulas:
        return step
    work = deserialise_sizes(json.loads(step.formulas))
    substitute = substitution({dim: Const(sizes[dim.name]) for dim in dims_in(work) if dim.name in sizes})

    def fixed(part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple(map(fixed, part))
        return as_extent(substitute(part)) if isinstance(part, ir.Expr) else part

    return _with_work(step, Work(*fixed(work)))


def _with_work(step: Step, work: Work) -> Step:
    shown = [f"{dtype}[{', '.join(map(_brief, shape))}]" for dtype, shape in work.results[:_SHOWN_RESULTS]]
    shape = ", ".join(shown) + ", ..." * (len(work.results) > _SHOWN_RESULTS)
    return replace(step, shape=shape, flops=_total(work.flops), bytes=_total(work.bytes))


def _brief(extent: ir.Extent) -> str:
    """An extent for a table. A long formula shows as its value at the hints, after a tilde."""
    text = extent_text(extent)
    return text if len(text) <= _LONGEST_EXTENT else f"~{ir.estimate(extent)}"


def _total(products: Iterable[ir.Shape]) -> int:
    return sum(math.prod(map(ir.estimate, factors)) for factors in products)

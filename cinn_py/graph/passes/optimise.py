"""The graph passes, in order."""

from __future__ import annotations

from collections.abc import Sequence

from cinn_py.graph.implementation import Implementation
from cinn_py.graph.nodes import Value
from cinn_py.graph.passes import algebra, simplify
from cinn_py.graph.passes.layout import sink_transposes
from cinn_py.graph.rewriting import Context, rewrite
from cinn_py.target import Target


def optimise(
    outputs: Sequence[Value], cpu: Target, is_exact: bool, implementations: Sequence[Implementation]
) -> list[Value]:
    """Everything up to constant folding. With `is_exact`, no rewrite changes the order of element-wise roundings."""
    context = Context(cpu, is_exact)
    outputs = rewrite(sink_transposes(outputs), context, simplify.RULES)
    if not is_exact:
        outputs = rewrite(outputs, context, simplify.RULES, algebra.RULES)
    return rewrite(outputs, context, simplify.RULES, *(each.rules for each in implementations))

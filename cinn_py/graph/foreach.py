"""Builds the `foreach` nodes that apply one element-wise op to lists of tensors."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from cinn_py.graph.nodes import Value, make_node
from cinn_py.ops.lists import foreach


def map_rows(
    formula: str,
    rows: Sequence[Sequence[Value]],
    scalars: Sequence[tuple[Value, int]] = (),
    settings: Sequence[Any] = (),
) -> list[Value]:
    """Applies `formula` to each row, with one node per dtype. A row's scalar is a vector and a position in it."""
    kinds: dict[tuple[str, Value | None], list[int]] = defaultdict(list)
    for i, row in enumerate(rows):
        kinds[row[0].dtype, scalars[i][0] if scalars else None].append(i)
    results: dict[int, Value] = {}
    for (_, vector), members in kinds.items():
        operands, picks = [x for i in members for x in rows[i]], [scalars[i][1] for i in members if scalars]
        node = make_node(foreach, formula, operands, len(rows[0]), vector, picks, settings)
        results.update(zip(members, node.results, strict=True))
    return [results[i] for i in range(len(rows))]

"""Which of the loops that are marked as vector can really run in lanes."""

from cinn_py.ir.rewriting import statements
from cinn_py.ir.stmt import Accumulate, Allocate, For, Function, Let, Mode


def obstacle_to_lanes(loop: For) -> str | None:
    """Why `loop` cannot be vectorised, if so. Lanes share their loop bounds, and one reduction's accumulators."""
    varying = {loop.var}
    inner_loops = {stmt.var for stmt in statements(loop.body) if isinstance(stmt, For)}
    steps = [stmt.targets[0] for stmt in statements(loop.body) if isinstance(stmt, Accumulate)]
    for stmt in statements(loop.body):
        match stmt:
            case Allocate(tensor):
                return f"each step has a {tensor.name} of its own; split the loop first, or vectorise one further in"
            case For(var, mode=Mode.VECTOR | Mode.PARALLEL as mode):
                return f"it holds the {mode.value} loop {var}; reorder them, or leave one of the two serial"
            case For(var, begin, end) if (begin.free | end.free) & varying:
                return f"the bounds of {var}, inside it, differ from lane to lane; vectorise {var} instead"
            case Let(var, value) if value.free & varying:
                varying.add(var)
    for accumulator in steps:
        if loop.var not in accumulator.free and (accumulator.free & inner_loops or len(set(steps)) > 1):
            return f"it reduces into several elements of {accumulator.tensor.name}; move the spatial loops outside it"
    return None


def scalar_loops(function: Function) -> list[str]:
    """A line for each vector loop of `function` that will run one step at a time, saying why."""
    loops = [stmt for stmt in statements(function.body) if isinstance(stmt, For) and stmt.mode is Mode.VECTOR]
    lines = [f"{loop.var} is not vectorised: {reason}" for loop in loops if (reason := obstacle_to_lanes(loop))]
    return list(dict.fromkeys(lines))

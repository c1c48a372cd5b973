"""Says which loops of a kernel run in vector lanes, and why the others do not."""

from cinn_py.ir.rewriting import statements
from cinn_py.ir.stmt import For, Mode
from cinn_py.ir.tensor import Role
from cinn_py.schedules import Schedule
from cinn_py.schedules.nest import Nest
from cinn_py.schedules.strategies.analysis import has_inner_loops


def explain(schedule: Schedule) -> list[str]:
    """A line for each stage, and one for each loop that the code generator cannot put in lanes after all."""
    verdicts = [f"{stage.name}: {_verdict(schedule.nest(stage))}" for stage in schedule.stages]
    return [*verdicts, *(f"but {line}" for line in schedule.why_not_vectorized())]


def _verdict(nest: Nest) -> str:
    asked = [loop.var for loop in nest.loops if nest.mode(loop) is Mode.VECTOR]
    asked += [stmt.var for stmt in statements(nest.body) if isinstance(stmt, For) and stmt.mode is Mode.VECTOR]
    if asked:
        return f"vectorised along {', '.join(dict.fromkeys(var.name for var in asked))}"
    nontrivial = [loop for loop in nest.loops if loop.extent != 1]
    if has_inner_loops(nest):
        return "not vectorised: it is written as statements with serial loops, which a schedule cannot reach"
    if not nontrivial:
        return "not vectorised: it computes one element at a time"
    if nontrivial[-1].role is Role.ORDERED:
        return f"not vectorised: each step of its innermost loop, {nontrivial[-1].var.name}, depends on the last"
    return f"not vectorised: the schedule does not ask for it; try vectorize on {nontrivial[-1].var.name}"

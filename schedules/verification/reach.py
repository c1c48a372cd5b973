"""How far an index can stray beyond a bound, which isl can tell through any clamps and reflections."""

from collections.abc import Mapping

from cinn_py.ir.expr import Dim, Expr, Var
from cinn_py.schedules.verification import sets


def greatest(excess: Expr, condition: Expr, values: Mapping[Var, Expr]) -> int | None:
    """The greatest `excess` from 0 up, at any sizes and steps that meet `condition`, or None if it has no limit.

    `values` gives some variables in terms of others. Each variable stays inside its extent.
    """
    isl = sets.Translator({})
    where, seen, pending = isl.condition(condition), set[object](), [excess, condition]
    while pending:
        for source in pending.pop().free - seen:
            seen.add(source)
            if isinstance(source, Dim):
                where = where.intersect(isl.number(source).nonneg_set())
            elif isinstance(source, Var) and source.extent is not None:
                where = where.intersect(isl.number(source).lt_set(isl.number(source.extent)))
                pending.append(source.extent)
                if source in values:
                    where = where.intersect(isl.number(source).eq_set(isl.number(values[source])))
                    pending.append(values[source])
    possible = sets.elements_at([isl.number(excess)], where)
    for unknown in isl.unknowns:
        possible = possible.intersect_params(unknown.range)
    if (possible := possible.project_out_all_params()).is_empty():
        return 0
    most = possible.dim_max_val(0)
    return None if most.is_infty() else max(int(most.to_python()), 0)

"""Lowers a tensorized loop: all its steps become one widening dot product."""

from dataclasses import replace

from cinn_py.ir import dots, indices
from cinn_py.ir.expr import Const, Expr, Var
from cinn_py.ir.rewriting import guarded, substitution
from cinn_py.ir.stmt import Accumulate, Body, For, If
from cinn_py.ir.values import all_of, conjuncts, select


def as_dot_product(var: Var, body: Body, guard: Expr = indices.TRUE) -> Body | None:
    """The loop over `var` around `body`, moved innermost. Steps outside `guard` add zero.

    Returns None if `body` holds more than loops and tests around one step of the sum, such as another stage.
    """
    match body:
        case [For() as loop] if inner := as_dot_product(var, loop.body, guard):
            return (replace(loop, body=inner),)
        case [If(condition, inner, [])] if not condition.reads_data:
            own = [test for test in conjuncts(condition) if var in test.free]
            others = [test for test in conjuncts(condition) if var not in test.free]
            inner = as_dot_product(var, inner, guard & all_of(own))
            return inner and guarded(all_of(others), inner)
        case [Accumulate(_, [term]) as step] if factors := dots.narrow_factors(term):
            steps = [substitution({var: Const(i)}) for i in range(int(var.hi) + 1)]
            left, right = ([at(select(guard, factor, 0)) for at in steps] for factor in factors)
            return (replace(step, values=(dots.dot(left, right),)),)
    return None

"""Names the values that the sides of nested selects share.

Each side of a select on indices is verified and emitted under its own condition. In a chain such as
`v = select(i > k, v * 2, v)`, that would double the work at each link.
"""

from collections import Counter

from cinn_py.ir.dtypes import BOOL, INDEX
from cinn_py.ir.expr import Expr, Prim, Var
from cinn_py.ir.rewriting import map_bodies, rebuild, rewriter, subexpressions
from cinn_py.ir.stmt import Body, Let, Stmt, Store
from cinn_py.ir.values import is_lazy

_DEEPEST_NESTING = 4


def with_shared_values_named(body: Body) -> Body:
    result: list[Stmt] = []
    for stmt in body:
        if isinstance(stmt, Store) and stmt.value.depth > 2 * _DEEPEST_NESTING:
            result += _named(stmt)
        else:
            result.append(map_bodies(stmt, with_shared_values_named))
    return tuple(result)


def _named(store: Store) -> Body:
    """Only a value that is evaluated whichever way the selects go can be evaluated before them."""
    nodes = sorted(subexpressions([store.value], lambda e: e.reads_data), key=lambda e: e.serial)
    uses = Counter(arg for e in nodes for arg in e.args)
    nesting: Counter[Expr] = Counter()
    needed: dict[Expr, frozenset[Expr]] = {}
    for e in nodes:
        parts = [needed.get(arg, frozenset()) for arg in e.args]
        branches = isinstance(e, Prim) and e.op == "select" and e.reads_data and is_lazy(e)
        nesting[e] = branches + max((nesting[arg] for arg in e.args), default=0)
        own = [e] if nesting[e] >= _DEEPEST_NESTING and uses[e] > 1 and e.dtype not in (INDEX, BOOL) else []
        needed[e] = frozenset(own).union(*([parts[0], parts[1] & parts[2]] if branches else parts))
    names = {e: Var("shared", dtype=e.dtype) for e in nodes if e in needed[store.value]}
    if not names:
        return (store,)
    rename = rewriter(None, None, names)
    lets = [Let(name, rebuild(e, tuple(map(rename, e.args)))) for e, name in names.items()]
    return (*lets, Store(store.target, rename(store.value)))

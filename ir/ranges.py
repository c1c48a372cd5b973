"""Runs of positions whose ends depend on other positions or on data: triangular and ragged ranges."""

from typing import Any

from cinn_py.errors import DTypeError
from cinn_py.ir import indices
from cinn_py.ir.bounds import ceiling, extreme
from cinn_py.ir.dtypes import INDEX, INTEGERS
from cinn_py.ir.expr import Const, Dim, Expr, Operand, Var
from cinn_py.ir.values import as_expr, unified

_LONGEST = Const(2**62)


class RaggedVar(Var):
    """Counts the steps of a reduction axis whose ends vary. Its extent is only a bound on their `count`."""

    __slots__ = ("begin", "count", "kind")
    begin: Expr
    count: Expr
    kind: str

    @classmethod
    def between(cls, begin: Any, end: Any, name: str) -> "RaggedVar":
        first, count, kind = run_between(begin, end)
        limits = [most_steps(count), *([] if (n := ceiling(count)) is None else [Const(n)])]
        var = cls(name, indices.maximum(indices.minimum(limits[0], limits[-1]), indices.ZERO))
        var.begin, var.count, var.kind = first, count, kind
        return var

    @property
    def position(self) -> Expr:
        terms, constant = indices.terms_of(self.begin)
        return indices.from_terms({**terms, self: 1}, constant).astype(self.kind)


def run_between(begin: Operand, end: Operand) -> tuple[Expr, Expr, str]:
    """The first index and the count of [begin, end), and the dtype of its positions.

    That is the dtype of the ends. So positions between data are data too, and are checked where they index a tensor.
    """
    kind = unified("a range", (begin, end))[0].dtype
    if kind not in (INDEX, *INTEGERS) or kind == "uint64":
        raise DTypeError(f"the ends of a range are indices or integers, not {kind}; cast them to int64")
    first, stop = (as_expr(x).astype(INDEX) for x in (begin, end))
    return first, stop - first, kind


def most_steps(count: Expr) -> Expr:
    """A size that `count` never exceeds."""
    most = extreme(count, {source for source in count.free if not isinstance(source, Dim)}, upper=True)
    return _LONGEST if most is None else most

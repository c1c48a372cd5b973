"""The induction variables of a loop.

LLVM's strength reduction finds the best counters for an innermost loop with a short body and many steps. In any other
it is very slow, so there the counters are hidden from it. If such a loop is innermost, it gets a counter for each
stride at which it walks through memory.
"""

from cinn_py.codegen.builder import Builder
from cinn_py.codegen.llvm import I64
from cinn_py.codegen.module import Value
from cinn_py.ir import indices
from cinn_py.ir.expr import Var
from cinn_py.ir.rewriting import accesses, statements
from cinn_py.ir.stmt import Body, For, Mode

_MOST_ACCESSES_TO_STRENGTH_REDUCE = 28
_FEWEST_STEPS_TO_STRENGTH_REDUCE = 10
"""A loop with fewer, such as one over a window's rows, runs no faster for it."""
_MOST_STRIDES = 4
"""More counters than this would leave too few registers for the addresses."""


class Counters:
    """The counters of the loop over `var`, made at its top. `values[n]` is n times the position."""

    def __init__(self, top: Builder, var: Var, body: Body) -> None:
        is_innermost = not any(type(stmt) is For and stmt.mode is not Mode.VECTOR for stmt in statements(body))
        touched = accesses(body) if is_innermost else []
        is_short = is_innermost and len(touched) <= _MOST_ACCESSES_TO_STRENGTH_REDUCE
        is_short = is_short and var.hi + 1 >= _FEWEST_STEPS_TO_STRENGTH_REDUCE
        strides = {indices.terms_of(x.args[0])[0].get(var, 0) for x in touched if var in x.free} - {0}
        if is_short or len(strides) > _MOST_STRIDES:
            strides = set()
        self._tested = min((stride for stride in strides if stride > 0), default=1)
        self._phis = {stride: top.phi(I64) for stride in sorted({1, *strides})}
        self.values = {stride: phi if is_short else _opaque(top, phi) for stride, phi in self._phis.items()}

    def advance(self, before: Builder, bottom: Builder, begin: Value, end: Value) -> Value:
        """Starts the counters `before` the loop and steps them at its `bottom`. Returns the loop's condition."""

        def scaled(position: Value, stride: int) -> Value:
            return position if stride == 1 else before.mul(position, I64(stride))

        following = {stride: bottom.add_nsw(value, I64(stride)) for stride, value in self.values.items()}
        for stride, phi in self._phis.items():
            phi.add_incoming(scaled(begin, stride), before.block)
            phi.add_incoming(following[stride], bottom.block)
        return bottom.icmp_signed("<", following[self._tested], scaled(end, self._tested))


def _opaque(b: Builder, position: Value) -> Value:
    """The same value, through an empty instruction that LLVM cannot see through."""
    return b.emit(I64, "call", f'i64 asm "", "=r,0"({position.text}) nounwind readnone willreturn')

"""PyTorch's symbolic sizes as expressions of free dimensions."""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from cinn_py import ir
from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.torch.tensors import is_complex
from cinn_py.graph.nodes import Value
from cinn_py.ir.shapes import as_extent
from cinn_py.ir.values import as_expr

SYMBOLIC = (torch.SymInt, torch.SymBool, torch.SymFloat)


def _variadic(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *terms: functools.reduce(combine, terms)


def _real(size: ir.Expr) -> ir.Expr:
    return size.astype("float64")


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": _variadic(operator.add),
    "Mul": _variadic(operator.mul),
    "Max": _variadic(ir.maximum),
    "Min": _variadic(ir.minimum),
    "And": _variadic(operator.and_),
    "Or": _variadic(operator.or_),
    "Not": operator.invert,
    "Abs": abs,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "ModularIndexing": lambda x, divisor, modulus: x // divisor % modulus,
    "Where": ir.select,
    "Identity": lambda x: x,
    "ToFloat": _real,
    "FloatPow": lambda x, y: ir.pow(_real(x), _real(y)),
    "TruncToFloat": lambda x: ir.trunc(_real(x)),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), lambda a, b: _real(a) / _real(b)),
    "OpaqueUnaryFn_sqrt": lambda x: ir.sqrt(_real(x)),
    "TruncToInt": lambda x: x.astype(ir.INDEX),
    "FloorToInt": lambda x: ir.floor(_real(x)).astype(ir.INDEX),
    "CeilToInt": lambda x: ir.ceil(_real(x)).astype(ir.INDEX),
    "RoundToInt": lambda x: ir.rint(_real(x)).astype(ir.INDEX),
}
"""By the name of the class in SymPy or in PyTorch."""


def formula_of(size: Any) -> Any:
    """A size as SymPy has it. Unlike a comparison of the size itself, this adds no guard to the graph."""
    return size.node.expr if isinstance(size, SYMBOLIC) else sympy.sympify(size)


def hint_of(size: Any) -> int:
    """The value of a size in the example that PyTorch traced. One that depends on data is taken to be large."""
    hint = size.node.hint if isinstance(size, SYMBOLIC) else size
    return 2**10 if hint is None else int(hint)


class Sizes:
    """What each of PyTorch's symbols stands for, and the conditions that PyTorch has assumed of them."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        """The importer's builder, which keeps track of the sizes that come from data."""
        self.elements: dict[sympy.Symbol, Value] = {}
        """The symbols that were read from tensors. Each stays data, and becomes a size only where it must."""
        self._size_of_element = functools.cache(builder.offset_from)
        self.symbols: dict[sympy.Symbol, ir.Expr] = {}
        self.conditions: dict[ir.Expr, str] = {}
        self.names: dict[Any, str] = {}
        """What the user calls some of the formulas."""

    def text(self, formula: Any) -> str:
        """Print a formula with the user's names for its symbols."""
        for named, name in self.names.items():
            if not named.is_Symbol:  # a derived size, such as `2*half`, has its root's name inside its own
                name, named = re.findall(r"[^\W\d]\w*", name)[0], next(iter(named.free_symbols), None)
            formula = formula.xreplace({named: sympy.Symbol(name, integer=True)})
        return str(PythonPrinter().doprint(formula))

    def fix(self, example: Any, actual: Any) -> None:
        """Make constants of the symbols in `example`, which stands for the number or the tensor `actual`."""
        pairs = zip(example.shape, actual.shape, strict=False) if hasattr(example, "shape") else [(example, actual)]
        for size, number in pairs:
            if isinstance(size, torch.SymInt) and not formula_of(size).is_Integer:
                self.symbols[formula_of(size)] = as_expr(number)

    def knows(self, size: Any) -> bool:
        return formula_of(size) in self.symbols or bool(formula_of(size).free_symbols <= self.symbols.keys())

    def declare(self, size: Any) -> ir.Extent:
        """Make the extent of an input's axis, and solve for any symbol in it that is new."""
        formula, hint = formula_of(size), max(hint_of(size), 1)
        if self.knows(size):
            return self.extent(size)
        dim = ir.Dim(self.text(formula), hint)
        symbol, *others = formula.free_symbols - self.symbols.keys()
        slope, offset = formula.coeff(symbol), formula.subs(symbol, 0)
        if not others and slope.is_Integer and offset.is_Integer and formula == slope * symbol + offset:
            self.symbols[symbol] = (dim - int(offset)) // int(slope)
            self.require(self.expression(formula) == dim, f"{dim} must leave {self.text(symbol)} a whole number")
        return dim

    def learn(self, example: Any, value: Value) -> None:
        """Bind PyTorch's data-dependent (unbacked) symbols in `example` to `value` or to its extents."""
        if isinstance(example, torch.SymInt) and formula_of(example).is_Symbol:
            self.elements.setdefault(formula_of(example), value)
        for size, extent in zip(getattr(example, "shape", ()), value.shape, strict=False):
            if (symbol := formula_of(size)).is_Symbol and symbol not in self.elements:
                self.symbols.setdefault(symbol, as_expr(extent))

    def require(self, condition: ir.Expr, message: str) -> None:
        self.conditions.setdefault(condition, message)

    def extent(self, size: Any) -> ir.Extent:
        return size if isinstance(size, int) else as_extent(self.expression(formula_of(size)))

    def shape_of(self, example: Any) -> ir.Shape:
        return (*map(self.extent, getattr(example, "shape", ())), *[2] * is_complex(example))

    def expression(self, formula: Any) -> ir.Expr:
        if formula in self.symbols:
            return self.symbols[formula]
        if formula.is_Integer:
            return as_expr(int(formula))
        if formula.is_Float or formula.is_Rational:
            return ir.const(float(formula), "float64")
        if formula in (sympy.true, sympy.false):
            return as_expr(bool(formula))
        if formula in self.elements:
            return self._size_of_element(self.elements[formula])
        name = type(formula).__name__
        if name in ("Pow", "PowByNatural") and formula.args[1].is_Integer and formula.args[1] > 0:
            return as_expr(_FUNCTIONS["Mul"](*[self.expression(formula.args[0])] * int(formula.args[1])))
        if name == "Piecewise":
            *cases, (result, _) = [[*map(self.expression, case.args)] for case in formula.args]
            return functools.reduce(lambda rest, case: ir.select(case[1], case[0], rest), reversed(cases), result)
        if name not in _FUNCTIONS:
            raise UnsupportedError(f"cinn_py cannot compute {self.text(formula)} from dynamic sizes")
        return as_expr(_FUNCTIONS[name](*map(self.expression, formula.args)))

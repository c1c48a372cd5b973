"""Expressions and loop trees as Python-like text."""

import functools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import xxhash

from cinn_py.ir import indices
from cinn_py.ir.dtypes import INDEX
from cinn_py.ir.expr import Affine, Checked, Const, Dim, Expr, Load, Prim, Reduce, Var, is_size
from cinn_py.ir.recursion import below, with_room
from cinn_py.ir.stmt import Accumulate, Allocate, Body, For, Function, If, Let, Prefetch, Stmt, Store, While
from cinn_py.ir.tensor import tables_in
from cinn_py.specs import numpy_dtype

_COMPARISON, _SUM, _PRODUCT, _PREFIX, _ATOM = 1, 6, 7, 8, 9
_LONGEST_SIZE, _LONGEST_VALUE = 1000, 100_000
_INFIX = {
    **{op: (sign, _COMPARISON) for op, sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}.items()},
    **{"or": ("|", 2), "xor": ("^", 3), "and": ("&", 4), "shl": ("<<", 5), "shr": (">>", 5)},
    **{"add": ("+", _SUM), "sub": ("-", _SUM)},
    **{op: (sign, _PRODUCT) for op, sign in {"mul": "*", "div": "/", "floordiv": "//", "mod": "%"}.items()},
}


def show_expr(e: Expr) -> str:
    return _Printer().expr(e)


def show_function(function: Function) -> str:
    printer = _Printer()
    inputs, outputs = (", ".join(map(printer.declaration, side)) for side in (function.inputs, function.outputs))
    tables = [f"    {printer.declaration(table)} = <data {table.digest}>" for table in tables_in(function.body)]
    return "\n".join([f"def {function.name}({inputs}) -> ({outputs}):", *tables, *printer.block(function.body)])


@functools.lru_cache(maxsize=4096)  # ops put shapes in their messages, and each extent of a chain holds the last
def _size_text(size: Expr) -> tuple[str, int]:
    return _Printer().shortened(size, _LONGEST_SIZE)


class _Printer:
    """Prints with primes on the different tensors, and the nested loops, that share a name."""

    def __init__(self) -> None:
        self._names: dict[Any, str] = {}
        self._uses: Counter[str] = Counter()
        self._texts: dict[Expr, tuple[str, int]] = {}

    def name(self, thing: Any) -> str:
        if thing not in self._names:
            self._names[thing] = thing.name + "'" * self._uses[thing.name]
            self._uses[thing.name] += 1
        return self._names[thing]

    def declaration(self, tensor: Any) -> str:
        return f"{self.name(tensor)}: {tensor.dtype}{list(tensor.shape)}"

    def expr(self, e: Expr, context: int = 0) -> str:
        if e not in self._texts:
            self._texts[e] = _size_text(e) if e.depth > 1 and is_size(e) else self.shortened(e, _LONGEST_VALUE)
        text, strength = self._texts[e]
        return f"({text})" if strength < context else text

    def shortened(self, e: Expr, longest: int) -> tuple[str, int]:
        """The text of `e`, or a digest if that is too long. Shared nodes can double the text at each level."""
        text, strength = below(e, self._expr)(e)
        if len(text) <= longest:
            return text, strength
        return f"<formula {xxhash.xxh3_64_hexdigest(text.encode(errors='surrogatepass'))}>", _ATOM

    def _list(self, items: tuple[Expr, ...]) -> str:
        return ", ".join(map(self.expr, items))

    def _expr(self, e: Expr) -> tuple[str, int]:
        match e:
            case Const(value):
                return str(numpy_dtype(e.dtype).type(value) if isinstance(value, float) else value), _PREFIX
            case Dim(name):
                return name, _ATOM
            case Var():
                return self.name(e), _ATOM
            case Affine():
                return self._affine(e), _SUM
            case Load(tensor, at):
                return f"{self.name(tensor)}[{self._list(at) or '()'}]", _ATOM
            case Checked(args):
                return f"checked({self._list(args)})", _ATOM
            case Reduce():
                where = "" if e.args[0] is indices.TRUE else f", where={self.expr(e.args[0])}"
                position = f"[{e.position}]" if len(e.args) > 2 else ""
                return (
                    f"{e.reducer.name}({self._list(e.args[1:])}, axis=[{self._list(e.axes)}]{where}){position}",
                    _ATOM,
                )
            case Prim("nonnegative" | "eq" | "ne" as op, [difference, *_]) if difference.dtype == INDEX:
                return self._relation(difference, {"nonnegative": ">=", "eq": "==", "ne": "!="}[op]), _COMPARISON
            case Prim("cast", args):
                return f"{e.dtype}({self._list(args)})", _ATOM
            case Prim("bitcast", args):
                return f"bitcast({self._list(args)}, {e.dtype})", _ATOM
            case Prim("neg" | "not" as op, [operand]):
                return ("-" if op == "neg" else "~") + self.expr(operand, _ATOM), _PREFIX
            case Prim(op, [first, *rest]) if op in _INFIX:
                sign, strength = _INFIX[op]
                sides = [self.expr(first, max(strength, _COMPARISON + 1)), *(self.expr(x, strength + 1) for x in rest)]
                return f" {sign} ".join(sides), strength
        assert isinstance(e, Prim)
        return f"{e.op}({self._list(e.args)})", _ATOM

    def _affine(self, e: Affine) -> str:
        terms = sorted(zip(e.args, e.coefficients, strict=True), key=lambda term: (term[1] < 0, -abs(term[1])))
        parts = [(n < 0, self.expr(atom, _PRODUCT) + (f" * {abs(n)}" if abs(n) > 1 else "")) for atom, n in terms]
        if e.constant:
            parts.insert(0 if e.constant > 0 and parts[0][0] else len(parts), (e.constant < 0, str(abs(e.constant))))
        text = "".join(f" {'-' if is_negative else '+'} {part}" for is_negative, part in parts)
        return f"0{text}" if parts[0][0] else text[3:]

    def _relation(self, difference: Expr, sign: str) -> str:
        """Move the negative terms to the other side."""
        terms, _ = indices.terms_of(difference)
        gains = indices.from_terms({atom: n for atom, n in terms.items() if n > 0})
        losses = indices.from_terms({atom: -n for atom, n in terms.items() if n < 0})
        if sign == ">=" and losses is not indices.ZERO:
            return f"{self.expr(losses)} < {self.expr(difference + losses + 1)}"
        return f"{self.expr(gains)} {sign} {self.expr(gains - difference)}"

    def block(self, body: Body) -> Iterator[str]:
        lines = [line for stmt in body for line in self._stmt(stmt)]
        return (f"    {line}" for line in lines or ["pass"])

    def _stmt(self, stmt: Stmt) -> Iterator[str]:
        match stmt:
            case Store(target, value) | Let(target, value):
                yield f"{self.expr(target)} = {self.expr(value)}"
            case Accumulate(targets, values, reducer):
                sign = {"sum": "+", "prod": "*"}.get(reducer.name, reducer.name)
                yield f"{self._list(targets)} {sign}= {self._list(values)}"
            case Prefetch(target):
                yield f"prefetch({self.expr(target)})"
            case If(condition, body, otherwise):
                yield f"if {self.expr(condition)}:"
                yield from self.block(body)
                if otherwise:
                    yield "else:"
                    yield from self.block(otherwise)
            case For(var, begin, end, mode, body):
                bounds = (end,) if begin is indices.ZERO else (begin, end)
                options = "".join(f", {name}={n}" for name, n in stmt.vectors._asdict().items() if n)
                yield f"for {self.name(var)} in {mode.value}({self._list(bounds)}{options}):"
                yield from self.block(body)
                self._forget(var)
            case While(condition, body):
                yield f"while {self.expr(condition)}:"
                yield from self.block(body)
            case Allocate(tensor, body):
                yield self.declaration(tensor)
                yield from with_room(list, (line for inner in body for line in self._stmt(inner)))

    def _forget(self, var: Var) -> None:
        del self._names[var]
        self._texts.clear()
        self._uses[var.name] -= 1

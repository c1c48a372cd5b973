"""Emits expressions inside one LLVM function.

A value is emitted once and reused until something it reads is written. Index arithmetic goes to the
outermost scope in which its variables are known. Inside a vector loop, only what depends on the lane is a vector.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from cinn_py.codegen import arithmetic, context, dots, llvm, memory
from cinn_py.codegen.builder import Builder
from cinn_py.codegen.llvm import I1, I32, I64
from cinn_py.codegen.maths import expansion
from cinn_py.codegen.module import Block, Module, Type, Value
from cinn_py.codegen.wide import WideEmitter, needs_whole_operands
from cinn_py.ir import estimate, indices
from cinn_py.ir.dtypes import BOOL, INDEX, INTEGERS, wrap
from cinn_py.ir.expr import Affine, Checked, Const, Dim, Expr, Load, Prim, Var
from cinn_py.ir.overflow import Ranges
from cinn_py.ir.recursion import SHALLOW, below, with_room
from cinn_py.ir.rewriting import FLOAT_ARITHMETIC, subexpressions, substitution
from cinn_py.ir.shapes import offset_of
from cinn_py.ir.tensor import Tensor
from cinn_py.ir.values import const, is_lazy
from cinn_py.support.immutable import immutable
from cinn_py.target import ALIGNMENT, Target

T = TypeVar("T", Value, memory.Place)
_Terms = tuple[tuple[Expr, ...], tuple[int, ...]]
"""Atoms, and their coefficients."""

_MOST_TERMS_PEELED = 16
_INNERMOST = -1


@dataclass
class Shared:
    """What the functions of one kernel have in common."""

    module: Module
    target: Target
    dims: list[Dim]
    """The free dimensions in the settings. A kernel adds each as it first reads it."""
    streamed: frozenset[Tensor] = frozenset()
    ranges: Ranges = field(default_factory=Ranges)
    on_stack: frozenset[Tensor] = frozenset()
    fault_names: list[str] = field(default_factory=list)
    """The op or tensor to name for each fault that the kernel can report."""

    @functools.cached_property
    def _slots(self) -> dict[str, int]:
        return {dim.name: position for position, dim in enumerate(self.dims, 1)}

    def slot_of(self, dim: Dim) -> int:
        """Where a free dimension is in the settings."""
        if dim.name not in self._slots:
            self.dims.append(dim)
            self._slots[dim.name] = len(self.dims)
        return self._slots[dim.name]


@immutable
class Predicate:
    """When memory may be accessed: a condition for all lanes, a mask, both or neither."""

    key: Expr = indices.TRUE
    scalar: Value | None = None
    mask: Value | None = None


class ExpressionEmitter:
    def __init__(self, shared: Shared, builder: Builder, run_context: Value, settings: Value) -> None:
        self.shared, self.context, self.settings = shared, run_context, settings
        self.scopes = [builder]
        """The builder of each loop body or branch. While an inner one is open, it inserts just before that."""
        self.bound: dict[Any, Value] = {}
        """The value of each variable, and the address of each tensor."""
        self.lane: Var | None = None
        self.predicate = Predicate()
        self._private: dict[Tensor, int] = {}
        """The size of each tensor on the stack."""
        self._varying: set[Var] = set()
        self._depths: dict[Any, int] = {}
        self._changed: dict[Any, int] = {}
        self._emitted: dict[Hashable, tuple[Any, int, int, Builder]] = {}
        """What has been emitted, with the time, and the depth and builder of its scope."""
        self._time = 0

    @property
    def builder(self) -> Builder:
        return self.scopes[-1]

    @property
    def lanes(self) -> int:
        assert self.lane is not None
        return int(self.lane.hi) + 1

    def bind(self, name: Var | Tensor, value: Value) -> None:
        if name in self.bound:
            self.forget(name)
        self.bound[name], self._depths[name] = value, len(self.scopes) - 1
        if isinstance(name, Var):
            (self._varying.add if llvm.lanes_of(value) else self._varying.discard)(name)

    def put_on_stack(self, tensor: Tensor) -> None:
        self._private[tensor] = size = estimate(tensor.size)
        self.bind(tensor, self.builder.stack_space(llvm.array_of(llvm.memory_type(tensor.dtype), size), ALIGNMENT))

    def remember(self, e: Expr, value: Value) -> None:
        self._emitted[e] = value, self._time, len(self.scopes) - 1, self.scopes[-1]

    def forget(self, changed: Var | Tensor) -> None:
        """Stop reusing the values that depend on `changed`."""
        self._changed[changed] = self._time = self._time + 1

    @contextmanager
    def scope(self, block: Block) -> Iterator[Builder]:
        self.scopes.append(Builder(block))
        yield self.builder
        self.scopes.pop()

    def enter_vector(self, lane: Var) -> None:
        self.lane = lane
        if lane not in self.bound:
            self.bind(lane, llvm.integers(I64, range(self.lanes)))

    @contextmanager
    def assuming(self, condition: Expr, test: Value) -> Iterator[None]:
        """Predicates the memory accesses inside on `condition`, whose value is `test`."""
        outer = self.predicate
        is_mask = llvm.lanes_of(test) is not None
        earlier = outer.mask if is_mask else outer.scalar
        both = test if earlier is None else self.builder.and_(earlier, test)
        self.predicate = Predicate(outer.key & condition, *((outer.scalar, both) if is_mask else (both, outer.mask)))
        yield
        self.predicate = outer

    def value(self, e: Expr) -> Value:
        if e.reads_data:
            key = e if self.predicate.key is indices.TRUE else (e, self.predicate.key)
            return self._known(key, e) or self._made(key, e, _INNERMOST, self._emit)
        if type(e) is Const:
            return _constant(e)
        if isinstance(e, Var):
            return self.bound[e]
        if known := self._known(e, e):
            return known  # type: ignore[no-any-return]
        is_cheap = e.dtype in (INDEX, BOOL) and e.free.isdisjoint(self._varying)
        return self._made(e, e, self._depth(e) if is_cheap else _INNERMOST, self._emit)

    def kept(self, e: Expr) -> Value:
        """The value of `e`, saturated to 64 bits, for a variable, an element or the bound of a loop."""
        return self.value(self.shared.ranges.saturated(e))

    def spread(self, e: Expr) -> Value:
        """The value of `e` as a vector, splatted if it is a scalar."""
        return self._in_lanes(self.value(e), e)

    def _in_lanes(self, value: Value, e: Expr) -> Value:
        if value.type.lanes:
            return value
        if type(e) is Const:
            return _constant(e, self.lanes)
        return self._once((value.text, self.lanes), e, _INNERMOST, lambda b, _: b.splat(value, self.lanes))

    def _depth(self, e: Expr) -> int:
        return max([self._depths.get(source, 0) for source in e.free], default=0)

    def _once(self, key: Hashable, e: Expr, depth: int, emit: Callable[[Builder, Any], T]) -> T:
        return self._known(key, e) or self._made(key, e, depth, emit)

    def _known(self, key: Hashable, e: Expr) -> Any:
        """What an open scope holds under `key`, unless something that `e` depends on has changed since."""
        if (entry := self._emitted.get(key)) is None:
            return None
        value, time, depth, scope = entry
        if depth >= len(self.scopes) or self.scopes[depth] is not scope:
            return None
        for source in e.free if time < self._time else ():
            if source in self._changed and self._changed[source] > time:
                return None
        return value

    def _made(self, key: Hashable, e: Expr, depth: int, emit: Callable[[Builder, Any], T]) -> T:
        """Emits in the scope at `depth`, and keeps the result there."""
        scopes = inner = self.scopes
        if depth != _INNERMOST:
            scopes = self.scopes = inner[: depth + 1]
        value = emit(scopes[-1], e) if e.depth <= SHALLOW else with_room(emit, scopes[-1], e)
        self._emitted[key], self.scopes = (value, self._time, len(scopes) - 1, scopes[-1]), inner
        return value

    def _operands(self, args: Sequence[Expr]) -> list[Value]:
        """Their values: all scalars, or all vectors."""
        values, vectors = [], 0
        for arg in args:
            values.append(value := self.value(arg))
            vectors += value.type.lanes is not None
        return [*map(self._in_lanes, values, args)] if 0 < vectors < len(values) else values

    def _emit(self, b: Builder, e: Expr) -> Value:
        if type(e) is Load:
            return self._load(b, e, self.place(e))
        if type(e) is Prim and e.op in FLOAT_ARITHMETIC and e.dtype == "float32":  # most of a kernel
            return arithmetic.operate(b, e, self._operands(e.args))
        depends_on_lane_alone = e.dtype == INDEX and e.free == {self.lane}
        if depends_on_lane_alone and (numbers := _in_each_lane(e, self.lane)):
            return llvm.integers(I64, numbers)
        match e:
            case Dim():
                return context.read(b, self.settings, self.shared.slot_of(e))
            case Affine():
                return self._affine(b, e)
            case Prim("word") if (loads := dots.loads_of(e)) and (words := memory.words_at(self.place(loads[0]))):
                return self._load(b, loads[-1], words)
            case Checked():
                return self._checked(b, e)
            case Prim("select"):
                return self._select(b, e)
            case Prim("nonnegative", [index]) if (pattern := self.split(index)[1]) and max(map(abs, pattern)) < 2**29:
                return self._lane_test(b, self.split(index)[0], pattern)
            case Prim("nonnegative", [Affine() as index]) if all(
                map(self.shared.ranges.fits, (index, rest := index - index.constant, Const(-index.constant)))
            ):
                # The rows of a tile then compare one register with constants.
                return b.icmp_signed(">=", *self._operands([rest, Const(-index.constant)]))
            case Prim("cast", [index]) if e.dtype in INTEGERS and (narrow := self._narrow_positions(b, index, e.dtype)):
                return narrow
        assert isinstance(e, Prim)
        parts = None if e.free.isdisjoint(self._varying) else dots.accumulated_dot(e)
        if parts and (total := dots.emit_dot(b, *parts, self.spread, self.shared.target)):
            return total
        if (expanded := expansion(e, self.shared.target)) is not None:
            return self.value(expanded)
        if needs_whole_operands(e, self.shared.ranges):
            return WideEmitter(self, b, None if e.free.isdisjoint(self._varying) else self.lanes).emit(e)
        return arithmetic.operate(b, e, self._operands(e.args))

    def _affine(self, b: Builder, e: Affine) -> Value:
        """Emits a sum with the term that changes most often last, so that the rest can be hoisted and shared."""
        terms, constant = indices.terms_of(e)
        if constant:
            return b.add(*self._operands([e - constant, Const(constant)]))
        if len(terms) > _MOST_TERMS_PEELED:  # in aligned blocks, which a long list's prefix sums share
            cut = 1 << ((len(terms) - 1).bit_length() - 1)
            halves = [dict(part) for part in (list(terms.items())[:cut], list(terms.items())[cut:])]
            return b.add(*self._operands([indices.from_terms(half) for half in halves]))
        atom = max(terms, key=lambda x: (not x.free.isdisjoint(self._varying), self._depth(x), x.serial))
        if len(terms) == 1:
            return b.mul(*self._operands([atom, Const(terms[atom])]))
        term = indices.from_terms({atom: terms.pop(atom)})
        return b.add(*self._operands([indices.from_terms(terms), term]))

    def split(self, index: Expr) -> tuple[Expr, list[int] | None]:
        """An index as a part that all lanes share plus a number for each lane, if it has that form."""
        terms, constant = _terms_and_constant(index)
        lanes = _by_lanes(terms, index.free & self._varying, self.lane)
        return (index, None) if lanes is None else (lanes.shared + constant, lanes.pattern)

    def _lane_test(self, b: Builder, shared: Expr, pattern: list[int]) -> Value:
        """`shared + pattern >= 0` in 32-bit lanes, which match those of floats."""
        narrow = self.spread(indices.maximum(indices.minimum(shared, Const(2**30)), Const(-(2**30))).astype("int32"))
        return b.icmp_signed(">=", narrow, llvm.integers(I32, [-number for number in pattern]))

    def _narrow_positions(self, b: Builder, index: Expr, dtype: str) -> Value | None:
        """Converts the lanes' positions to `dtype` with one addition in that width, if they lie at fixed distances."""
        shared, pattern = self.split(index) if index.dtype == INDEX else (index, None)
        if pattern is None:
            return None
        distances = llvm.integers(llvm.register_type(dtype), [wrap(number, dtype) for number in pattern])
        return b.add(self.spread(shared.astype(dtype)), distances)

    def _select(self, b: Builder, e: Prim) -> Value:
        test = self.value(e.args[0])
        sides = self.each_side(e, test, self.value if e.free.isdisjoint(self._varying) else self.spread)
        return next(sides) if is_lazy(e) and self._is_zero_padding(e) else b.select(test, *sides)

    def each_side(self, choice: Prim, test: Value, emit: Callable[[Expr], Value]) -> Iterator[Value]:
        """The two sides of a select whose condition has the value `test`."""
        condition, if_true, if_false = choice.args
        if not (choice.reads_data and is_lazy(choice)):  # one of indices alone may be hoisted out of the predicate
            yield from map(emit, (if_true, if_false))
            return
        with self.assuming(condition, test):
            value = emit(if_true)
        yield value
        with self.assuming(~condition, self.builder.not_(test)):
            value = emit(if_false)
        yield value

    def _is_zero_padding(self, choice: Prim) -> bool:
        """Whether a select only chooses between a load and zero, which a masked load does already."""
        condition, load, other = choice.args
        if not isinstance(load, Load) or load.tensor in self._private or other is not const(0, other.dtype):
            return False
        return condition.free.isdisjoint(self._varying) or not load.free.isdisjoint(self._varying)

    def place(self, access: Load) -> memory.Place:
        tensor, index = access.tensor, access.args[0]
        if index.reads_data:
            return self._locate(tensor, index)
        # The elements of a register tile are visited over and over, in every scope inside its own.
        is_fixed = tensor in self._private and index.free <= {self.lane}
        depth = self._depths[tensor] if is_fixed else _INNERMOST
        key = (self.bound[tensor].name, access)
        return self._known(key, index) or self._made(key, index, depth, lambda *_: self._locate(tensor, index))

    def _locate(self, tensor: Tensor, index: Expr) -> memory.Place:
        terms, constant = _terms_and_constant(index)  # the accesses of an unrolled loop differ only in their constants
        if not (varying := index.free & self._varying):
            return memory.Place(self._pointer(tensor, _sum_of(terms), constant), tensor.dtype)
        if (lanes := _by_lanes(terms, varying, self.lane)) is None:
            # A gather takes twice as many 32-bit offsets at once.
            is_small = _last_offset(tensor).hi < 2**31
            return memory.Place(self.bound[tensor], tensor.dtype, self.value(_in_32_bits(index) if is_small else index))
        shared, _, least, offsets = lanes
        constant += least
        is_private = self._is_private(tensor, shared, constant, constant + max(offsets))
        is_in_vectors = is_private and shared is indices.ZERO and self._private[tensor] % len(offsets) == 0
        start = constant if is_in_vectors else None
        return memory.Place(self._pointer(tensor, shared, constant), tensor.dtype, offsets, is_private, start)

    def _is_private(self, tensor: Tensor, index: Expr, first: int = 0, last: int = 0) -> bool:
        """Whether the elements from `first` to `last` past `index` are surely inside a stack tensor.

        A checked index has bounds only where it is active.
        """
        size = self._private.get(tensor)
        return size is not None and index.lo + first >= 0 and index.hi + last < size and not index.has_check

    def _pointer(self, tensor: Tensor, variable: Expr, constant: int) -> Value:
        """The address of an element. Loop-invariant terms are hoisted; the addressing mode adds the rest."""
        if variable is indices.ZERO:
            pointer = self.bound[tensor]
        elif variable.reads_data:
            pointer = self._base(tensor, variable)
        else:
            key = (self.bound[tensor], tensor.dtype, variable, len(self.scopes))
            pointer = self._once(key, variable, _INNERMOST, lambda *_: self._base(tensor, variable))
        return self.builder.element_at(pointer, llvm.memory_type(tensor.dtype), constant)

    def _base(self, tensor: Tensor, variable: Expr) -> Value:
        terms, _ = indices.terms_of(variable)
        element, pointer, depth = llvm.memory_type(tensor.dtype), self.bound[tensor], len(self.scopes) - 1
        invariant = {atom: n for atom, n in terms.items() if not atom.reads_data and self._depth(atom) < depth}
        if 0 < len(invariant) < len(terms) and self._depths[tensor] < depth:
            pointer = self._offset_pointer(pointer, element, indices.from_terms(invariant), depth - 1)
            terms = {atom: n for atom, n in terms.items() if atom not in invariant}
        return self._offset_pointer(pointer, element, indices.from_terms(terms), depth) if terms else pointer

    def _offset_pointer(self, base: Value, element: Type, distance: Expr, depth: int) -> Value:
        offset = self.value(distance)
        key = (base.name, offset.name, element)
        return self._once(key, distance, depth, lambda b, _: b.element_pointer(base, element, offset))

    def active_lanes(self) -> Value | None:
        """The predicate as one mask."""
        scalar, mask = self.predicate.scalar, self.predicate.mask
        if scalar is None:
            return mask
        everywhere = self.builder.splat(scalar, self.lanes)
        return everywhere if mask is None else self.builder.and_(everywhere, mask)

    def is_active(self) -> Value | None:
        """The predicate as one condition: whether any lane is active."""
        scalar, mask = self.predicate.scalar, self.predicate.mask
        if mask is None:
            return scalar
        some = _any(self.builder, mask)
        return some if scalar is None else self.builder.and_(scalar, some)

    def _load(self, b: Builder, e: Load, place: memory.Place) -> Value:
        if isinstance(place.offsets, Value) or (place.pattern and self.predicate.mask is not None):
            mask = self.active_lanes()
            return memory.load(b, place, None) if mask is None else self._masked_load(b, e, place, mask)
        is_predicated = self.predicate.scalar or self.predicate.mask
        if is_predicated and not self._is_private(e.tensor, e.args[0]) and (is_active := self.is_active()) is not None:
            return memory.load_if(b, place, is_active, self.shared.module)
        return memory.load(b, place, None)

    def _masked_load(self, b: Builder, e: Load, place: memory.Place, mask: Value) -> Value:
        """Loads the lanes in `mask`, with no gather if their pattern allows. Outside private memory the rest are 0."""
        target, pattern = self.shared.target, place.pattern

        def masked(place: memory.Place, mask: Value) -> Value:
            return memory.load(b, place, memory.opaque_mask(b, place, mask, self.shared.module, target.vector_bytes))

        if not pattern or place.is_private or (place.is_run and (target.has_masks or place.alignment >= 4)):
            return masked(place, mask)
        if (window := self._window(e)) is not None:
            loaded = self._once((e, "unmasked"), e, _INNERMOST, lambda b, _: memory.load_in(b, place, window))
        elif not place.is_run and max(pattern) < len(pattern):
            run = memory.Place(place.pointer, place.dtype, list(range(self.lanes)))
            loaded = b.shuffle(masked(run, _elements_wanted(b, pattern, mask)), pattern)
        else:
            return masked(place, mask)
        return b.select(mask, loaded, llvm.zeros(loaded.type))

    def _window(self, e: Load) -> range | None:
        """Offsets from the first lane's address that hold all the lanes of `e`, and are safe to load without a mask.

        A power of two of them is one load, where LLVM would make several of any other number.
        """
        shared, pattern = self.split(e.args[0])
        assert pattern is not None
        first, span = shared + min(pattern), max(pattern) - min(pattern) + 1
        if span > memory.WIDEST_SPREAD * len(pattern):
            return None
        whole = 1 << (span - 1).bit_length()
        windows = [range(whole), range(span - whole, span), range(span)]
        windows.sort(key=lambda window: (indices.terms_of(first)[1] + window.start) % len(window) != 0)
        return next((w for w in windows if _is_always_inside(e.tensor, first + w[0], first + w[-1])), None)

    def _checked(self, b: Builder, e: Checked) -> Value:
        if e.args[0].dtype == "int32" and e.args[1].hi < 2**31 and not e.args[0].free.isdisjoint(self._varying):
            index = self._wrap_and_check(b, e, *self._operands([e.args[0], e.args[1].astype("int32")]))
            return b.sext(index, llvm.shaped_like(index, I64))
        data, extent = self._operands([self.shared.ranges.saturated(e.args[0].astype(INDEX)), e.args[1]])
        if llvm.lanes_of(data) or self.predicate.key is not indices.TRUE:
            return self._wrap_and_check(b, e, data, extent)
        before = b.block
        with b.if_then(b.icmp_unsigned(">=", data, extent), is_rare=True):  # most indices need this one test
            wrapped, rare = self._wrap_and_check(b, e, data, extent), b.block
        index = b.phi(I64)
        index.add_incoming(data, before)
        index.add_incoming(wrapped, rare)
        return index

    def _wrap_and_check(self, b: Builder, e: Checked, data: Value, extent: Value) -> Value:
        index = data
        if e.args[0].dtype != INDEX:
            index = b.select(b.icmp_signed("<", data, llvm.zeros(data.type)), b.add(data, extent), data)
        is_bad = b.icmp_unsigned(">=", index, extent)
        is_vector = llvm.lanes_of(data) is not None
        if (active := self.active_lanes() if is_vector else self.is_active()) is not None:
            is_bad = b.and_(is_bad, active)
        if e.op_name not in self.shared.fault_names:
            self.shared.fault_names.append(e.op_name)
        limit = self.value(e.args[1])
        with b.if_then(_any(b, is_bad) if is_vector else is_bad, is_rare=True):
            if is_vector:
                bits = b.bitcast(is_bad, llvm.integer_type(self.lanes))
                data = b.extract_element(data, b.intrinsic("cttz", [bits.type], bits.type, [bits, I1(0)]))
                data = data if data.type == I64 else b.sext(data, I64)
            context.report(b, self.context, I64(self.shared.fault_names.index(e.op_name) + 1), data, limit)
        return index


@functools.lru_cache(maxsize=256)
def _constant(e: Const, lanes: int | None = None) -> Value:
    return llvm.constant_in_lanes(llvm.constant(e.value, e.dtype), lanes)


def _is_always_inside(tensor: Tensor, first: Expr, last: Expr) -> bool:
    """Whether a range of offsets is in the memory of `tensor`, whatever the conditions around it are."""
    divisors = [e.args[1] for e in subexpressions([first]) if isinstance(e, Prim) and e.op in ("floordiv", "mod")]
    if first.reads_data or any(divisor.lo < 1 for divisor in divisors):  # their bounds rest on those conditions
        return False
    return indices.is_nonnegative(first) and indices.is_nonnegative(_last_offset(tensor) - last)


def _last_offset(tensor: Tensor) -> Expr:
    return offset_of([extent - 1 for extent in tensor.shape], tensor.strides)


def _in_32_bits(index: Expr) -> Expr:
    """A sum that is known to fit in int32, computed in that. Its terms may wrap."""
    terms, constant = indices.terms_of(index)
    parts = [atom.astype("int32") * Const(n).astype("int32") for atom, n in terms.items()]
    return sum(parts, Const(constant).astype("int32"))


def _elements_wanted(b: Builder, pattern: list[int], mask: Value) -> Value:
    """For each element of a run, whether a lane in `mask` reads it."""
    readers = [[lane for lane, offset in enumerate(pattern) if offset == element] for element in range(len(pattern))]
    picks = itertools.zip_longest(*readers, fillvalue=len(pattern))
    return functools.reduce(b.or_, [b.shuffle(mask, lanes, llvm.zeros(mask.type)) for lanes in picks])


def _terms_and_constant(index: Expr) -> tuple[_Terms, int]:
    if type(index) is Affine:
        return (index.args, index.coefficients), index.constant
    return (((), ()), index.value) if type(index) is Const else (((index,), (1,)), 0)


@functools.lru_cache(maxsize=256)
def _sum_of(terms: _Terms) -> Expr:
    return indices.from_terms(dict(zip(*terms, strict=True)))


class _Lanes(NamedTuple):
    """A sum of terms as a part that all lanes share, plus a `pattern` of numbers, which is `least` plus `offsets`."""

    shared: Expr
    pattern: list[int]
    least: int
    offsets: list[int]


@functools.lru_cache(maxsize=256)
def _by_lanes(terms: _Terms, varying: frozenset[Any], lane: Var) -> _Lanes | None:
    shared = dict(zip(*terms, strict=True))
    rest = indices.from_terms({atom: shared.pop(atom) for atom in terms[0] if not atom.free.isdisjoint(varying)})
    if rest.free != {lane} or (pattern := _in_each_lane(rest, lane)) is None:
        return None
    least = min(pattern)
    return _Lanes(indices.from_terms(shared), pattern, least, [number - least for number in pattern])


def _any(b: Builder, mask: Value) -> Value:
    return b.intrinsic("vector.reduce.or", [mask.type], I1, [mask])


@functools.lru_cache(maxsize=256)
def _in_each_lane(index: Expr, lane: Var) -> list[int] | None:
    """The value of `index` in each lane, or None if it does not simplify to numbers."""
    steps = range(int(lane.hi) + 1)
    match index:  # the common forms on plain numbers, which is far quicker than substituting
        case Var():
            return list(steps)
        case Affine() if all(atoms := [below(atom, _in_each_lane)(atom, lane) for atom in index.args]):
            return [index.constant + sum(map(operator.mul, index.coefficients, at)) for at in zip(*atoms, strict=True)]
        case Prim("floordiv" | "mod" as op, [x, Const(divisor)]) if numbers := _in_each_lane(x, lane):
            return [divmod(number, divisor)[op == "mod"] for number in numbers]
    values = [substitution({lane: Const(i)})(index) for i in steps]
    return [int(value.lo) for value in values] if all(isinstance(value, Const) for value in values) else None

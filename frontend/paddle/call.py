"""What a converter sees of one Paddle op."""

import copy
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

from cinn_py import ir
from cinn_py.errors import ModelFormatError, UnsupportedError
from cinn_py.frontend.paddle.arrays import TensorArray
from cinn_py.frontend.paddle.axes import AxisFromData, Choices
from cinn_py.frontend.paddle.blocks import Scope
from cinn_py.frontend.paddle.feeds import RankGuesses
from cinn_py.frontend.paddle.known import Datum, Evaluator
from cinn_py.frontend.paddle.model import DTYPE_BY_CODE, Format, Op, Slot, dtype_of_code
from cinn_py.graph.composite.complex_numbers import PART_OF, Complex
from cinn_py.graph.nodes import Value

# The attributes that a converter need not read. Any other that it leaves unread makes the importer refuse the op.
_NO_EFFECT = frozenset(
    (
        # Which device, library or algorithm runs the op
        *("use_mkldnn", "use_onednn", "mkldnn_data_type", "onednn_data_type", "use_quantizer", "force_fp32_output"),
        *("use_cudnn", "exhaustive_search", "workspace_size_MB", "force_cpu", "place_type", "dst_place_type"),
        *("x_data_format", "y_data_format", "inplace", "name"),
        # Training, and ranges recorded for a quantiser. The converters that depend on `is_test` read it.
        *("is_test", "use_addto", "stop_gradient", "persistable", "trainable", "out_threshold", "skip_quant"),
        *("with_quant_attr", "quantization_type", "bit_length", "weight_bits", "activation_bits", "support_int8"),
    )
)

# Paddle's own optimiser folds neighbouring ops into these. Exports hold them at the values that do nothing.
_NEUTRAL: dict[str, Any] = {
    **dict.fromkeys(("Scale_in", "Scale_in_eltwise", "Scale_out", "Scale_x", "Scale_y", "head_number"), 1),
    **dict.fromkeys(("scale_x", "scale_out"), 1),
    **dict.fromkeys(("Scale_weights", "scale_y"), (1.0,)),
    "fuse_brelu_threshold": 6.0,
}
_FUSION_PREFIXES = ("fuse_", "fused_")
_RECORDED_RANGE = re.compile(r"[A-Za-z]+\d+_threshold")
"""A quantiser notes the range of each operand and result, under the name of its slot and its position there."""

_REQUIRED: Any = object()


class Call:
    """The operands and attributes of an op. It notes what is read, so that the importer can refuse what is not.

    Each method takes all the places where the formats may keep a thing, and uses the first that is filled: a number
    is a PIR operand, a string is a legacy slot or an attribute. So `op.sizes(1, "ShapeTensor", "shape")`.
    """

    def __init__(
        self,
        op: Op,
        format: Format,
        scope: Scope,
        evaluator: Evaluator,
        axes: Choices,
        guesses: RankGuesses | None = None,
    ) -> None:
        self._guesses = guesses or RankGuesses()
        self.type, self.layer, self.is_legacy = op.type, op.layer, format == "legacy"
        self._op, self._scope, self._evaluator, self._axes = op, scope, evaluator, axes
        self._read: set[Slot] = set()
        self._change: Callable[[Value, int], Value] = lambda value, _: value

    @property
    def is_complex(self) -> bool:
        """Whether an operand is complex, or the dtype that the op is to make."""
        asked = (self._op.attributes.get(name) for name in ("dtype", "out_dtype"))
        takes_complex = any(isinstance(self._scope.values.get(name), Complex) for _, name in self._operands())
        return takes_complex or any(DTYPE_BY_CODE.get(dtype, dtype) in PART_OF for dtype in asked if dtype)

    def all_tensors(self) -> list[Value]:
        return [self._scope.lookup(name) for _, name in self._operands()]

    def changed(self, change: Callable[[Value, int], Value], attributes: Mapping[str, Any] | None = None) -> Self:
        """A view of the call with other attributes, in which operand `i` of `all_tensors` is `change(operand, i)`."""
        view = copy.copy(self)  # it shares the record of what has been read
        view._change = change
        view._op = replace(self._op, attributes={**self._op.attributes, **(attributes or {})})
        return view

    def has(self, attribute: str) -> bool:
        return attribute in self._op.attributes

    def tensors(self, *places: Slot) -> list[Value]:
        """A list of operands, which may be empty."""
        self._read.update(places)
        slot = next((place for place in places if place in self._op.operands), None)
        names = {position: name for position, (at, name) in enumerate(self._operands()) if at == slot}
        values = [self._change(self._scope.lookup(name), position) for position, name in names.items()]
        if any(isinstance(value, TensorArray) for value in values):
            raise UnsupportedError("it is not implemented for tensor arrays")
        return values

    def array(self, *places: Slot) -> TensorArray | None:
        """The operand, if it is a tensor array."""
        value = next(map(self._scope.lookup, self._op.operands_in(*places)), None)
        self._read.update(places)
        return value if isinstance(value, TensorArray) else None

    def overwritten(self, slot: Slot) -> Value | None:
        """The current value of the variable that a legacy op's result slot assigns to."""
        return self._scope.values.get(next(iter(self._op.results_in(slot)), ""))

    def optional(self, *places: Slot) -> Value | None:
        return next(iter(self.tensors(*places)), None)

    def tensor(self, *places: Slot) -> Value:
        if (value := self.optional(*places)) is None:
            raise self._missing_error(places)
        return value

    @property
    def x(self) -> Value:
        """The first operand."""
        return self.tensor(0, "x", "Input", "X")

    @property
    def y(self) -> Value:
        """The second operand."""
        return self.tensor(1, "y", "Y")

    def attribute(self, *names: str, default: Any = _REQUIRED) -> Any:
        self._read.update(names)
        value = next((self._op.attributes[name] for name in names if name in self._op.attributes), default)
        if value is _REQUIRED:
            raise self._missing_error(names)
        return value

    def choice(self, *names: str, among: dict[Any, Any], default: Any = _REQUIRED) -> Any:
        """Look the attribute's value up in `among`, and refuse the op if it is not there."""
        if (value := self.attribute(*names, default=default)) not in among:
            raise UnsupportedError(f"{names[0]}={value!r} is not implemented")
        return among[value]

    def expect(self, name: str, *values: Any) -> None:
        """Refuse the op unless the attribute is absent or has one of `values`."""
        self.choice(name, among=dict.fromkeys(values), default=values[0])

    def ignore(self, *places: Slot) -> None:
        """Declare that these have no effect on the results at inference."""
        self._read.update(places)

    def dtype(self, *names: str, default: str = "float32") -> str:
        spelled = self.attribute(*names, default=None)
        return (dtype_of_code(spelled) if isinstance(spelled, int) else spelled) or default

    def known(self, value: Value) -> list[Any] | None:
        """The elements of a small tensor in row-major order, if they depend on nothing but free dimensions."""
        return self._evaluator.numbers(value)

    def numbers(self, *places: Slot, default: Any = _REQUIRED) -> list[Any]:
        """Numbers or sizes that must be known before run time, whether they are an attribute or tensors."""
        elements = self._elements(places, default)
        if any(isinstance(x, Datum) for x in elements):
            raise UnsupportedError(f"its `{places[-1]}` is computed from data, and must be known from shapes alone")
        return elements

    def sizes(self, *places: Slot, default: Any = _REQUIRED, signed: bool = False) -> list[ir.Extent]:
        """Whole numbers, or expressions of dimensions. One from data may be negative only if `signed`."""
        elements = self._elements(places, default)
        sizes = [self._evaluator.size(x, signed) if isinstance(x, Datum) else x for x in elements]
        return [x if isinstance(x, ir.Expr) else int(x) for x in sizes]

    def size(self, *places: Slot, default: Any = _REQUIRED) -> ir.Extent:
        (size,) = self.sizes(*places, default=default)
        return size

    def integers(self, *places: Slot, default: Any = _REQUIRED) -> list[int]:
        return _require_integers(self.numbers(*places, default=default), places)

    def axes(
        self, *places: Slot, default: Any = _REQUIRED, rank: int | None = None, are_new: bool = False
    ) -> list[int]:
        """Axes of `x` or of a tensor of `rank`, which may come from data. With `are_new`, each is inserted."""
        axes = self._elements(places, default)
        for position, axis in enumerate(axes):
            if isinstance(axis, Datum) and axis not in self._axes:
                raise AxisFromData(axis, (self.x.rank if rank is None else rank) + are_new * (position + 1))
        return _require_integers([self._axes[axis] if isinstance(axis, Datum) else axis for axis in axes], places)

    def axis(self, *places: Slot, default: Any = _REQUIRED, rank: int | None = None) -> int:
        (axis,) = self.axes(*places, default=default, rank=rank)
        return axis

    def integer(self, *places: Slot, default: Any = _REQUIRED) -> int:
        (integer,) = self.integers(*places, default=default)
        return integer

    def scalar(self, *places: Slot, default: Any = _REQUIRED) -> Any:
        """One number or size if it is known, or else the tensor that holds it."""
        if (value := self.optional(*places)) is None:
            return self.numbers(*places, default=default)[0]
        elements = self.known(value)
        return elements[0] if elements and len(elements) == 1 else value

    def drops_free_axis(self, extent: ir.Expr, is_listed: bool) -> bool:
        """Whether to build the program for calls in which `extent` is 1, where that decides a rank."""
        return self._guesses.is_dropped(extent, is_listed)

    def count_results(self, *slots: Slot) -> int:
        return len(self._op.results_in(*slots))

    def unread(self) -> list[str]:
        """The operands and attributes that the converter did not read, although they may change the results."""
        operands = [f"the operand {slot}" for slot in self._op.operands if slot not in self._read]
        unread = {name: value for name, value in self._op.attributes.items() if name not in self._read}
        return operands + [f"{name}={value!r}" for name, value in unread.items() if not _changes_nothing(name, value)]

    def _operands(self) -> list[tuple[Slot, str]]:
        return [(slot, name) for slot, names in self._op.operands.items() for name in names]

    def _elements(self, places: tuple[Slot, ...], default: Any) -> list[Any]:
        values = self.tensors(*places)
        if not values:
            given = self.attribute(*(place for place in places if isinstance(place, str)), default=default)
            return list(given) if isinstance(given, tuple | list) else [given]
        if len(values) > 1 or any(str(place).endswith("List") and place in self._op.operands for place in places):
            # Each tensor of a list is one number, also where only the run can tell its size, as with `x[i:i + 1]`.
            values = [x if isinstance(x.size, int) else self._scope.builder.reshape(x, ()) for x in values]
        parts = [self._evaluator.elements(value) for value in values]
        if any(part is None for part in parts):
            raise UnsupportedError(f"its `{places[-1]}` must have a small, fixed number of elements")
        return [element for part in parts for element in part or ()]

    def _missing_error(self, places: tuple[Slot, ...]) -> ModelFormatError:
        name = places[-1] if places else "setting"
        return ModelFormatError(f"{self.type} in {self._op.layer} lacks its `{name}`; export the model again")


def _require_integers(numbers: list[Any], places: tuple[Slot, ...]) -> list[int]:
    if any(isinstance(number, ir.Expr) for number in numbers):
        raise UnsupportedError(f"its `{places[-1]}` depends on a free dimension, and must be fixed")
    return list(map(int, numbers))


def _changes_nothing(name: str, value: Any) -> bool:
    if name in _NEUTRAL:
        return bool(value == _NEUTRAL[name])
    return (
        name in _NO_EFFECT or bool(_RECORDED_RANGE.fullmatch(name)) or (name.startswith(_FUSION_PREFIXES) and not value)
    )

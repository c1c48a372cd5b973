"""Paddle 2's program format: a protobuf message, with named slots and variables that may be reassigned."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from cinn_py.frontend.paddle.contents import Damage, check_limits
from cinn_py.frontend.paddle.legacy_schema import parse_program
from cinn_py.frontend.paddle.model import DTYPE_BY_CODE, Block, Fetch, Op, ProgramFile, Slot, Slots, Variable, names_in

Message: TypeAlias = Any
"""One of the messages of `legacy_schema`."""

_DENSE_TENSOR, _TENSOR_ARRAY = 7, 13

# Paddle's notes to itself. Call stacks can be most of a file, so these are never decoded.
BOOKKEEPING = frozenset({"op_callstack", "op_device", "op_namescope", "op_role", "op_role_var", "with_quant_attr"})

_ATTRIBUTE_BY_KIND: dict[int, Callable[[Message], Any]] = {
    0: lambda attribute: attribute.int,
    1: lambda attribute: attribute.float,
    2: lambda attribute: _text(attribute.string),
    3: lambda attribute: tuple(attribute.ints),
    4: lambda attribute: tuple(attribute.floats),
    5: lambda attribute: tuple(map(_text, attribute.strings)),
    6: lambda attribute: attribute.bool,
    7: lambda attribute: tuple(attribute.bools),
    9: lambda attribute: attribute.long,
    11: lambda attribute: tuple(attribute.longs),
    12: lambda attribute: tuple(attribute.doubles),
    15: lambda attribute: attribute.double,
    16: lambda attribute: _scalar(attribute.scalar),
    17: lambda attribute: tuple(map(_scalar, attribute.scalars)),
}
# The kinds of attribute that refer to other parts of the program.
_BLOCK, _BLOCKS, _VARIABLE, _VARIABLES = 8, 10, 13, 14


def decode_legacy(contents: bytes) -> ProgramFile:
    blocks = parse_program(contents).blocks
    if not blocks:
        raise Damage("it is not a Paddle program")
    ops = _block(dict(enumerate(blocks)), 0, 0).ops
    variables = {variable.name: variable for block in reversed(blocks) for variable in block.variables}

    feeds = tuple(_variable(variables, _only_value(op, op.results)) for op in _by_column(ops, "feed"))
    fetched = [_only_value(op, op.operands) for op in _by_column(ops, "fetch")]
    stored = [name for name, x in variables.items() if x.persistable and x.type.kind == _DENSE_TENSOR]
    weights = tuple(_variable(variables, name) for name in stored)
    computing = tuple(op for op in ops if op.type not in ("feed", "fetch"))
    tensors = {name for name in fetched if name in variables and variables[name].type.dense.HasField("tensor")}
    fetches = tuple(Fetch(name, name, _variable(variables, name) if name in tensors else None) for name in fetched)
    return ProgramFile("legacy", feeds, fetches, computing, weights)


def _block(unused: dict[int, Message], index: int, depth: int) -> Block:
    """Decode a block. Each may be used once, as shared ones could nest without end or grow exponentially."""
    if index not in unused:
        raise Damage(f"block {index} is used twice, or is missing, as if the file were truncated")
    check_limits(0, depth)
    block = unused.pop(index)
    arrays = [variable.name for variable in block.variables if variable.type.kind == _TENSOR_ARRAY]
    starting = [Op("create_array", name, {}, {"Out": (name,)}, {}) for name in arrays]  # To declare one is to make it.
    return Block((*starting, *(_op(op, unused, depth) for op in block.ops)))


def _op(op: Message, unused: dict[int, Message], depth: int) -> Op:
    operands, results = _slots(op.inputs), _slots(op.outputs)
    attributes: dict[str, Any] = {}
    inner: list[int] = []
    for attribute in op.attributes:
        name, kind = attribute.name, attribute.kind
        if name in BOOKKEEPING:
            continue
        if kind in _ATTRIBUTE_BY_KIND:
            attributes[name] = _ATTRIBUTE_BY_KIND[kind](attribute)
        elif kind in (_BLOCK, _BLOCKS):
            inner += attribute.blocks or [attribute.block]
        elif kind in (_VARIABLE, _VARIABLES):  # An attribute that is computed at run time is an operand.
            operands[name] = tuple(attribute.variables or [attribute.variable])
        else:
            raise Damage(f"the attribute {name!r} of a {op.type!r} op is of the unknown kind {kind}")
    inner_blocks = tuple(_block(unused, index, depth + 1) for index in inner)
    return Op(op.type, _layer(results) or op.type, operands, results, attributes, inner_blocks)


def _slots(slots: Iterable[Message]) -> dict[Slot, tuple[str, ...]]:
    return {slot.name: tuple(slot.variables) for slot in slots if slot.variables}


def _layer(results: Slots) -> str | None:
    """The name of the main result, which Paddle derives from the layer's: conv2d_3.tmp_0."""
    return next((results[slot][0] for slot in ("Out", "Output", "Y", *results) if slot in results), None)


def _by_column(ops: Iterable[Op], op_type: str) -> list[Op]:
    """The feeds or the fetches in calling order, which is not always the file's."""
    chosen = [op for op in ops if op.type == op_type]
    if not all(isinstance(op.attributes.get("col"), int) for op in chosen):
        raise Damage(f"a {op_type} op has no position")
    return sorted(chosen, key=lambda op: op.attributes["col"])


def _only_value(op: Op, slots: Slots) -> str:
    if len(names := names_in(slots)) != 1:
        raise Damage(f"a {op.type} op names {len(names)} variables instead of one")
    return names[0]


def _variable(variables: Mapping[str, Message], name: str) -> Variable:
    if name not in variables or not variables[name].type.dense.HasField("tensor"):
        raise Damage(f"{name!r} is not declared as a tensor")
    tensor = variables[name].type.dense.tensor
    if tensor.dtype not in DTYPE_BY_CODE:
        raise Damage(f"{name!r} has the unknown dtype code {tensor.dtype}")
    return Variable(name, DTYPE_BY_CODE[tensor.dtype], tuple(None if dim < 0 else dim for dim in tensor.dims))


def _scalar(scalar: Message) -> Any:
    pair = scalar.complex
    values = {1: scalar.boolean, 2: scalar.integer, 3: scalar.real, 4: complex(pair.real, pair.imaginary)}
    if scalar.kind not in values:
        raise Damage(f"a scalar is of the unknown kind {scalar.kind}")
    return values[scalar.kind]


def _text(encoded: bytes) -> str:
    return encoded.decode(errors="replace")

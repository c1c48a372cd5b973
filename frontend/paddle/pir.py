"""Paddle 3's program format: PIR, as JSON.

The keys are terse. "#" says what an entry is, "D" holds its data, "%" is a value's id and "TT" its type.
An op has inputs "I", outputs "O" and attributes "A", each with a name "N" and a content "AT".
"""

import json
import math
import re
from collections import ChainMap
from collections.abc import Iterable
from typing import Any, TypeAlias, TypeVar

from cinn_py.frontend.paddle.contents import Damage, check_limits, check_op_count
from cinn_py.frontend.paddle.model import DTYPE_BY_PIR_TYPE, Block, Fetch, Op, ProgramFile, Slots, Variable

Json: TypeAlias = Any
Names: TypeAlias = tuple[str, ...]
T = TypeVar("T")

_OUTPUTS_KEY = re.compile(rb'"O"\s*:')  # each op has one, and nothing else does
_ABSENT_ID = 0
_UNSET_DTYPE = "Undefined(ALL_DTYPE)"
_NON_FINITE = {"INF": math.inf, "-INF": -math.inf, "NaN": math.nan, "NAN": math.nan}


def decode_pir(contents: bytes) -> ProgramFile:
    check_op_count(_OUTPUTS_KEY.finditer(contents))  # first, since parsed JSON takes many times the room of its text
    try:
        document = json.loads(contents)  # Given bytes, it allows for a byte order mark.
    except (ValueError, RecursionError) as error:
        raise Damage(f"it is truncated, or is not JSON ({error})") from error
    match document:
        case {"base_code": {"magic": "pir"}, "program": {"regions": [region]}}:
            return _Decoder().program(region)
    raise Damage("it is JSON, but not a Paddle program")


class _Decoder:
    """Turns value ids into names, and takes out the ops that only declare, pack or unpack values."""

    def __init__(self) -> None:
        self._names: ChainMap[int, Names] = ChainMap({_ABSENT_ID: ()})
        self._feeds: list[Variable] = []
        self._fetches: list[tuple[int, Fetch]] = []
        self._weights: dict[str, Variable] = {}
        self._ops_begun = 0

    def program(self, region: Json) -> ProgramFile:
        try:
            ops = self._block(region).ops
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
            # Any JSON value may stand anywhere; one handler here is clearer than a check at every access.
            cause = f"lacks the entry {error}" if isinstance(error, KeyError) else "has the wrong structure"
            where = f"op number {self._ops_begun}" if self._ops_begun else "the program"
            raise Damage(f"{where} {cause}") from error
        fetches = tuple(fetch for _, fetch in sorted(self._fetches, key=lambda pair: pair[0]))
        return ProgramFile("pir", tuple(self._feeds), fetches, ops, tuple(self._weights.values()))

    def _block(self, region: Json) -> Block:
        (block,) = region["blocks"]
        around = self._names
        self._names = around.new_child()  # What a block defines is not visible after it.
        arguments = _concatenate(self._define(argument["#"], argument["TT"]) for argument in block["args"])
        ops: list[Op] = []
        results: Names = ()
        for entry in block["ops"]:
            self._ops_begun += 1
            check_limits(self._ops_begun, len(around.maps) - 1)
            match entry["#"]:
                case "p":
                    self._declare_weight(entry)
                case "1.data" | "1.feed":
                    self._declare_feed(entry)
                case "1.fetch":
                    self._declare_fetch(entry)
                case "0.combine" | "0.split" | "0.slice":
                    self._regroup(entry)
                case "2.yield":
                    results = _concatenate(self._operands(entry))
                case _:
                    ops.append(self._op(entry))
        self._names = around
        return Block(tuple(ops), arguments, results)

    def _op(self, entry: Json) -> Op:
        operands = self._operands(entry)
        blocks = tuple(self._block(region) for region in entry.get("regions", ()))
        results = [self._define(result["%"], result.get("TT")) for result in entry["O"]]
        attributes = _attributes(entry)
        attributes.pop("place", None)
        # Paddle names a layer by its classes, as in /ResNet/Conv2D/, and not always: add the result.
        layer = " ".join([attributes.pop("struct_name", ""), *_concatenate(results)[:1]]).strip()
        _, _, op_type = entry["#"].rpartition(".")
        if op_type == "full" and attributes.get("shape") == () and entry["O"][0]["TT"]["D"][1]:
            op_type, attributes = "unassigned", {}  # Paddle gives such a number the type of the value to come.
        return Op(op_type, layer or f"op {self._ops_begun}", _slots(operands), _slots(results), attributes, blocks)

    def _declare_weight(self, entry: Json) -> None:
        result, persistable = entry["O"], entry.get("OA", [True])[0]  # `trainable=False` leaves the flags out.
        if persistable:
            weight = _variable(entry["A"][3], result["TT"])
            self._weights[weight.name] = weight
            self._bind(result["%"], (weight.name,))
        else:  # An RNN's dropout state: it has no data, and inference does not read it.
            self._bind(result["%"], ())

    def _declare_feed(self, entry: Json) -> None:
        (result,) = entry["O"]
        feed = _variable(_attributes(entry)["name"], result["TT"])
        if _attributes({"A": entry.get("OA", ())}).get("persistable") == (True,):  # It is saved with the weights.
            self._weights[feed.name] = feed
        else:
            self._feeds.append(feed)
        self._bind(result["%"], (feed.name,))

    def _declare_fetch(self, entry: Json) -> None:
        attributes = _attributes(entry)
        (value,) = _concatenate(self._operands(entry))
        name, value_type = _require_type(attributes["name"], str), entry["O"][0]["TT"]
        declared = _variable(name, value_type) if value_type["#"] == "0.t_dtensor" else None
        self._fetches.append((_require_type(attributes["col"], int), Fetch(name, value, declared)))

    def _regroup(self, entry: Json) -> None:
        """Packing and unpacking a list makes no new tensors, so the old names serve."""
        names = _concatenate(self._operands(entry))
        match entry["#"]:
            case "0.combine":
                groups = [names]
            case "0.split":
                groups = [(name,) for name in names]
            case _:
                groups = [(names[_attributes(entry)["index"]],)]
        for result, group in zip(entry["O"], groups, strict=True):
            self._bind(result["%"], group)

    def _operands(self, entry: Json) -> list[Names]:
        value_ids = [operand["%"] for operand in entry["I"]]
        for value_id in value_ids:
            if value_id not in self._names:
                raise Damage(f"op number {self._ops_begun} reads the value %{value_id}, which is not defined")
        return [self._names[value_id] for value_id in value_ids]

    def _define(self, value_id: int, value_type: Json) -> Names:
        if value_id == _ABSENT_ID:
            return ()
        if value_type and value_type["#"] == "0.t_vec":
            return self._bind(value_id, tuple(f"%{value_id}.{index}" for index in range(len(value_type["D"]))))
        return self._bind(value_id, (f"%{value_id}",))

    def _bind(self, value_id: int, names: Names) -> Names:
        if value_id in self._names:
            raise Damage(f"op number {self._ops_begun} defines the value %{value_id} a second time")
        self._names[_require_type(value_id, int)] = names
        return names


def _variable(name: Json, tensor_type: Json) -> Variable:
    element, dims, *_ = tensor_type["D"]
    if element["#"] not in DTYPE_BY_PIR_TYPE:
        raise Damage(f"{name!r} has the unknown dtype {element['#']!r}")
    sizes = tuple(None if _require_type(dim, int) < 0 else dim for dim in dims)
    return Variable(_require_type(name, str), DTYPE_BY_PIR_TYPE[element["#"]], sizes)


def _attributes(entry: Json) -> dict[str, Any]:
    return {_require_type(attribute["N"], str): _attribute(attribute["AT"]) for attribute in entry["A"]}


def _attribute(content: Json) -> Any:
    match content["#"]:
        case "0.a_array":
            return tuple(_attribute(item) for item in content["D"])
        case "0.a_i32" | "0.a_i64":
            return _require_type(content["D"], int)
        case "0.a_f32" | "0.a_f64":
            return _NON_FINITE[content["VD"]] if "VD" in content else float(content["D"])
        case "0.a_bool":
            return _require_type(content["D"], bool)
        case "0.a_str":
            return _require_type(content["D"], str)
        case "1.a_intarray":
            return tuple(_require_type(item, int) for item in content["D"])
        case "1.a_dtype":
            return None if content["D"] == _UNSET_DTYPE else _require_type(content["D"], str)
        case _:  # An attribute of another kind is an obstacle only to a converter that reads it.
            return content.get("D")


def _require_type(value: Json, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r} is not of type {kind.__name__}")
    return value


def _slots(groups: list[Names]) -> Slots:
    return {position: names for position, names in enumerate(groups) if names}


def _concatenate(groups: Iterable[Names]) -> Names:
    return tuple(name for names in groups for name in names)

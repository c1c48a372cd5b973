"""A graph as plain data, in terms that outlive the compiler: the public names of ops and of their parameters.

    {"sizes":   [{"dim": name, "hint": 64} | {"op": "floordiv", "dtype": "index", "args": [size, ...]}, ...],
     "values":  [{"input": name, "dtype", "shape"} | {"offset": bytes, "dtype", "shape"}
                 | {"state": name, "dtype", "shape", "initial": its bytes in base 64, without trailing zeros}
                 | {"op": name, "built_in": true, "args": {parameter: argument}, "layer": name}, ...],
     "inputs":  [value, ...],
     "outputs": [[name, value], ...]}

An argument is JSON, in which `{"size": i}` and `{"value": i}` refer to earlier entries; an op takes a value number
for each result. Constants lie end to end in the weights, little-endian. Saved files hold this, so it may only grow.
"""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from cinn_py.errors import UnsupportedError
from cinn_py.graph.nodes import Constant, Input, Node, State, Value, in_layer, make_node, nodes_of
from cinn_py.ir import indices, values
from cinn_py.ir.expr import Affine, Const, Dim, Expr, Prim
from cinn_py.ir.recursion import below
from cinn_py.ops.definition import BUILT_IN_OPS, USER_OPS, Op
from cinn_py.specs import numpy_dtype
from cinn_py.support.snapshots import Frozen, Snapshot

# Files from the first release do not say whether an op is built in. Only these were, so this list never grows.
_FIRST_RELEASE_NAMES = """
abs acos acosh adaptive_avg_pool adaptive_max_pool adaptive_pool_gradient add add_product add_quotient add_scaled arange
argmax argmin argsort asin asinh atan atan2 atanh average_in_boxes avg_pool bitcast bitwise_and bitwise_not bitwise_or
bitwise_xor branch broadcast_to cast cbrt ceil celu checked_runs cholesky clip clz concat conv conv_filter_gradient
conv_transpose cos cosh cumprod cumsum define_size diagonal divide elu embedding equal erf erfc exp exp2 expm1 eye flip
floor floor_divide fmod foreach full gather_nd gelu greater greater_equal greedy_suppression grid_sample hard_sigmoid
hard_swish identity is_finite is_inf is_nan isclose lamb layout_transform leaky_relu left_shift less less_equal linspace
log log10 log1p log2 log_sigmoid log_softmax logical_and logical_not logical_or logical_right_shift logical_xor
logsumexp loop matmul matrix_decay max_pool max_pool_positions maximum minimum mish multiply negative not_equal one_hot
pad pdist pool_gradient popcount power random_fractions random_integers random_normal random_uniform reciprocal
recurrence reduce_all reduce_any reduce_max reduce_mean reduce_min reduce_prod reduce_sum relu remainder repeat
repeated_positions required reshape resize right_shift rint roll round_half_away rsqrt scatter scatter_nd scatter_slices
selu sigmoid sign silu sin sinh slice_assign softmax softplus softsign sort sqrt square standardize stretch
strided_slice subtract subtract_scaled take take_along_axis tan tanh tile top_k transpose triangular_solve tril triu
trunc unfold variable where with_sizes write_run
"""
FIRST_RELEASE_OPS = frozenset(_FIRST_RELEASE_NAMES.split())


_COMMONEST = (int, str)
Json = dict[str, Any]
Fetches = Sequence[tuple[str, Value]]


def serialise(inputs: Sequence[Input], fetches: Fetches) -> tuple[Json, list[Frozen]]:
    """Returns the description of a graph, and its constants in the order of their offsets."""
    writer = _Writer()
    feeds = writer.argument(tuple(inputs))
    writer.add_nodes([value for _, value in fetches])
    outputs = writer.argument(tuple(fetches))
    return {"sizes": writer.sizes, "values": writer.values, "inputs": feeds, "outputs": outputs}, writer.arrays


def deserialise(graph: Json, file: Snapshot, weights_start: int) -> tuple[Sequence[Input], Fetches]:
    """Rebuilds a graph. Every op checks its arguments, as it did when the user called it."""
    reader = _Reader(file, weights_start)
    for entry in graph["sizes"]:
        reader.add_size(entry)
    for entry in graph["values"]:
        reader.add_value(entry)
    return reader.argument(graph["inputs"]), reader.argument(graph["outputs"])


def serialise_sizes(sizes: tuple[Any, ...]) -> Json:
    """Serialises nested tuples of extents and strings, without a graph."""
    writer = _Writer()
    return {"root": writer.argument(sizes), "sizes": writer.sizes}


def deserialise_sizes(description: Json) -> Any:
    reader = _Reader(Snapshot(b""), 0)
    for entry in description["sizes"]:
        reader.add_size(entry)
    return reader.argument(description["root"])


class _Writer:
    def __init__(self) -> None:
        self.sizes: list[Json] = []
        self.values: list[Json] = []
        self.arrays: list[Frozen] = []
        self._size_numbers: dict[Expr, int] = {}
        self._value_numbers: dict[Value, int] = {}
        self._weight_bytes = 0

    def add_nodes(self, outputs: Sequence[Value]) -> None:
        for node in nodes_of(outputs, self._value_numbers):
            self._add(self._call(node), *node.results)

    def argument(self, arg: Any) -> Any:
        match arg:
            case tuple():
                return [item if type(item) in _COMMONEST else self.argument(item) for item in arg]
            case Value():
                if arg not in self._value_numbers:
                    self._add(self._leaf(arg), arg)
                return {"value": self._value_numbers[arg]}
            case Expr():
                if arg not in self._size_numbers:
                    self.sizes.append(below(arg, self._size)(arg))
                    self._size_numbers[arg] = len(self.sizes) - 1
                return {"size": self._size_numbers[arg]}
            case None | bool() | int() | float() | str():
                return arg
            case np.generic():
                return arg.item()
        raise UnsupportedError(f"cannot save a program in which an op takes {arg!r}")

    def _add(self, entry: Json, *made: Value) -> None:
        self.values.append(entry)
        for value in made:
            self._value_numbers[value] = len(self._value_numbers)

    def _call(self, node: Node) -> Json:
        op = node.op
        if op.is_internal or not (op.is_built_in or USER_OPS.get(op.name) is op):
            raise UnsupportedError(f"cannot save {node}: its op is internal, or another has since taken its name")
        args = dict(zip(op.signature.parameters, self.argument(node.args), strict=True))
        return {"op": op.name, "built_in": op.is_built_in, "args": args, "layer": node.layer}

    def _leaf(self, value: Value) -> Json:
        kind = {"dtype": value.dtype, "shape": self.argument(value.shape)}
        if isinstance(value, State):
            return {"state": value.name, **kind, "initial": base64.b64encode(value.initial).decode()}
        if isinstance(value, Input):
            return {"input": value.name, **kind}
        assert isinstance(value, Constant)
        self.arrays.append(value.contents)
        self._weight_bytes += value.contents.nbytes
        return {"offset": self._weight_bytes - value.contents.nbytes, **kind}

    def _size(self, e: Expr) -> Json:
        match e:
            case Dim(name, hint):
                return {"dim": name, "hint": hint}
            case Const(value):
                return {"number": value, "dtype": e.dtype}
            case Affine():
                return {"sum": self.argument(tuple(zip(e.args, e.coefficients, strict=True))), "plus": e.constant}
        assert isinstance(e, Prim)
        return {"op": e.op, "dtype": e.dtype, "args": self.argument(e.args)}


class _Reader:
    def __init__(self, file: Snapshot, weights_start: int) -> None:
        self._file, self._weights_start = file, weights_start
        self._sizes: list[Expr] = []
        self._values: list[Value] = []

    def argument(self, arg: Any) -> Any:
        match arg:
            case list():
                return tuple(map(self.argument, arg))
            case {"value": number}:
                return self._values[number]
            case {"size": number}:
                return self._sizes[number]
        return arg

    def add_size(self, entry: Json) -> None:
        args = self.argument(entry.get("args"))
        match entry:
            case {"dim": name}:
                size: Expr = Dim(name, entry["hint"])
            case {"number": number}:
                size = values.const(number, entry["dtype"])
            case {"sum": terms}:
                size = indices.weighted_sum(self.argument(terms), entry["plus"])
            case {"op": "select"}:
                size = values.select(*args)
            case {"op": "cast"}:
                size = values.cast(args[0], entry["dtype"])
            case {"op": "floordiv" | "mod" as op, "dtype": "index"}:
                size = indices.divide(*args)[op == "mod"]
            case {"op": "bitcast"}:
                size = values.bitcast(args[0], entry["dtype"])
            case _:
                size = values.apply(entry["op"], *args)
        self._sizes.append(size)

    def add_value(self, entry: Json) -> None:
        match entry:
            case {"input": name}:
                self._values.append(Input(name, self.argument(entry["shape"]), entry["dtype"]))
            case {"state": name, "shape": shape}:
                self._values.append(State(name, shape, entry["dtype"], base64.b64decode(entry["initial"])))
            case {"offset": offset, "shape": shape}:
                data = self._file.array(self._weights_start + offset, tuple(shape), numpy_dtype(entry["dtype"]))
                self._values.append(Constant(data))
            case _:
                args = {parameter: self.argument(arg) for parameter, arg in entry["args"].items()}
                with in_layer(entry["layer"]):
                    self._values += make_node(_op_of(entry), **args).results


def _op_of(entry: Json) -> Op[Any]:
    name = entry["op"]
    is_built_in = entry.get("built_in", name in FIRST_RELEASE_OPS or name not in USER_OPS)
    if (op := (BUILT_IN_OPS if is_built_in else USER_OPS).get(name)) is None or op.is_internal:
        raise UnsupportedError(f"there is no op called {name}; define it first if it is yours, or upgrade")
    return op

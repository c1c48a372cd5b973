"""Reductions and sorts."""

from cinn_py import ir, ops
from cinn_py.errors import DTypeError
from cinn_py.frontend.netbuilder.methods.definition import Tensor, method, plain
from cinn_py.graph.composite.layers import at_least_1d
from cinn_py.graph.nodes import Value, apply, make_node
from cinn_py.ops.definition import BUILT_IN_OPS
from cinn_py.ops.parameters import Ints, Size, normal_axis


def _offer_reduction(name: str) -> None:
    def reduction(x: Tensor, axis: Ints | None = (), keepdim: bool = False) -> Value:
        if name in ("reduce_all", "reduce_any") and x.dtype != "bool":
            raise DTypeError(f"`x` must be bool, not {x.dtype}; compare it with 0")
        return at_least_1d(apply(BUILT_IN_OPS[name], at_least_1d(x), axis or None, keepdim))

    reduction.__doc__ = f"{BUILT_IN_OPS[name].__doc__} An empty `axis` means every axis."
    method(name, dim="axis", keep_dim="keepdim")(reduction)


for _name in ("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_all", "reduce_any"):
    _offer_reduction(_name)


@method(keepdim="keep_dim")
def argmax(x: Tensor, axis: int, keep_dim: bool = False) -> Value:
    """The int32 position along `axis` of the first NaN, or else of the first largest element."""
    return at_least_1d(plain.argmax(at_least_1d(x), axis, keep_dim, "int32"))


@method(keepdim="keep_dim")
def argmin(x: Tensor, axis: int, keep_dim: bool = False) -> Value:
    """The int32 position along `axis` of the first NaN, or else of the first smallest element."""
    return at_least_1d(plain.argmin(at_least_1d(x), axis, keep_dim, "int32"))


@method(x="operand")
def sort(operand: Tensor, axis: int = -1, is_ascend: bool = True) -> Value:
    """The elements in order along `axis`. NaN is the largest."""
    return plain.reshape(plain.sort(at_least_1d(operand), axis, not is_ascend), operand.shape)


@method(x="operand")
def argsort(operand: Tensor, axis: int = -1, is_ascend: bool = True) -> list[Value]:
    """Two int32 tensors: where each element of `sort` comes from, and where each of `operand` goes. It is stable."""
    order = plain.argsort(at_least_1d(operand), axis, not is_ascend, "int32")
    return [
        plain.reshape(positions, operand.shape) for positions in (order, plain.argsort(order, axis, False, "int32"))
    ]


@method()
def top_k(x: Tensor, k: Size, axis: int = -1, largest: bool = True) -> list[Value]:
    """The `k` largest or smallest elements along `axis`, or all if there are fewer, and their int64 positions."""
    x = at_least_1d(x)
    count = ir.minimum(k, x.shape[normal_axis(axis, x.rank)])
    return list(make_node(ops.top_k, x, count, axis, largest).results)

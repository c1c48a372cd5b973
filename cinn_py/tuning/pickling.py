"""Packs a problem for the process that measures it, with the user's own code inside."""

import io
import sys
from collections.abc import Iterable
from typing import Any

import cloudpickle

from cinn_py.errors import ArgumentError
from cinn_py.graph.nodes import Node, Result
from cinn_py.ir.expr import Affine, Const, Dim, Prim, Var
from cinn_py.ir.indices import weighted_sum
from cinn_py.ir.tensor import Tensor
from cinn_py.ops import Op
from cinn_py.ops.definition import BUILT_IN_OPS


def pickled(problem: object, functions: Iterable[object]) -> bytes:
    """Pickles `problem`. The user's `functions` go by value, since another machine does not have their files."""
    modules = {getattr(function, "__module__", "") for function in functions} & sys.modules.keys()
    modules -= {*cloudpickle.list_registry_pickle_by_value(), *filter(_is_ours, modules)}
    for name in modules:
        cloudpickle.register_pickle_by_value(sys.modules[name])
    try:
        _Pickler(file := io.BytesIO()).dump(problem)
        return file.getvalue()
    except Exception as error:
        raise ArgumentError(f"cannot send the kernel to the process that measures it: {error}") from error
    finally:
        for name in modules:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Rebuilds sizes and ops instead of copying them, since sizes are interned and ops are known by identity."""

    def reducer_override(self, thing: Any) -> Any:
        match thing:
            case Const():
                return Const, (thing.value, thing.dtype)
            case Dim():
                return Dim, (thing.name, thing.hint)
            case Affine():
                return weighted_sum, (list(zip(thing.args, thing.coefficients, strict=True)), thing.constant)
            case Prim():
                return Prim, (thing.op, thing.args, thing.dtype, thing.lo, thing.hi)
            case Tensor() | Var():
                raise TypeError(f"it uses `{thing}` from outside; make its tensors and axes inside the function")
            case Node():
                return Node, (thing.op, thing.args, thing.layer)
            case Result():
                return _result, (thing.node, thing.position)
            case Op(is_built_in=True):
                return _built_in_op, (thing.name,)
        return super().reducer_override(thing)


def _is_ours(module: str) -> bool:
    return module.startswith("cinn_py.")


def _result(node: Node, position: int) -> Result:
    return node.results[position]


def _built_in_op(name: str) -> Op[Any]:
    import cinn_py.cpu  # noqa: F401 (it defines the internal ops)

    return BUILT_IN_OPS[name]

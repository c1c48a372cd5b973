"""Rewrites that keep every bit of the result."""

from cinn_py import ops
from cinn_py.graph.nodes import Node, Result, Value, apply
from cinn_py.graph.patterns import is_elementwise
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.ir import Shape
from cinn_py.ops.broadcasting import is_one
from cinn_py.ops.requirements import required

RULES = Rules()


@RULES.at(ops.reshape, ops.broadcast_to, ops.cast, ops.identity, ops.concat, required)
def drop_copies(node: Node, _: Context) -> Value | None:
    """Removes an op of one operand that can only change the shape or dtype, and changes neither."""
    (x, *others), (result,) = node.operands, node.results
    return x if not others and (x.shape, x.dtype) == (result.shape, result.dtype) else None


@RULES.at(ops.reshape)
def merge_reshapes(node: Node, _: Context) -> Value | None:
    match node.args:
        case [Result(ops.reshape, [x, _]), _]:
            return apply(ops.reshape, x, node.results[0].shape)
    return None


@RULES.at(ops.transpose)
def merge_transposes(node: Node, _: Context) -> Value | None:
    """Two permutations in a row are one permutation."""
    match node.args:
        case [Result(ops.transpose, [x, first]), second]:
            return apply(ops.transpose, x, [first[axis] for axis in second])
    return None


@RULES.at(ops.transpose)
def transpose_as_reshape(node: Node, _: Context) -> Value | None:
    """Moving only axes of extent 1 moves no element."""
    x, axes = node.args
    moved = [axis for axis in axes if not is_one(x.shape[axis])]
    return apply(ops.reshape, x, node.results[0].shape) if moved == sorted(moved) else None


@RULES.at(None)
def compute_before_reshape(node: Node, context: Context) -> Value | None:
    """Moves an element-wise op on a reshaped tensor and scalars before the reshape, to fuse with the producer."""
    if node.results[0].is_constant:
        return None
    tensors = [operand for operand in node.operands if not is_one(operand.size)]
    match tensors:
        case [Result(ops.reshape, [Result() as x, _]) as reshaped] if all(map(context.is_read_once, (reshaped, x))):
            if is_elementwise(node) and not x.is_constant and reshaped.shape == node.results[0].shape:
                args = node.arguments(lambda value: x if value is reshaped else apply(ops.reshape, value, ()))
                return apply(ops.reshape, apply(node.op, *args), reshaped.shape)
    return None


@RULES.at(ops.reshape)
def split_batch_before_matmul(node: Node, context: Context) -> Value | None:
    """Undoes PyTorch's flattening of the batch axes around a matmul, which would hide the attention pattern."""
    (product,), shape = node.operands, node.results[0].shape
    if not isinstance(product, Result) or product.op is not ops.matmul or not context.is_read_once(product):
        return None
    if len(shape) > product.rank and shape[-2:] == product.shape[-2:] and _is_stack_of_pairs(product.node):
        return _stacked_as(shape[:-2], product.node)
    return None


@RULES.at(ops.matmul)
def keep_batch_of_left_operand(node: Node, _: Context) -> Value | None:
    """Moves a flattening of the batch axes from the left operand to the result, where it does not block fusion."""
    match node.operands[0]:
        case Result(ops.reshape, [x, _]) as flat if x.rank > flat.rank and x.shape[-2:] == flat.shape[-2:]:
            if _is_stack_of_pairs(node):
                return apply(ops.reshape, _stacked_as(x.shape[:-2], node), node.results[0].shape)
    return None


def _is_stack_of_pairs(product: Node) -> bool:
    x, y = product.operands
    return x.rank > 2 and x.shape[:-2] == y.shape[:-2]


def _stacked_as(batch: Shape, product: Node) -> Value:
    return apply(ops.matmul, *(apply(ops.reshape, x, (*batch, *x.shape[-2:])) for x in product.operands))

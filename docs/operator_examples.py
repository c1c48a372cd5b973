"""The arguments of each example in operators.md. Element-wise ops that are not listed get the usual ones."""

import numpy as np


def tensor(elements):
    array = np.array(elements)
    return array.astype({"f": "float32", "i": "int32", "b": "bool"}[array.dtype.kind])


def signal(*samples):
    """[batch, positions, channels], with one of the first and of the last."""
    return tensor([[[float(sample)] for sample in samples]])


USUAL_FLOATS = (tensor([-1.5, 0.5, 2.5]), tensor([2.0, 0.5, -2.0]))
USUAL_INTEGERS = (tensor([-8, 5, 12]), tensor([1, 2, 3]))

VECTOR = tensor([3, 1, 4, 1])
MATRIX = tensor([[1, 5, 3], [4, 2, 6]])
REALS = tensor([[1.0, 2.0], [3.0, 6.0]])
FLAGS = tensor([True, True, False]), tensor([True, False, False])

EXAMPLES = {
    **dict.fromkeys(("sqrt", "rsqrt", "log", "log2", "log10", "log1p", "acosh"), (tensor([1.0, 4.0, 100.0]),)),
    **dict.fromkeys(("asin", "acos", "atanh"), (tensor([-0.5, 0.0, 1.0]),)),
    **dict.fromkeys(("is_nan", "is_finite", "is_inf"), (tensor([1.0, np.inf, np.nan]),)),
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor"), FLAGS),
    **dict.fromkeys(("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "argmax", "argmin"), (MATRIX, 1)),
    **dict.fromkeys(("reduce_mean", "logsumexp", "softmax", "log_softmax", "standardize"), (REALS, 1)),
    **dict.fromkeys(("reduce_all", "reduce_any", "logical_not"), FLAGS[:1]),
    **dict.fromkeys(("cumsum", "cumprod", "sort", "argsort"), (VECTOR, 0)),
    **dict.fromkeys(("tril", "triu", "diagonal", "flip", "unstack"), (MATRIX,)),
    **dict.fromkeys(("channels_last", "channels_first"), (tensor([[[1, 2, 3], [4, 5, 6]]]),)),
    **dict.fromkeys(("max_pool", "max_pool_positions", "avg_pool", "unfold"), (signal(1, 3, 2, 8), [2], [2])),
    **dict.fromkeys(("adaptive_max_pool", "adaptive_avg_pool"), (signal(1, 3, 8), [2])),
    **dict.fromkeys(("conv", "conv_transpose"), (signal(1, 2, 3), tensor([[[1.0]], [[10.0]]]))),
    **dict.fromkeys(("concat", "stack"), ([tensor([1, 2]), tensor([3, 4])], 0)),
    **dict.fromkeys(("random_uniform", "random_normal"), ([3],)),
    "adaptive_pool_gradient": (signal(1, 3, 8), signal(1, 10), "avg"),
    "arange": (1, 8, 3),
    "batch_norm": (REALS, tensor([2.0, 4.0]), tensor([1.0, 4.0])),
    "bitcast": (tensor([1, 258]), "uint8"),
    "broadcast_to": (tensor([1, 2]), [2, 2]),
    "cast": (tensor([-1.9, 300.0, np.nan]), "int8"),
    "cholesky": (tensor([[4.0, 2.0], [2.0, 10.0]]),),
    "clip": (USUAL_FLOATS[0], 0.0, 1.0),
    "conv_filter_gradient": (signal(1, 2, 3), signal(1, 10), [2]),
    "dequantize_linear": (np.array([-128, 0, 6], "int8"), 0.5, 2),
    "einsum": ("ij,kj->ik", MATRIX, MATRIX),
    "embedding": (REALS, tensor([1, 0, 1]), 0),
    "expand_dims": (tensor([1, 2]), [0, -1]),
    "eye": (2, 3),
    "full": ([2], 7, "int32"),
    "gather_nd": (MATRIX, tensor([[0, 1], [1, -1]])),
    "grid_sample": (signal(10, 20), tensor([[[-0.5], [0.0], [1.0]]])),
    "layout_transform": (tensor([[1, 2, 3, 4]]), "NC", "NC2c"),
    "linspace": (0, 1, 5),
    "matmul": (MATRIX, tensor([1, 0, 10])),
    "moveaxis": (MATRIX, 0, -1),
    "one_hot": (tensor([2, 0, 3]), 3),
    "pad": (VECTOR, [0], [(2, 1)], "reflect"),
    "pdist": (tensor([[0.0, 0.0], [3.0, 4.0], [3.0, 0.0]]),),
    "pool_gradient": (signal(1, 3, 8, 2), signal(1, 10), "max", [2], [2]),
    "quantize_linear": (tensor([-100.0, 0.3, 1.25]), 0.5),
    "random_fractions": (tensor(7), [3]),
    "random_integers": ([4], 0, 10),
    "repeat": (tensor([1, 2]), 2, 0),
    "reshape": (MATRIX, [-1, 2]),
    "resize": (tensor([0.0, 4.0]), 0, 4, "linear"),
    "roll": (VECTOR, [1], [0]),
    "scatter": (MATRIX, tensor([[2], [0]]), tensor([[70], [80]]), 1),
    "scatter_nd": (MATRIX, tensor([[0, 1], [0, 1]]), tensor([10, 20]), "add"),
    "scatter_slices": (MATRIX, tensor([1]), tensor([[70, 80, 90]])),
    "slice": (VECTOR, [0], [-2], [None], [-1]),
    "slice_assign": (VECTOR, tensor([70, 80]), [0], [0], [2], [2]),
    "split": (VECTOR, [1, -1]),
    "squeeze": (tensor([[[1], [2]]]),),
    "stretch": (tensor([1, 2]), [2, 2]),
    "strided_slice": (VECTOR, [0], [0], [2], [2]),
    "take": (MATRIX, tensor([-1, 0]), 1),
    "take_along_axis": (MATRIX, tensor([[1], [2]]), 1),
    "tile": (tensor([1, 2]), [2]),
    "top_k": (VECTOR, 3),
    "transpose": (MATRIX, [1, 0]),
    "triangular_solve": (tensor([[2.0, 0.0], [1.0, 4.0]]), tensor([[2.0], [9.0]])),
    "where": (FLAGS[0], tensor([1, 2, 3]), 0),
}

"""The `attention` op against NumPy, in both forms of its kernel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cinn_py as cinn
from cinn_py import ir
from cinn_py.cpu.flash_attention import flash_attention, visible_keys
from cinn_py.cpu.gemm import pack_matrix
from cinn_py.graph.nodes import apply, make_node
from cinn_py.ops.attending import attention
from tests.ops.test_definitions import unscheduled

random = np.random.default_rng(0)


def reference(q, k, v, mask, causal):
    k, v = (np.repeat(x.astype("float64"), q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = 0.3 * q.astype("float64") @ k.swapaxes(2, 3) + (0 if mask is None else mask)
    scores = np.where(np.tri(*scores.shape[2:], dtype=bool) | (not causal), scores, -np.inf)
    powers = np.exp(scores - np.maximum(scores.max(3, keepdims=True, initial=-np.inf), -1e300))
    return powers @ v / np.maximum(powers.sum(3, keepdims=True), 1e-300)


def sample(queries, keys, mask_rows, dtype):
    """The mask hides a run of keys at each end, some between them, and all from the last row of the last sequence."""
    shapes = (2, 4, queries, 20), (2, 2, keys, 20), (2, 2, keys, 9)
    arrays = [random.standard_normal(shape).astype(dtype) for shape in shapes]
    if mask_rows is None:
        return [*arrays, None]
    mask = random.standard_normal((2, 1, queries if mask_rows else 1, keys)).astype("float32")
    mask[mask < -0.5] = mask[..., : keys // 3] = mask[..., keys - keys // 5 :] = mask[-1, :, -1:] = -np.inf
    return [*arrays, mask]


def compiled(mask_rows, causal, dtype):
    b, queries, keys = cinn.Builder(), ir.Dim("queries", 40), ir.Dim("keys")
    shapes = {"q": (2, 4, queries, 20), "k": (2, 2, keys, 20), "v": (2, 2, keys, 9)}
    operands = [b.input(name, shape, dtype) for name, shape in shapes.items()]
    mask = None if mask_rows is None else b.input("mask", (2, 1, queries if mask_rows else 1, keys), "float32")
    return cinn.compile(b.build([("y", apply(attention, *operands, mask, 0.3, causal))]), threads=2)


@pytest.mark.parametrize(
    ("mask_rows", "causal", "dtype", "tolerance"),
    [(True, False, "float32", 2e-6), (False, True, "float64", 1e-13), (None, True, "float16", 2e-3)],
)
def test_any_number_of_queries_and_keys(mask_rows, causal, dtype, tolerance):
    executable = compiled(mask_rows, causal, dtype)
    for queries, keys in [(1, 1), (1, 200), (4, 49), (5, 3), (49, 48), (101, 150), (3, 0), (9, 0), (0, 5)]:
        arrays = sample(queries, keys, mask_rows, dtype)
        (y,) = executable(*(x for x in arrays if x is not None))
        assert_allclose(y, reference(*arrays, causal), rtol=0, atol=tolerance)


@pytest.mark.parametrize("queries", [1, 20])
def test_hidden_keys_at_the_ends_are_never_read_and_a_visible_nan_spreads(queries):
    executable, (q, k, v, mask) = compiled(True, False, "float32"), sample(queries, 150, True, "float32")
    mask[0, :, :, 70] = 0
    expected = reference(q, k, v, mask, False)
    for x in k, v:
        x[:, :, :50] = x[:, :, 120:] = np.nan
    k[0, 0, 70, 0] = expected[0, :2] = np.nan
    assert_allclose(executable(q, k, v, mask)[0], expected, rtol=0, atol=2e-6)


def interpreted(op, *args):
    """The interpreter refuses any access outside a tensor, or before a write."""
    arrays = [arg for arg in args if isinstance(arg, np.ndarray)]
    return ir.interpret(unscheduled(make_node(op, *args).traced, []), *arrays)


def test_the_plain_definition():
    q, k, v, mask = (x[:1, :2] for x in sample(2, 4, True, "float32"))
    (y,) = interpreted(attention, q, k, v, mask, 0.3, True)
    assert_allclose(y, reference(q, k, v, mask, True), rtol=0, atol=2e-6)


@pytest.mark.parametrize("queries", [1, 5])
def test_partial_vectors_and_tiles_stay_inside_their_tensors(queries):
    *operands, mask = (x[:1, :1] for x in sample(queries, 7, True, "float32"))
    q, k, v = (x[..., :3] for x in operands)
    mask[..., -1] = 0
    (panels,), bounds = interpreted(pack_matrix, mask.swapaxes(2, 3), 4), interpreted(visible_keys, mask)
    (y,) = interpreted(flash_attention, q, k, v, mask, panels, *bounds, 0.3, False, 2, 4, 2)
    assert_allclose(y.swapaxes(1, 2), reference(q, k, v, mask, False), rtol=0, atol=2e-6)

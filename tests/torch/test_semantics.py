"""An imported op raises, rounds and overflows where eager mode does, and an export keeps its guards."""

import io

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional
from torch.utils._pytree import tree_leaves

import cinn_py as cinn
from tests.torch.test_backend import compiled
from tests.torch.test_exported import check, imported

STRICT = {
    "index_select": lambda x, i: x.index_select(1, i),
    "gather": lambda x, i: functional.nll_loss(x, i),
    "scatter_add": lambda x, i: x.scatter_add(1, i[:, None], x),
    "index_add": lambda x, i: x.index_add(0, i, x),
    "index_copy": lambda x, i: x.clone().index_copy_(0, i, x),
    "embedding": lambda x, i: functional.embedding(i, x)[0],
    "embedding_bag": lambda x, i: functional.embedding_bag(i[None], x),
    "offsets": lambda x, i: functional.embedding_bag(torch.tensor([0, 1, 2]), x, i.flip(0).abs() * (i[2] < 0)),
    "max_unpool2d": lambda x, i: functional.max_unpool1d(x[:2], i.expand(2, 3), 2),
    "binary_cross_entropy": lambda x, i: functional.binary_cross_entropy(i / 4, x[0]),
    "floor_divide": lambda x, i: i // (i + 1),
    "remainder": lambda x, i: 7 % (i + 1),
}


def test_elements_that_eager_mode_refuses_are_refused():
    def function(x, *indices):
        return [*(op(x, i) for op, i in zip(STRICT.values(), indices, strict=True)), x.index_fill(0, indices[0] - 3, 7)]

    x, good, bad = torch.rand(3, 3), torch.tensor([0, 1, 2]), torch.tensor([0, 1, -1])
    indices = [good.clone() for _ in STRICT]
    executable = cinn.compile(imported(function, x, *indices))
    check(function, x, *indices, executable=executable)
    for name, op in STRICT.items():
        with pytest.raises((IndexError, RuntimeError)):
            op(x, bad)
        with pytest.raises(cinn.OutOfRangeError, match=name):
            executable(x, *(bad if other == name else good for other in STRICT))


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: x.masked_fill(x > 0, -1e9), torch.float16),
        (lambda x: x.clamp(max=300), torch.uint8),
        (lambda x: x.new_full((2,), 2**40), torch.int32),
        (lambda x: x**-1, torch.int64),
    ],
)
def test_numbers_that_eager_mode_refuses_are_refused(function, dtype):
    x = torch.ones(3, dtype=dtype)
    with pytest.raises(RuntimeError, match=r"overflow|negative"):
        function(x)
    with pytest.raises(cinn.ArgumentError, match=r"overflow|negative"):
        imported(function, x)


def test_an_assertion_is_checked_when_nothing_is_computed():
    run = compiled(lambda x: torch._assert_async(x.sum() > 0, "the sum must be positive") or x[0])
    assert run(torch.ones(2)) == 1
    with pytest.raises(cinn.CinnError, match="must be positive"):
        run(-torch.ones(2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_round_as_in_eager_mode(dtype):
    def function(x, ones, zeros):
        numbers = [x % 0.3, x.fmod(0.3), x - 0.3, x * 0.3, x // 0.3, 1.01**x, x.div(x * 0 + 0.3, rounding_mode="trunc")]
        totals = [x.scatter_add(0, zeros, ones), x.scatter_reduce(0, zeros, ones, "mean")]
        return *numbers, *totals, x[:, None].index_add(0, zeros, ones[:, None])

    tensors = (torch.arange(1, 33) * 0.3).to(dtype), torch.ones(2100, dtype=dtype), torch.zeros(2100, dtype=torch.long)
    ours, eager = cinn.compile(imported(function, *tensors))(*tensors), function(*tensors)
    assert [y.astype("float32").tolist() for y in ours] == [y.tolist() for y in eager]
    assert tensors[0].untyped_storage().resizable()


def test_results_that_fit_do_not_overflow_on_the_way():
    def function(x, powers):
        spreads = x.std(1), torch.std_mean(x, 1)
        return spreads, x.ldexp(powers[:, None]), x.double().ldexp(powers[:, None] * 7), (-x[1] * 1e30).byte()

    x, powers = torch.tensor([[1e30, -3e30, 4e30], [2e-30, 5e-30, -1e-30]]), torch.tensor([-160, 150])
    ours = cinn.compile(imported(function, x, powers))(x, powers)
    torch.testing.assert_close([*map(torch.from_numpy, ours)], tree_leaves(function(x, powers)), rtol=1e-6, atol=0)


class Branching(nn.Module):
    def forward(self, *rows, named):
        n, m = rows[0].shape[0], named["x"].shape[0]
        return rows[0] + 1 if (n % 3 == 0) | (n == 4) and n > m else named["x"]


@pytest.mark.parametrize(("is_saved", "strict"), [(False, False), (True, False), (True, True)])
def test_the_guards_of_an_export_are_checked(is_saved, strict):
    free = {"rows": ({0: Dim.AUTO},), "named": {"x": {0: Dim.AUTO}}}
    arguments = (torch.ones(6),), {"named": {"x": torch.ones(3)}}
    exported = torch.export.export(Branching(), *arguments, dynamic_shapes=free, strict=strict)
    if is_saved:
        torch.export.save(exported, file := io.BytesIO())
        exported = torch.export.load(io.BytesIO(file.getvalue()))
    executable = cinn.compile(cinn.from_torch(exported))
    for n, m in [(9, 5), (4, 2)]:
        assert executable(torch.ones(n), torch.ones(m))[0].tolist() == [2] * n
    for n, m in [(7, 3), (6, 8)]:
        with pytest.raises(cinn.ShapeError, match="exported for"):
            executable(torch.ones(n), torch.ones(m))


def test_dimensions_keep_their_names():
    free = {0: Dim("batch"), 1: 2 * Dim("pairs", max=9)}
    program = imported(lambda x: x + 1, torch.ones(3, 4), free=(free,))
    assert program.inputs[0].shape == ("batch", "2*pairs")
    with pytest.raises(cinn.ShapeError, match="pairs <= 9"):
        cinn.compile(program)(torch.ones(3, 20))


def test_what_is_no_tensor_is_refused():
    with pytest.raises(cinn.UnsupportedError, match="string 'done'"):
        imported(lambda x: (x, "done"), torch.ones(2))
    with pytest.raises(cinn.UnsupportedError, match="side effects"):
        imported(lambda x: torch.ops.aten._print("at work") or x + 1, torch.ones(2))

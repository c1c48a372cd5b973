"""Add an op from a file of your own: its compute, its NetBuilder method, its Paddle converter and its test.

python tutorials/add_an_op.py

The op is Paddle's `renorm`: each slice along an axis whose p-norm is above a limit is scaled down to that limit.
"""

import numpy as np

import cinn_py as cinn
from cinn_py import Builder, Value, ir
from cinn_py.frontend import PaddleModelConvertor
from cinn_py.frontend.paddle import Call, converter
from cinn_py.ops import op
from cinn_py.ops.parameters import Axis, Floats


# 1. The compute. An op is one function that states its mathematics. Its annotations check the arguments before it
#    runs: `Floats` refuses integers, and `Axis` turns -1 into the last axis. The shape and dtype of the result, how
#    it fuses with its neighbours, and its vectorised, threaded schedule all follow from the function.
@op
def renorm(x: Floats, p: float, axis: Axis, max_norm: float) -> ir.Tensor:
    """`x`, with each slice along `axis` scaled down to a `p`-norm of at most `max_norm`."""
    ir.require(p > 0, f"`p` must be positive, not {p}")
    within = [ir.reduce_axis(extent) for other, extent in enumerate(x.shape) if other != axis]

    def factor(i: ir.Expr) -> ir.Expr:
        element = x[(*within[:axis], i, *within[axis:])]
        norm = ir.pow(ir.sum(ir.pow(abs(element), p), within), 1 / p)
        return ir.select(norm > max_norm, max_norm / norm, 1)

    factors = ir.compute([x.shape[axis]], factor, name="factors")
    return ir.compute(x.shape, lambda *at: x[at] * factors[at[axis]], name="renorm")


# 2. The NetBuilder method. There is nothing to write: `@op` made it, with the function's name and parameters.
def compiled(shape: list[ir.Extent], dtype: str, p: float, axis: int) -> cinn.Executable:
    b = cinn.NetBuilder("renorm")
    b.renorm(b.create_input(dtype, shape, "x"), p, axis, max_norm=2.0)
    return cinn.compile(b.build())


# 3. The Paddle converter. One serves both file formats, and `cinn.load_paddle_model` uses it from here on, in place
#    of any built-in one. An attribute that it does not read makes the importer refuse the op, so none is ignored.
@converter("renorm", into="renorm")
def convert_renorm(b: Builder, call: Call) -> Value:
    return b.renorm(call.x, call.attribute("p"), call.integer("axis"), call.attribute("max_norm"))


# 4. The tests, against a reference that shares no code with the op. pytest finds them too.
def reference(x: np.ndarray, p: float, axis: int, max_norm: float) -> np.ndarray:
    slices = [part * min(1, max_norm / np.linalg.norm(part.ravel(), p)) for part in np.moveaxis(x, axis, 0)]
    return np.stack(slices, axis)


def test_against_numpy() -> None:
    rng = np.random.default_rng(0)
    for dtype, p, axis, tolerance in [("float32", 2.0, 0, 1e-5), ("float64", 1.5, -1, 1e-12)]:
        executable = compiled([ir.Dim("rows"), 9], dtype, p, axis)
        for rows in (1, 17):
            x = rng.uniform(-1.2, 1.2, (rows, 9)).astype(dtype)
            np.testing.assert_allclose(executable(x)[0], reference(x, p, axis, 2.0), rtol=tolerance)


def test_as_a_paddle_op() -> None:
    convertor, x = PaddleModelConvertor(), np.float32([[3, 4], [0.3, 0.4]])
    convertor.create_input("float32", x.shape, "x")
    convertor.append_op("renorm", {"X": ["x"]}, {"Out": ["y"]}, {"p": 2.0, "axis": 0, "max_norm": 1.0})
    np.testing.assert_allclose(cinn.compile(convertor())(x)[0], [[0.6, 0.8], [0.3, 0.4]], rtol=1e-6)


def test_a_wrong_axis_is_refused() -> None:
    with np.testing.assert_raises_regex(cinn.ShapeError, r"renorm\(x: float32\[4, 9\].*axis 2 is out of range"):
        compiled([4, 9], "float32", 2.0, axis=2)


if __name__ == "__main__":
    for test in (test_against_numpy, test_as_a_paddle_op, test_a_wrong_axis_is_refused):
        test()
        print(f"{test.__name__} passed")

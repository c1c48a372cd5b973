"""What an executable accepts as input, and what it says about the rest."""

import array
import pickle

import numpy as np
import pytest

from cinn_py.errors import AllocationError, ArgumentError, DTypeError, ShapeError
from cinn_py.runtime.executable import Executable
from cinn_py.specs import DTYPE_NAMES, TensorSpec, numpy_dtype
from tests.runtime import images

MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4)


class HasArray:
    def __array__(self, dtype=None, copy=None):
        return MATRIX


class HasDLPack:
    def __dlpack__(self, **options):
        return MATRIX.__dlpack__(**options)

    def __dlpack_device__(self):
        return MATRIX.__dlpack_device__()


class Subclass(np.ndarray):
    pass


def unaligned(values):
    return np.frombuffer(b"\0" + values.tobytes(), values.dtype, offset=1).reshape(values.shape)


@pytest.fixture
def pair():
    """Takes a: [n, 3] and b: [n, 2n] for n up to 5, and returns their first elements."""
    prepare = """
      %twice = mul i64 %n, 2
      %fits = icmp sle i64 %n, 5
      br i1 %fits, label %fine, label %refuse
    refuse:
      call void @fail(ptr %context, i64 1, i64 %n, i64 5)
      ret void
    fine:"""
    run = """
      %first = load i64, ptr %a
      %second = load i64, ptr %b
      call void @set(ptr %y, i64 0, i64 %first)
      call void @set(ptr %y, i64 1, i64 %second)"""
    inputs = [TensorSpec("a", ("n", 3), "int64"), TensorSpec("b", ("n", "=twice"), "int64")]
    faults = (images.Fault("shape", "pool takes {extent} rows, not {value}"),)
    return Executable(images.make_image(inputs, [TensorSpec("y", (2,), "int64")], run, prepare=prepare, faults=faults))


@pytest.mark.parametrize("dtype", DTYPE_NAMES)
def test_every_dtype_passes_through(dtype):
    x = np.arange(10).astype(numpy_dtype(dtype))
    exe = Executable(images.copy(dtype))
    for value in (x, x[::2], unaligned(x), pickle.loads(pickle.dumps(x))):
        (y,) = exe(value)
        assert y.dtype == x.dtype
        assert y.tobytes() == value.tobytes()


@pytest.mark.parametrize(
    "value",
    [
        np.asfortranarray(MATRIX),
        MATRIX[::-1, ::-1].copy()[::-1, ::-1],
        np.repeat(MATRIX, 2, axis=1)[:, ::2],
        np.broadcast_to(MATRIX, MATRIX.shape),
        unaligned(MATRIX),
        MATRIX.astype(MATRIX.dtype.newbyteorder()),
        MATRIX.view(Subclass),
        MATRIX.tolist(),
        MATRIX.astype(int).tolist(),
        list(MATRIX),
        MATRIX.data,
        HasArray(),
        HasDLPack(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_layout_or_container_gives_the_same_result(value):
    exe = Executable(images.copy(shape=("m", "n")))
    exe(np.zeros_like(MATRIX))  # a plan for this shape must not let other layouts through unconverted
    (y,) = exe(value)
    assert type(y) is np.ndarray
    np.testing.assert_array_equal(y, MATRIX, strict=True)


@pytest.mark.parametrize("value", [np.array(2.5, np.float32), np.float32(2.5), 2.5])
def test_scalars(value):
    (y,) = Executable(images.copy(shape=()))(value)
    assert (y.shape, y) == ((), 2.5)


def test_empty_arrays():
    assert Executable(images.copy(shape=("m", "n")))(np.empty((0, 10**9), np.float32))[0].shape == (0, 10**9)
    assert Executable(images.copy("int32"))([])[0].shape == (0,)


def test_long_long_is_int64():
    assert Executable(images.copy("int64"))(np.array([7], np.longlong))[0] == 7


@pytest.mark.parametrize(
    "value", [np.ones(2), np.ones(2, np.int32), [np.float64(1)], array.array("d", [1]), np.array(["a"]), [1j]]
)
def test_a_dtype_is_never_converted(value):
    exe = Executable(images.copy())
    exe(np.ones(2, np.float32))
    with pytest.raises(DTypeError, match=r"input 'x' must be float32, not \w+; convert it with \.astype\('float32'\)"):
        exe(value)


@pytest.mark.parametrize(("dtype", "value"), [("int32", [1, 2.5]), ("bool", [True, 2])])
def test_python_numbers_must_be_of_the_right_kind(dtype, value):
    with pytest.raises(DTypeError, match=f"input 'x' must be {dtype}"):
        Executable(images.copy(dtype))(value)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("uint8", [-1]), ("int8", [200]), ("float32", [1e300]), ("float32", [[1], [2, 3]])]
    + [("float32", value) for value in (None, "x.npy", [{"x": MATRIX}])],
)
def test_values_that_make_no_array_of_the_dtype(dtype, value):
    with pytest.raises(ArgumentError, match="input 'x'"):
        Executable(images.copy(dtype))(value)


def test_a_view_too_large_to_copy():
    with pytest.raises(AllocationError, match="input 'x'"):
        Executable(images.copy())(np.broadcast_to(np.float32(0), 2**58))


def test_inputs_go_by_position_or_name(pair):
    a, b = np.full((1, 3), 1), np.full((1, 2), 2)
    for (y,) in (pair(a, b), pair(a, b=b), pair(b=b, a=a)):
        assert y.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("count", "names", "message"),
    [
        (0, "", "no value was given for 'a', 'b'"),
        (1, "", "no value was given for 'b'"),
        (3, "", r"too many inputs \(3 for 2\)"),
        (2, "self", "no input is named 'self'"),
        (1, "a", "input 'a' was given both by position and by name"),
    ],
)
def test_wrong_count_or_name(pair, count, names, message):
    with pytest.raises(ArgumentError, match=message + r": the inputs are a: int64\[n, 3\]; b"):
        pair(*[MATRIX] * count, **dict.fromkeys(names.split(), MATRIX))


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ((3,), (1, 2), r"'a' has shape \[3\], but must have shape \[n, 3\], of rank 2"),
        ((1, 4), (1, 2), r"'a' has shape \[1, 4\], but must have shape \[n, 3\]"),
        ((1, 3), (2, 4), r"n is 1 on axis 0 of input 'a' .* but 2 on axis 0 of input 'b'"),
        ((2, 3), (2, 5), r"'b' has shape \[2, 5\], .* which is \[2, 4\] for n = 2"),
        ((6, 3), (6, 12), r"pool takes 5 rows, not 6 \(input 'a' has shape \[6, 3\], 'b' has shape \[6, 12\]\)"),
    ],
)
def test_wrong_shapes(pair, a, b, message):
    with pytest.raises(ShapeError, match=message):
        pair(np.zeros(a, np.int64), np.zeros(b, np.int64))

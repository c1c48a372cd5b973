"""The Builder's methods in the spelling that Paddle and PyTorch share."""

import functools

import numpy as np

from cinn_py.ir.dtypes import FLOATS, HALVES
from tests.fuzzing.front_ends import FrontEnd
from tests.fuzzing.reference import TAKE_NUMBERS

_OTHER_NAMES = {"negative": "neg", "hard_swish": "hardswish"}
_PAD_MODES = {"edge": "replicate", "wrap": "circular"}


class Framework(FrontEnd):
    """Left out is what a framework defines otherwise, such as integer division by 0 and where `ceil_mode` ends."""

    lacks = frozenset(["updates", "floor_divide", "remainder"])
    takes_any_size = False

    def spells(self, name, *args):
        match name, *args:
            case "max_pool" | "avg_pool", x, window, _, paddings, ceil_mode, _:
                is_even = all(a == b <= n // 2 for n, (a, b) in zip(window, paddings, strict=True))
                return is_even and not ceil_mode and x.dtype in FLOATS
            case "conv_transpose", _, _, _, paddings, *_:
                return all(before == after for before, after in paddings)
            case "cumsum", _, _, exclusive, _:
                return not exclusive
            case "pad", x, axes, _, "'wrap'", _:  # PyTorch wraps around at most once.
                return x.dtype in FLOATS and all(isinstance(x.shape[axis], int) and x.shape[axis] > 2 for axis in axes)
            case "pad", x, _, _, mode, _:
                return x.dtype in FLOATS or mode == "'constant'"
            case "cast", x, dtype:  # The frameworks leave a float beyond the integers undefined.
                return x.dtype not in FLOATS or "int" not in dtype
        return True


class Spelling:
    """Subclasses give `library` and `functional`, and the ops in which the two differ."""

    def __getattr__(self, name):
        spelled = _OTHER_NAMES.get(name, name)
        function = getattr(self.library, spelled, None) or getattr(self.functional, spelled)
        return functools.partial(self._with_numbers, function) if name in TAKE_NUMBERS else function

    def _with_numbers(self, function, *args):
        """The reference rounds a number to the dtype of the tensor beside it."""
        like = [x for x in args if not isinstance(x, int | float)][-1]
        return function(
            *(self.library.full([], x, dtype=like.dtype) if isinstance(x, int | float) else x for x in args)
        )

    def constant(self, array):
        array = np.asarray(array)
        if array.dtype.name in HALVES:
            return self.cast(self.tensor_of(array.astype("float32")), array.dtype.name)
        return self.tensor_of(array)

    def gelu(self, x, approximate):
        return self.functional.gelu(x, approximate="tanh" if approximate else "none")

    def hard_swish(self, x, slope, offset):
        return self.functional.hardswish(x)

    def channels_first(self, x):
        return self.library.moveaxis(x, -1, 1)

    def channels_last(self, x):
        return self.library.moveaxis(x, 1, -1)

    def expand_dims(self, x, axis):
        return x.unsqueeze(axis)

    def repeat(self, x, repeats, axis):
        return self.library.repeat_interleave(x, repeats, axis)

    def take(self, x, index, axis):
        return self.library.index_select(x, **{self.axis_keyword: axis}, index=index % x.shape[axis])

    def scatter_slices(self, x, index, updates, axis, _):
        rows, updates = (self.library.moveaxis(y, axis, 0) for y in (x, updates))
        return self.library.moveaxis(self.library.index_put(rows, (index,), updates), 0, axis)

    def pad(self, x, axes, paddings, mode, value):
        for axis, pair in zip(axes, paddings, strict=True):
            moved = self.library.moveaxis(x, axis, -1)
            *outer, extent = self.shape(moved)
            rows = self.functional.pad(
                moved.flatten(0, -2).unsqueeze(0) if outer else moved.reshape([1, 1, extent]),
                list(pair),
                _PAD_MODES.get(mode, mode),
                value if mode == "constant" else 0,
            )
            x = self.library.moveaxis(rows.reshape([*outer, self.shape(rows)[-1]]), -1, axis)
        return x

    def reduce_sum(self, x, axes, keepdims):
        return self.library.sum(x, axes, keepdim=keepdims, dtype=x.dtype)

    def reduce_mean(self, x, axes, keepdims):
        return self.library.mean(x, axes, keepdims)

    def reduce_max(self, x, axes, keepdims):
        return self.library.amax(x, axes, keepdims)

    def reduce_min(self, x, axes, keepdims):
        return self.library.amin(x, axes, keepdims)

    def reduce_any(self, x, axes, keepdims):
        return self.library.any(self.cast(x, "bool"), axes, keepdims)

    def argmax(self, x, axis, keepdims, _):
        return self.library.argmax(self.cast(x, "int32") if x.dtype == self.library.bool else x, axis, keepdims)

    def cumsum(self, x, axis, _, reverse):
        sums = self.library.cumsum(x.flip([axis]) if reverse else x, axis, dtype=x.dtype)
        return sums.flip([axis]) if reverse else sums

    def argsort(self, x, axis, descending):
        return self.library.argsort(x, **{self.axis_keyword: axis}, descending=descending, stable=True)

    def softmax(self, x, axes):
        return self._on_rows(x, axes, lambda rows: self.functional.softmax(rows, -1))

    def log_softmax(self, x, axes):
        return self._on_rows(x, axes, lambda rows: self.functional.log_softmax(rows, -1))

    def standardize(self, x, axes, epsilon):
        return self._on_rows(x, axes, lambda rows: self.layer_norm(rows, epsilon))

    def _on_rows(self, x, axes, function):
        last = list(range(-len(axes), 0))
        moved = self.library.moveaxis(x, list(axes), last)
        return self.library.moveaxis(function(moved.flatten(last[0])).reshape(self.shape(moved)), last, list(axes))

    def batch_norm(self, x, mean, variance, scale, bias, epsilon, axis):
        y = self.functional.batch_norm(
            self.library.moveaxis(x, axis, 1), mean, variance, scale, bias, False, 0, epsilon
        )
        return self.library.moveaxis(y, 1, axis)

    def conv(self, x, w, strides, paddings, dilations, groups):
        w = self.library.moveaxis(w, [-1, -2], [0, 1])
        if any(before != after for before, after in paddings):
            x, paddings = self.pad(x, range(1, x.ndim - 1), paddings, "constant", 0), [(0, 0)] * len(paddings)
        return self._windowed("conv{}d", x, w, None, strides, _befores(paddings), dilations, groups)

    def conv_transpose(self, x, w, strides, paddings, dilations, groups, extras):
        *window, inputs, outputs = w.shape
        w = self.library.moveaxis(w.reshape([*window, inputs, groups, outputs // groups]), [-2, -3, -1], [0, 1, 2])
        settings = {"stride": strides, "padding": _befores(paddings), "output_padding": extras, "dilation": dilations}
        return self._windowed(self.conv_transpose_name, x, w.flatten(0, 1), groups=groups, **settings)

    def max_pool(self, x, window, strides, paddings, *_):
        return self._windowed("max_pool{}d", x, window, strides, _befores(paddings))

    def avg_pool(self, x, window, strides, paddings, _, count_padding):
        return self._windowed("avg_pool{}d", x, window, strides, _befores(paddings), **self.counting(count_padding))

    def adaptive_avg_pool(self, x, sizes):
        return self._windowed("adaptive_avg_pool{}d", x, sizes if len(sizes) > 1 else sizes[0])

    def _windowed(self, name, x, *args, **named):
        function = getattr(self.functional, name.format(x.ndim - 2))
        return self.channels_last(function(self.channels_first(x), *args, **named))


def _befores(paddings):
    return [before for before, _ in paddings]

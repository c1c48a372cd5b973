"""Convolutions over any number of spatial axes.

Data is [batch, *spatial, channels] and filters are [*window, input channels per group, output channels].
These are the plain definitions; `cinn_py/cpu/` replaces them with faster forms.
"""

from cinn_py import ir
from cinn_py.errors import ShapeError
from cinn_py.ir import Expr, Tensor
from cinn_py.ops.broadcasting import same_dtype, widen
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Floats, Ints, Paddings, Sizes
from cinn_py.ops.reducing import accurate_sum
from cinn_py.ops.windows import WindowAxis, per_axis, taps_of, under_window, window_axes


def _outputs_per_group(x: Tensor, w: Tensor, groups: int) -> int:
    same_dtype(x, w)
    if x.rank != w.rank or x.rank < 3:
        raise ShapeError(f"data and filters need the same rank, 3 or more, not {x.rank} and {w.rank}")
    inputs, outputs = w.shape[-2:]
    if groups < 1 or not isinstance(outputs, int) or outputs % groups:
        raise ShapeError(f"{outputs} output channels do not make {groups} equal groups of a known size")
    ir.require(x.shape[-1] == inputs * groups, f"the data has {x.shape[-1]} channels, the filters {inputs * groups}")
    return max(outputs // groups, 1)


@op
def conv(
    x: Floats, w: Floats, strides: Ints = (1,), paddings: Paddings = ((0, 0),), dilations: Ints = (1,), groups: int = 1
) -> Tensor:
    """Cross-correlation of channels-last data with filters of [*window, inputs per group, outputs]."""
    per_group = _outputs_per_group(x, w, groups)
    axes = window_axes(x.shape, w.shape[:-2], strides, paddings, dilations)
    taps, c = taps_of(axes), ir.reduce_axis(w.shape[-2], "c")

    def element(*at: Expr) -> Expr:
        value, inside = under_window(x, axes, at[:-1], taps, at[-1] // per_group * w.shape[-2] + c)
        return accurate_sum(widen(value) * widen(w[(*taps, c, at[-1])]), [*taps, c], inside).astype(x.dtype)

    return ir.compute((x.shape[0], *(axis.count() for axis in axes), w.shape[-1]), element, "conv")


@op
def conv_transpose(
    x: Floats,
    w: Floats,
    strides: Ints = (1,),
    paddings: Paddings = ((0, 0),),
    dilations: Ints = (1,),
    groups: int = 1,
    output_paddings: Sizes = (0,),
) -> Tensor:
    """Each input element adds a filter's worth to the output: the gradient of `conv`. Layouts are as there."""
    per_group = _outputs_per_group(x, w, groups)
    axes = window_axes(x.shape, w.shape[:-2], strides, paddings, dilations)
    taps, c = taps_of(axes), ir.reduce_axis(w.shape[-2], "c")
    extras = per_axis("output_paddings", output_paddings, len(axes))
    extents = [(a.extent - 1) * a.stride + a.span - a.before - a.after + n for a, n in zip(axes, extras, strict=True)]
    ir.require(ir.all_of(extent > 0 for extent in extents), "the padding leaves no output")

    def element(*at: Expr) -> Expr:
        spread = [i + a.before - tap * a.dilation for a, i, tap in zip(axes, at[1:-1], taps, strict=True)]
        sources = [i // a.stride for a, i in zip(axes, spread, strict=True)]
        on_grid = ir.all_of(i % a.stride <= 0 for a, i in zip(axes, spread, strict=True))
        product = widen(x[(at[0], *sources, at[-1] // per_group * w.shape[-2] + c)]) * widen(w[(*taps, c, at[-1])])
        return accurate_sum(product, [*taps, c], on_grid & ir.all_of(map(WindowAxis.holds, axes, sources))).astype(
            x.dtype
        )

    return ir.compute((x.shape[0], *extents, w.shape[-1]), element, "conv_transpose")

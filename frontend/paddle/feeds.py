"""The free dimensions of a model's inputs: their names, and the sizes that kernels are tiled for by default."""

from collections.abc import Sequence
from dataclasses import dataclass

from cinn_py import ir
from cinn_py.errors import UnsupportedError
from cinn_py.frontend.paddle.model import Variable
from cinn_py.graph.nodes import depends_on_data, dims_in

_BATCH = ("batch", 1)
_IMAGE = (("height", 224), ("width", 224))
_AXES_BY_RANK = {
    1: (_BATCH,),
    2: (_BATCH, ("length", 128)),
    3: (_BATCH, ("length", 128), ("width", 128)),
    4: (_BATCH, ("channels", 3), *_IMAGE),
    5: (_BATCH, ("channels", 3), ("depth", 16), *_IMAGE),
}
_CHANNELS_LAST = (_BATCH, *_IMAGE, ("channels", 3))
_OTHER_HINT = 16


@dataclass
class RankGuesses:
    """Decides whether `squeeze` drops a free axis. A program has one rank, so each call then checks the decision."""

    hinted: frozenset[ir.Dim] = frozenset()
    """The dimensions whose hints the user gave."""
    follows_default_hints: bool = True
    has_kept_an_axis: bool = False
    """Whether an axis was kept because of a default hint, which the rest of the model may contradict."""

    def is_dropped(self, extent: ir.Expr, is_listed: bool) -> bool:
        if self.hinted.issuperset(dims_in([extent])):
            return ir.estimate(extent) == 1
        if not is_listed:
            raise UnsupportedError("without axes, the rank of its result depends on the free dimensions; give `hints=`")
        # If the model squeezes an input's own axis by name, that outweighs a default hint.
        if isinstance(extent, ir.Dim) or depends_on_data([extent]) or not self.follows_default_hints:
            return True
        self.has_kept_an_axis |= ir.estimate(extent) != 1
        return ir.estimate(extent) == 1


def feed_shapes(feeds: Sequence[Variable]) -> dict[str, ir.Shape]:
    """Files do not say which free dimensions are equal, so each gets a Dim of its own."""
    needs_prefix = sum(None in feed.dims for feed in feeds) > 1
    return {feed.name: _feed_shape(feed, f"{feed.name}_" if needs_prefix else "") for feed in feeds}


def _feed_shape(feed: Variable, prefix: str) -> ir.Shape:
    rank = len(feed.dims)
    if rank == 4 and feed.dims[1] is None and feed.dims[3] is not None:
        axes = list(_CHANNELS_LAST)
    else:
        axes = list(_AXES_BY_RANK.get(rank) or [_BATCH, *((f"axis{axis}", _OTHER_HINT) for axis in range(1, rank))])
    columns = zip(feed.dims, axes, strict=False)
    return tuple(ir.Dim(prefix + name, hint) if size is None else size for size, (name, hint) in columns)

"""Graphs as `torch.export` captures them."""

import torch
from torch.fx.experimental.symbolic_shapes import is_concrete_int

import cinn_py as cinn
from tests.fuzzing.frameworks import Framework, Spelling
from tests.fuzzing.graphs import scope_of
from tests.fuzzing.growing import builder_scope


class TorchSpelling(Spelling):
    library, functional = torch, torch.nn.functional
    axis_keyword, conv_transpose_name = "dim", "conv_transpose{}d"
    tensor_of, transpose = staticmethod(torch.tensor), staticmethod(torch.permute)

    def __init__(self, inputs):
        self.inputs = inputs

    def input(self, name, shape, dtype):
        return self.inputs[name]

    def shape(self, x):
        return x.shape

    def cast(self, x, dtype):
        return x.to(getattr(torch, dtype))

    def slice(self, x, axes, *bounds):
        for axis, start, stop, step in zip(axes, *bounds, strict=True):
            if step < 0:
                x, (start, stop) = x.flip([axis]), (None if at is None else -1 - at for at in (start, stop))
            x = x[(*[slice(None)] * axis, slice(start, stop, abs(step)))]
        return x

    def equal(self, x, y):
        return x == y

    def sort(self, x, axis, descending):
        return torch.sort(x, axis, descending).values

    def layer_norm(self, rows, epsilon):
        return self.functional.layer_norm(rows, rows.shape[-1:], eps=epsilon)

    def counting(self, count_padding):
        return {"count_include_pad": count_padding}


class Traced(torch.nn.Module):
    def __init__(self, graph, names):
        super().__init__()
        self.source, self.names = graph, names

    def forward(self, tensors):
        b = TorchSpelling(dict(zip(self.names, tensors, strict=True)))
        scope = self.source.evaluate(scope_of(b, self.source.trials[0].sizes))
        return [scope[name] for name in self.source.outputs]


class Torch(Framework):
    dtypes = ("float32", "float64", "float16", "bfloat16", "int8", "uint8", "int16", "int32", "int64", "bool")
    lacks = Framework.lacks | {"cond", "while_loop"}

    def spells(self, name, x, *args):
        """PyTorch refuses to average a volume that is smaller than the window, however it is padded."""
        volume = zip(x.shape[1:-1], args[0], strict=True) if name == "avg_pool" and x.rank == 5 else ()
        return all(isinstance(n, int) and n >= size for n, size in volume) and super().spells(name, x, *args)

    def program(self, graph):
        return cinn.from_torch(_exported(graph)), [line.name for line in graph.lines if line.is_input]

    def may_refuse(self, graph, inputs, error):
        """An export fixes some sizes, and has guards on the others. PyTorch itself checks only the guards."""
        exported = _exported(graph)
        feeds = [node for node in exported.graph.nodes if node.name in exported.graph_signature.user_inputs]
        for feed, x in zip(feeds, inputs.values(), strict=True):
            sizes = zip(feed.meta["val"].shape, x.shape, strict=True)
            if any(is_concrete_int(fixed) and fixed != n for fixed, n in sizes):
                return True
        try:
            exported.module()(_tensors(inputs))
        except (AssertionError, RuntimeError):
            return True
        return False


def _tensors(arrays):
    return list(map(TorchSpelling({}).constant, arrays.values()))


def _exported(graph):
    arrays, declared = graph.reference(graph.trials[0]).inputs, graph.evaluate(builder_scope(graph))
    free = [
        {axis: torch.export.Dim.AUTO for axis, n in enumerate(declared[name].shape) if not isinstance(n, int)}
        for name in arrays
    ]
    return torch.export.export(Traced(graph, list(arrays)), (_tensors(arrays),), dynamic_shapes=(free,))


FRONT_END = Torch()

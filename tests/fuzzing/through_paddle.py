"""Graphs as Paddle saves them for inference."""

import tempfile

import paddle

import cinn_py as cinn
from tests.fuzzing.frameworks import Framework, Spelling
from tests.fuzzing.graphs import scope_of
from tests.paddle.exporting import static_graph

_ONLY_FOR_NUMBERS = ("maximum", "minimum", "reduce_max", "reduce_min", "pad", "repeat")


class PaddleSpelling(Spelling):
    library, functional = paddle, paddle.nn.functional
    axis_keyword, conv_transpose_name = "axis", "conv{}d_transpose"
    input, cast = staticmethod(paddle.static.data), staticmethod(paddle.cast)

    def tensor_of(self, array):
        """A weight. The numbers in an op's attributes would pass through float64."""
        zeros = paddle.nn.initializer.Constant()
        weight = paddle.static.create_parameter(array.shape, array.dtype.name, default_initializer=zeros)
        paddle.static.global_scope().var(weight.name).get_tensor().set(array, paddle.CPUPlace())
        weight.stop_gradient = True
        return weight

    def shape(self, x):
        return [paddle.shape(x)[axis] if n < 0 else n for axis, n in enumerate(x.shape)]

    def slice(self, x, axes, *bounds):
        runs = dict(zip(axes, map(slice, *bounds), strict=True))
        return x[tuple(runs.get(axis, slice(None)) for axis in range(x.ndim))]

    def relu(self, x):
        return self.functional.relu(x) if paddle.is_floating_point(x) else self.maximum(x, 0)

    def gelu(self, x, approximate):
        return self.functional.gelu(x, approximate)

    def layer_norm(self, rows, epsilon):
        return paddle._C_ops.layer_norm(rows.unsqueeze(0), None, None, epsilon, rows.ndim)

    def counting(self, count_padding):
        return {"exclusive": not count_padding}

    def cond(self, condition, then, otherwise):
        return paddle.utils.flatten(paddle.static.nn.cond(condition, then, otherwise))

    def while_loop(self, condition, values, body):
        def trip(_, *carried):
            goes_on, carried = body(*carried)
            return [goes_on, *carried]

        return paddle.static.nn.while_loop(lambda goes_on, *_: goes_on, trip, [condition, *values])[1:]


class Paddle(Framework):
    dtypes = ("float32", "float64", "int32", "int64", "bool")
    """Paddle's CPU build refuses many ops on halves."""

    def spells(self, name, x, *args):
        if name == "conv_transpose" and any(args[-1]) and not all(isinstance(n, int) for n in x.shape[1:-1]):
            return False  # Paddle adds the output padding to the -1 of a free axis, and takes the sum for a size.
        if name == "matmul":  # Where a free batch axis meets one of size 1, Paddle writes 1 into the export.
            batches = zip(x.shape[-3::-1], args[0].shape[-3::-1], strict=False)
            if any({isinstance(n, int) and n for n in pair} == {False, 1} for pair in batches):
                return False
        lacks_kernel = name in _ONLY_FOR_NUMBERS and x.dtype == "bool"
        return super().spells(name, x, *args) and not lacks_kernel

    def program(self, graph):
        b = PaddleSpelling()
        with static_graph() as (main, _), tempfile.TemporaryDirectory() as folder:
            scope = graph.evaluate(scope_of(b, dict.fromkeys(graph.hints, -1), b.shape))
            inputs = [scope[line.name] for line in graph.lines if line.is_input]
            outputs, executor = [paddle.assign(scope[name]) for name in graph.outputs], paddle.static.Executor("cpu")
            settings = {"program": main, "skip_prune_program": True}  # Pruning refuses an input that nothing reads.
            paddle.static.save_inference_model(f"{folder}/model", inputs, outputs, executor, **settings)
            program = cinn.load_paddle_model(folder)
        return program, [spec.name for spec in program.inputs]

    def may_refuse(self, graph, inputs, error):
        """The documented limits of free sizes name the option that lifts them."""
        return "`shapes=`" in str(error)


FRONT_END = Paddle()

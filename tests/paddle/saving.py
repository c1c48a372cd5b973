"""Save one function with the installed Paddle, for tests that choose their own shapes."""

import numpy as np
import paddle

import cinn_py as cinn
from tests.paddle.comparing import differences
from tests.paddle.exporting import static_graph


class Saved:
    """`function` of float32 inputs called x0, x1, ..., whose `declared` shapes have -1 for a free axis."""

    def __init__(self, folder, function, *declared, **settings):
        self._executor, self._scope = paddle.static.Executor(paddle.CPUPlace()), paddle.static.Scope()
        with static_graph() as (self._main, startup), paddle.static.scope_guard(self._scope):
            inputs = [paddle.static.data(f"x{i}", shape) for i, shape in enumerate(declared)]
            self._outputs = [paddle.assign(y) for y in paddle.utils.flatten(function(*inputs))]
            self._executor.run(startup)
            prefix = str(folder / "model")
            paddle.static.save_inference_model(
                prefix, inputs, self._outputs, self._executor, program=self._main, **settings
            )
        self.program = cinn.load_paddle_model(prefix)

    def check(self, *calls, **options):
        """Compile once, and compare with Paddle on each list of shapes. Gives the executable."""
        executable = cinn.compile(self.program, threads=1, **options)
        for shapes in calls:
            random = np.random.default_rng(0)
            feeds = {f"x{i}": random.uniform(-2, 2, shape).astype("float32") for i, shape in enumerate(shapes)}
            with static_graph():
                copies = {name: x.copy() for name, x in feeds.items()}
                expected = self._executor.run(self._main, copies, self._outputs, scope=self._scope)
            labels = [f"output {i} for {shapes}" for i in range(len(expected))]
            assert not differences(executable(**feeds), expected, labels)
        return executable

"""`Predictor`: compiled code, and a handle for each of its inputs and outputs."""

import copy
import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self, overload

from numpy.typing import NDArray

from cinn_py.errors import ArgumentError, UnsupportedError
from cinn_py.inference.builds import Builds
from cinn_py.inference.config import Config, load_program
from cinn_py.inference.tensor import Tensor, is_paddle_tensor


class Predictor:
    """The model is compiled here, once, with its free dimensions left free. Use one predictor in each thread."""

    def __init__(self, config: Config) -> None:
        if not isinstance(config, Config):
            raise ArgumentError(
                f"a predictor needs a Config of cinn_py.inference, not {type(config).__module__}."
                f"{type(config).__name__}; call install() before anything imports names from paddle.inference"
            )
        program = load_program(config)
        self._builds = Builds(program, config.cpu_math_library_num_threads())
        self._input_specs, self._output_specs = program.inputs, program.outputs
        self._make_handles()

    def get_input_names(self) -> list[str]:
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        return [spec.name for spec in self._output_specs]

    def get_input_handle(self, name: str, /) -> Tensor:
        return _handle(self._inputs, name, "input")

    def get_output_handle(self, name: str, /) -> Tensor:
        return _handle(self._outputs, name, "output")

    @overload
    def run(self) -> None: ...
    @overload
    def run(self, inputs: Sequence[Any]) -> list[Any]: ...
    def run(self, inputs: Sequence[Any] | None = None) -> list[Any] | None:
        """Run on the data in the handles, or on a list of `inputs`.

        A list is read in place, and gives a list of outputs: Paddle's tensors for Paddle's tensors, else NumPy arrays.
        """
        if inputs is not None:
            self._share(inputs)
        results = self._builds.run([handle._feed() for handle in self._inputs.values()])
        named = list(zip(self.get_output_names(), results, strict=True))
        for name, result in named:
            self._outputs[name]._hold(result)
        if inputs is None:
            return None
        return [_paddle_tensor(*output) for output in named] if any(map(is_paddle_tensor, inputs)) else list(results)

    def clone(self) -> Self:
        """A predictor with handles of its own, which shares this one's code and weights."""
        twin = copy.copy(self)
        twin._make_handles()
        return twin

    def clear_intermediate_tensor(self) -> None:
        """A run keeps no intermediate tensors, only the arena that the next one reuses."""

    def try_shrink_memory(self) -> int:
        """Frees nothing, like Paddle's on the CPU. Applications call it after every run."""
        return 0

    def register_output_hook(self, hook: object, /) -> NoReturn:
        raise UnsupportedError(
            "ops are fused, so no hook can run between them; get inner values with cinn.compile(program, outputs=[...])"
        )

    register_input_hook = register_output_hook

    def _make_handles(self) -> None:
        self._inputs = {spec.name: Tensor(spec, is_input=True) for spec in self._input_specs}
        self._outputs = {spec.name: Tensor(spec, is_input=False) for spec in self._output_specs}

    def _share(self, inputs: Sequence[Any]) -> None:
        """As in Paddle, tensors go by their names if those are the inputs' names, and otherwise by position."""
        if not isinstance(inputs, list | tuple) or len(inputs) != len(self._inputs):
            given = f"of {len(inputs)}" if isinstance(inputs, list | tuple) else type(inputs).__name__
            raise ArgumentError(f"run takes a list of {len(self._inputs)} ({', '.join(self._inputs)}), not {given}")
        names = [x.name for x in inputs if is_paddle_tensor(x)]
        for name, data in zip(names if set(names) == self._inputs.keys() else self._inputs, inputs, strict=True):
            self._inputs[name].share_external_data(data)


def create_predictor(config: Config) -> Predictor:
    return Predictor(config)


class PredictorPool:
    """`size` predictors, one for each thread of a service, which share one copy of the code and the weights."""

    def __init__(self, config: Config, size: int = 1) -> None:
        if not isinstance(size, numbers.Integral) or size < 1:
            raise ArgumentError(f"the size of a pool must be a whole number from 1 up, not {size!r}")
        first = Predictor(config)
        self._predictors: list[Predictor] = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int, /) -> Predictor:
        if not isinstance(index, numbers.Integral) or not 0 <= index < len(self._predictors):
            raise ArgumentError(f"the pool has predictors 0 to {len(self._predictors) - 1}, and none at {index!r}")
        return self._predictors[index]

    retrive = retrieve  # Paddle 2's spelling


def _handle(handles: Mapping[str, Tensor], name: str, role: str) -> Tensor:
    if not isinstance(name, str) or name not in handles:
        raise ArgumentError(f"the model has no {role} called {name!r}; its {role}s are {', '.join(handles) or 'none'}")
    return handles[name]


def _paddle_tensor(name: str, array: NDArray[Any]) -> Any:
    tensor = sys.modules["paddle"].from_dlpack(array)
    tensor.name = name
    return tensor

"""CINN's two objects that keep a program together with its tensors."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from cinn_py import ir
from cinn_py.errors import ArgumentError
from cinn_py.frontend.netbuilder.convertor import PaddleModelConvertor
from cinn_py.frontend.netbuilder.net_builder import NetBuilder
from cinn_py.frontend.netbuilder.program import Program
from cinn_py.frontend.netbuilder.scope import Scope, Tensor, contents
from cinn_py.frontend.netbuilder.targets import Target, check_target
from cinn_py.frontend.netbuilder.variables import Variable
from cinn_py.graph.nodes import Constant


class Computation:
    """A compiled program: fill its input tensors, `execute`, and read the others."""

    @dataclass
    class CompileOptions:
        """Accepted for CINN's scripts. They choose among CINN's passes, and change nothing here."""

        use_decomposer: bool = False
        do_prerun: bool = True
        use_default_passes: bool = True
        passes: list[str] = field(default_factory=list)

    def __init__(self, program: Program, outputs: Sequence[str], aliases: Mapping[str, Variable] | None = None) -> None:
        self._program, self._aliases = program, aliases or {}
        self._scope = Scope()
        self._fetches = list(outputs)
        self._last_inputs: dict[str, NDArray[Any]] | None = None
        constants = [name for name, value in program._named.items() if isinstance(value, Constant)]
        for name in (*map(str, program.get_inputs()), *constants, *outputs):
            self._scope._tensors[name] = program._tensor(name)
        program._executable(self._fetches)

    @staticmethod
    def default_compile_options() -> CompileOptions:
        return Computation.CompileOptions()

    @staticmethod
    def build_and_compile(target: Target, builder: NetBuilder, options: CompileOptions | None = None) -> Computation:
        if not isinstance(builder, NetBuilder):
            raise ArgumentError(f"build_and_compile takes a NetBuilder, not {type(builder).__name__}")
        return Computation.compile(target, builder.build(), options)

    @staticmethod
    def compile(target: Target, program: Program, options: CompileOptions | None = None) -> Computation:
        """The output is the first result of the last instruction."""
        check_target(target)
        if not isinstance(program, Program) or not program.size():
            raise ArgumentError("compile takes what `NetBuilder.build` gives, with at least one instruction")
        return Computation(program, [str(program._instructions[-1].get_outputs()[0])])

    @staticmethod
    def compile_paddle_model(
        target: Target,
        model_path: str | os.PathLike[str],
        input_names: Sequence[str],
        input_shapes: Sequence[Sequence[ir.Extent]],
        params_combined: bool = False,
        options: CompileOptions | None = None,
    ) -> Computation:
        """Compile a Paddle model, whose tensors can then be fetched by their Paddle names."""
        convertor = PaddleModelConvertor(target)
        program = convertor.load_model(model_path, params_combined, _shapes_by_name(input_names, input_shapes))
        return Computation(program, [spec.name for spec in program.outputs], convertor._variables_by_paddle_name())

    def get_all_tensor_names(self) -> list[str]:
        """The inputs, constants and outputs, and whatever else `get_tensor` was asked for."""
        return self._scope.var_names()

    def get_tensor(self, name: str | Variable) -> Tensor:
        """A handle that shows the latest run. Asking for an intermediate value compiles again, to keep it."""
        name, tensors = str(name), self._scope._tensors
        if name not in self._fetches:
            name = str(self._aliases.get(name, name))
        if name not in tensors:
            tensors[name] = self._program._tensor(name)
            self._fetches.append(name)
            if self._last_inputs is not None:
                self._run(self._last_inputs)
        return tensors[name]

    def execute(self) -> None:
        self._run({name: contents(self._scope._tensors[name]) for name in map(str, self._program.get_inputs())})

    def _run(self, inputs: dict[str, NDArray[Any]]) -> None:
        arrays = self._program._copy_updated_inputs(inputs)
        results = dict(zip(self._fetches, self._program._run(arrays, self._fetches), strict=True))
        for name, array in ({name: x for name, x in arrays.items() if x is not inputs[name]} | results).items():
            self._scope._tensors[name]._array = array
        self._last_inputs = inputs


class Interpreter:
    """A Paddle model, compiled for inputs of the given shapes."""

    def __init__(self, input_names: Sequence[str], input_shapes: Sequence[Sequence[ir.Extent]]) -> None:
        self._shapes = _shapes_by_name(input_names, input_shapes)
        self._computation: Computation | None = None

    def load_paddle_model(
        self, model_dir: str | os.PathLike[str], target: Target, params_combined: bool = False, model_name: str = ""
    ) -> None:
        names, shapes = list(self._shapes), list(self._shapes.values())
        self._computation = Computation.compile_paddle_model(target, model_dir, names, shapes, params_combined)

    def run(self) -> None:
        self._require_model().execute()

    def get_tensor(self, name: str) -> Tensor:
        return self._require_model().get_tensor(name)

    def get_program(self) -> Program:
        return self._require_model()._program

    def get_scope(self) -> Scope:
        return self._require_model()._scope

    def _require_model(self) -> Computation:
        if self._computation is None:
            raise ArgumentError("the Interpreter has no model yet; call `load_paddle_model` first")
        return self._computation


def _shapes_by_name(names: Sequence[str], shapes: Sequence[Sequence[ir.Extent]]) -> dict[str, list[ir.Extent]]:
    try:
        return {name: list(shape) for name, shape in zip(names, shapes, strict=True)}
    except (TypeError, ValueError):
        raise ArgumentError(f"give a list of input names, and a shape for each, not {names} and {shapes}") from None

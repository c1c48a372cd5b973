"""What `quantize` gives: a program, with an account of what was chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cinn_py.graph.nodes import Node
from cinn_py.graph.program import Program
from cinn_py.ir import dtypes, estimate
from cinn_py.support.reports import counted, table


@dataclass(frozen=True)
class LayerChoice:
    """The precision of one matmul or convolution."""

    layer: str
    """Its name in the model, or else its op."""
    weight_shape: tuple[int, ...]
    precision: str
    """Such as "int8", "int4 weights" or "float32"."""
    reason: str = ""
    """Why it is not narrower."""

    @property
    def is_quantized(self) -> bool:
        """Whether `quantize` changed the layer."""
        return self.precision not in dtypes.FLOATS


def choice_for(node: Node, precision: str | None, reason: str) -> LayerChoice:
    """A `precision` of None is the one that the layer had."""
    w = node.operands[1]
    return LayerChoice(node.layer or node.op.name, tuple(map(estimate, w.shape)), precision or w.dtype, reason)


@dataclass(frozen=True)
class QuantizationReport:
    """What `quantize` chose for each layer, and the error that resulted. It prints as a table."""

    layers: Sequence[LayerChoice]
    errors: Mapping[str, float]
    """For each output, the norm of its error over its own norm, on the worst sample. It is empty without samples."""
    tolerance: float

    @property
    def summary(self) -> str:
        """One line: how many layers are narrow, and the errors."""
        narrow = sum(layer.is_quantized for layer in self.layers)
        errors = ", ".join(f"{name} {error:.2%}" for name, error in self.errors.items())
        measured = f"; the error is {errors}, for a tolerance of {self.tolerance:.2%}" if errors else ""
        return f"Quantised {narrow} of {counted(len(self.layers), 'layer')}{measured}."

    def __str__(self) -> str:
        rows = [(x.layer, "x".join(map(str, x.weight_shape)), x.precision, x.reason) for x in self.layers]
        return f"{table(('Layer', 'Weights', 'Precision', 'Reason'), rows, numbers=range(1, 2))}\n{self.summary}"


class QuantizedProgram(Program):
    """A program for `compile`, with the `report` of its quantisation."""

    report: QuantizationReport

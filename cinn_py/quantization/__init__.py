"""`cinn.quantize`: rewrites a program so that its layers run on narrow numbers."""

from cinn_py.quantization.api import quantize
from cinn_py.quantization.report import LayerChoice, QuantizationReport, QuantizedProgram

__all__ = ["LayerChoice", "QuantizationReport", "QuantizedProgram", "quantize"]

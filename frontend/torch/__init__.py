"""PyTorch's graphs: `exported.py` takes those of `torch.export`, and `backend.py` those of `torch.compile`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cinn_py.support import extras
from cinn_py.support.float_mode import default_float_mode
from cinn_py.support.gc_pause import collector_paused
from cinn_py.support.lazy import lazy_exports

if TYPE_CHECKING:
    import torch

    from cinn_py.frontend.torch.recording import CompiledGraph, GraphRecording, record_graphs
    from cinn_py.frontend.torch.registry import AtenCall, converter
    from cinn_py.graph.program import Program
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["AtenCall", "CompiledGraph", "GraphRecording", "converter", "from_torch", "record_graphs"]


@collector_paused()
@default_float_mode()
def from_torch(exported_program: torch.export.ExportedProgram) -> Program:
    """The program of `torch.export.export`, with a copy of its weights, and with its dynamic shapes left free.

    Its inputs and outputs are the tensors among the module's, flattened and in order. The buffers that it writes
    are the executable's state. A program with random ops takes one more input, the whole number `seed`.
    """
    extras.require("torch")  # only here, so that `from cinn_py import *` needs no torch
    from cinn_py.frontend.torch.exported import program_of

    return program_of(exported_program)

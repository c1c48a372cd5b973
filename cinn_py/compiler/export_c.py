"""A program for use without Python: an object file with its code, weights and thread pool, and a C header."""

import itertools
import math
import os
import re
import string
from collections.abc import Callable
from importlib import resources
from pathlib import Path

from cinn_py.codegen.backend import standalone_object_code
from cinn_py.compiler.entry_builder import Progress
from cinn_py.compiler.pipeline import Compilation, link_graph
from cinn_py.compiler.request import Request
from cinn_py.errors import ArgumentError, UnsupportedError
from cinn_py.runtime.image import Image
from cinn_py.runtime.native import support_source
from cinn_py.runtime.saved_file import write_atomically
from cinn_py.runtime.threads import MAX_THREADS
from cinn_py.specs import TensorSpec, numpy_dtype
from cinn_py.support.float_mode import default_float_mode
from cinn_py.target import ALIGNMENT, Target

_EXPORTS = ("cinn_prepare", "cinn_run", "cinn_call", "cinn_constants")
_LARGEST_CONSTANTS = 2**31 - 2**26  # code reaches its data by 32-bit offsets


@default_float_mode()
def emit_c(request: Request, path: Path, report: Callable[[int, int], None] | None = None) -> tuple[Path, Path]:
    """Write the object file and the header. Their symbols start with the file's name."""
    if not re.fullmatch(r"[A-Za-z]\w*", name := re.sub(r"[-. ]", "_", path.stem), re.ASCII):
        raise ArgumentError(f"C names are made from {path.stem!r}; use ASCII letters and digits, a letter first")
    if len(request.fetches) == len(request.overwrites):
        raise ArgumentError("the program has no outputs")
    linked = link_graph(Compilation(request, Progress(report)))
    blocks = [linked.constants, *(weight.data for weight in linked.weights.values())]
    _, *starts, constant_bytes = itertools.accumulate((x.size + -x.size % ALIGNMENT for x in blocks), initial=0)
    if constant_bytes > _LARGEST_CONSTANTS:
        raise UnsupportedError(f"an object file cannot hold {constant_bytes:,} bytes of weights; save a .cinn file")
    # LLVM would take the weights only as text, so it gets a marked hole, which is filled in afterwards.
    mark = os.urandom(8).hex()

    def assemble(llvm_text: str, cpu: Target) -> bytes:
        start, rest = f"[{len(mark)} x i8]", f"[{constant_bytes} x i8]"
        hole = f'@cinn_constants = constant {{{start}, {rest}}} {{{start} c"{mark}", {rest} zeroinitializer}}'
        support = f"{support_source(cpu, 'embedding.ll')}\n{hole}, align {ALIGNMENT}"
        return standalone_object_code([llvm_text, support], {export: f"{name}_{export}" for export in _EXPORTS}, cpu)

    image = linked.image(request.cpu, assemble)
    before, _, after = image.code.partition(mark.encode())
    blocks[0] = image.linked_constants(starts)
    data: list[bytes | memoryview] = [part for x in blocks for part in (x.data, bytes(-x.size % ALIGNMENT))]
    parts = [before, *data, bytes(len(mark)), memoryview(after)[constant_bytes:]]
    header = _header(image, name, request.cpu).encode()
    write_atomically(path.with_suffix(".o"), lambda file: file.writelines(parts))
    write_atomically(path.with_suffix(".h"), lambda file: file.write(header))
    return path.with_suffix(".o"), path.with_suffix(".h")


def _header(image: Image, name: str, cpu: Target) -> str:
    inputs, state = image.given, image.kept
    specs = [_spec(spec, False, position in image.updated) for position, spec in enumerate(inputs)]
    specs += [_spec(spec, position in image.handed_over, False) for position, spec in enumerate(image.outputs)]
    specs += [_spec(spec, False, True) for spec in state]
    sizes = [math.prod(map(int, spec.shape)) * numpy_dtype(spec.dtype).itemsize for spec in state]
    initial = [f"{{{size}, {len(data)}, {_literal(data)}}}" for size, data in zip(sizes, image.state, strict=True)]
    extents = {
        extent: f"inputs[{position}].shape[{axis}]"
        for position, spec in enumerate(image.inputs)
        for axis, extent in enumerate(spec.shape)
    }
    messages = [re.sub("[\0\1\2]", " ", fault.message) for fault in image.faults]
    faults = ["", *(message.replace("{value}", "\1").replace("{extent}", "\2") for message in messages)]
    return string.Template((resources.files("cinn_py.runtime") / "embedding.h").read_text()).substitute(
        name=name,
        NAME=name.upper(),
        target=f"{cpu.triple} ({cpu.cpu})",
        input_count=len(inputs),
        state_count=len(state),
        states="\n".join(f"        {entry}," for entry in initial),
        output_count=len(image.outputs),
        max_rank=max(1, *(len(spec.shape) for spec in image.inputs + image.outputs)),
        max_threads=MAX_THREADS,
        alignment=ALIGNMENT,
        specs="\n".join(f"    {spec}," for spec in specs),
        faults="\n".join(f"        {_literal(fault)}," for fault in faults),
        settings=", ".join(["0", *(extents[dim] for dim in image.dims)]),
    )


def _spec(spec: TensorSpec, is_sized_by_data: bool, is_updated: bool) -> str:
    shape = ", ".join(str(extent if isinstance(extent, int) else -1) for extent in spec.shape or [0])
    size = numpy_dtype(spec.dtype).itemsize
    fields = _literal(spec.name), _literal(spec.dtype), size, len(spec.shape), f"{{{shape}}}"
    return f"{{{', '.join(map(str, fields))}, {int(is_sized_by_data)}, {int(is_updated)}}}"


def _literal(text: str | bytes) -> str:
    """A C string. Names come from the model, so whatever could end the string or start a trigraph is escaped."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return '"' + "".join(chr(c) if 32 <= c < 127 and c not in b'"\\?' else f"\\{c:03o}" for c in data) + '"'

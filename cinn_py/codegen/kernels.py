"""A kernel as a module and an object of its own, which any program can link."""

from dataclasses import replace
from typing import NamedTuple

import xxhash

from cinn_py import ir
from cinn_py.codegen.module import Module
from cinn_py.codegen.statements import SYMBOL_PREFIX, EmittedKernel, emit_kernel
from cinn_py.target import Target


class CompiledKernel(NamedTuple):
    emitted: EmittedKernel
    code: bytes


def emit_alone(kernel: ir.Function, target: Target) -> tuple[EmittedKernel, str]:
    """A kernel and the text of its module. Its symbol holds a digest of that text, so no other code has that symbol."""
    emitted = emit_kernel(module := Module(), kernel, target)
    module.functions[emitted.symbol].linkage = ""
    text = str(module)
    prefix = f"{SYMBOL_PREFIX}{xxhash.xxh3_128_hexdigest(text.encode())}."
    symbol = prefix + emitted.symbol.removeprefix(SYMBOL_PREFIX)
    return replace(emitted, symbol=symbol), text.replace(f"@{SYMBOL_PREFIX}", f"@{prefix}")

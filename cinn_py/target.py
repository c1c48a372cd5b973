"""The processor that code is generated for."""

import functools
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, TypeAlias, runtime_checkable

from cinn_py.errors import ArgumentError, UnsupportedError
from cinn_py.support.system import require_linux

KIB = 1024
CACHE_LINE = 64
ALIGNMENT = 64  # of every buffer: a cache line, and the widest vector


@dataclass(frozen=True)
class Target:
    """What LLVM needs to emit code for a processor, and what strategies need to choose tiles for it."""

    triple: str
    cpu: str
    features: frozenset[str]  # by LLVM's names, such as "avx2"
    vector_bytes: int
    registers: int  # vector registers
    l1_bytes: int  # the caches as one core sees them; other cores usually share the last level
    l2_bytes: int
    l3_bytes: int

    def lanes(self, itemsize: int) -> int:
        """How many elements of `itemsize` bytes fill a vector register."""
        return max(1, self.vector_bytes // itemsize)

    def with_fewer_registers(self, count: int) -> "Target":
        """The target to choose a register tile for, if its micro-kernel needs `count` registers for other work."""
        return replace(self, registers=self.registers - count)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or "fma" in self.features

    @property
    def has_half_conversion(self) -> bool:
        """Whether one instruction converts between float16 and float32."""
        return not self.is_x86 or "f16c" in self.features

    @property
    def has_masks(self) -> bool:
        """Whether there are mask registers, which make a partial load or store as cheap as a whole one."""
        return "avx512f" in self.features

    @property
    def runs_here(self) -> bool:
        return self.is_x86 == host().is_x86 and self.features <= host().features


_X86_64, _AARCH64 = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_SSE2 = frozenset({"cmov", "cx8", "fxsr", "mmx", "sse", "sse2"})
_SSE4 = _SSE2 | {"crc32", "cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"}
_AVX2 = _SSE4 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_AVX512 = _AVX2 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}

TARGETS = {
    "x86-64": Target(_X86_64, "x86-64", _SSE2, 16, 16, 32 * KIB, 256 * KIB, 8192 * KIB),
    "avx2": Target(_X86_64, "x86-64-v3", _AVX2, 32, 16, 32 * KIB, 512 * KIB, 16384 * KIB),
    "avx512": Target(_X86_64, "x86-64-v4", _AVX512, 64, 32, 32 * KIB, 1024 * KIB, 32768 * KIB),
    "aarch64": Target(_AARCH64, "generic", frozenset({"fp-armv8", "neon"}), 16, 32, 64 * KIB, 512 * KIB, 8192 * KIB),
}
"""Families of processors, each with the caches of a typical member."""
TARGETS |= {  # with instructions for dot products of bytes
    name: replace(TARGETS[family], features=TARGETS[family].features | {feature})
    for name, family, feature in (
        ("avx2-vnni", "avx2", "avxvnni"),
        ("avx512-vnni", "avx512", "avx512vnni"),
        ("aarch64-dotprod", "aarch64", "dotprod"),
    )
}


def target_named(name: str) -> Target:
    if not isinstance(name, str) or name not in TARGETS:
        raise ArgumentError(f"the targets are {', '.join(TARGETS)}, not {name!r}; give none for this very processor")
    return TARGETS[name]


@runtime_checkable
class NamesTarget(Protocol):
    """CINN's own `Target`, which belongs to the front end."""

    def processor(self) -> Target: ...


TargetChoice: TypeAlias = str | Target | NamesTarget | None


def target_from(choice: TargetChoice) -> Target:
    if choice is None or isinstance(choice, Target):
        return choice or host()
    return choice.processor() if isinstance(choice, NamesTarget) else target_named(choice)


@functools.cache
def host() -> Target:
    """The processor that this process runs on."""
    from llvmlite import binding as llvm

    require_linux()
    triple = llvm.get_process_triple()
    if not triple.startswith(("x86_64", "aarch64")):
        raise UnsupportedError(f"cinn_py runs on Linux on x86-64 and aarch64, but this machine is {triple}")
    features = frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
    vector_bytes, registers = _vector_registers(triple, features)
    caches = _data_cache_bytes()
    return Target(
        triple,
        llvm.get_host_cpu_name(),
        features,
        vector_bytes,
        registers,
        l1_bytes=caches.get(1, 32 * KIB),
        l2_bytes=caches.get(2, 512 * KIB),
        l3_bytes=caches.get(3, caches.get(2, 8192 * KIB)),
    )


def _vector_registers(triple: str, features: frozenset[str]) -> tuple[int, int]:
    """The size in bytes of the vector registers, and their number."""
    if triple.startswith("aarch64"):
        return 16, 32
    if {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= features:
        return 64, 32
    return (32, 16) if "avx2" in features else (16, 16)


def _data_cache_bytes() -> dict[int, int]:
    """The size of each level of data cache that the kernel describes; virtual machines may describe none."""
    sizes = {}
    for cache in Path(f"/sys/devices/system/cpu/cpu{min(os.sched_getaffinity(0))}/cache").glob("index*"):
        try:
            size = int((cache / "size").read_text().strip().removesuffix("K")) * KIB
            if size and (cache / "type").read_text().strip() != "Instruction":
                sizes[int((cache / "level").read_text())] = size
        except (OSError, ValueError):
            continue
    return sizes

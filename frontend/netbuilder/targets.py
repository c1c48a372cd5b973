"""CINN's targets. Code is always generated for the processor at hand, so a target is only checked."""

import copy
import enum
import platform
from dataclasses import dataclass, field

from cinn_py import target as processors
from cinn_py.errors import ArgumentError, UnsupportedError

_NO_GPU = "cinn_py compiles for the CPU only, so there is no NVGPU target; use DefaultHostTarget()"


@dataclass
class Target:
    """The kind of machine that a CINN script asks for."""

    class OS(enum.Enum):
        Unk = -1
        Linux = 0
        Windows = 1

    class Arch(enum.Enum):
        Unk = -1
        X86 = 0
        ARM = 1
        NVGPU = 2

    class Bit(enum.Enum):
        Unk = -1
        k32 = 0
        k64 = 1

    class Feature(enum.Enum):
        JIT = 0
        Debug = 1

    os: OS = OS.Unk
    arch: Arch = Arch.Unk
    bits: Bit = Bit.Unk
    features: list[Feature] = field(default_factory=list)

    def defined(self) -> bool:
        return self.os != Target.OS.Unk and self.arch != Target.Arch.Unk and self.bits != Target.Bit.Unk

    def processor(self) -> processors.Target:
        """The CPU to compile for. `cinn.compile` can cross-compile, so another architecture is refused, not ignored."""
        check_target(self)
        if self.arch not in (Target.Arch.Unk, DefaultHostTarget().arch):
            names = ", ".join(processors.TARGETS)
            raise ArgumentError(f"a Target must be this machine; for others, name one of {names}")
        return processors.host()


def DefaultHostTarget() -> Target:
    arch = Target.Arch.ARM if platform.machine() == "aarch64" else Target.Arch.X86
    return Target(Target.OS.Linux, arch, Target.Bit.k64)


def DefaultTarget() -> Target:
    return DefaultHostTarget()


def DefaultNVGPUTarget() -> Target:
    raise UnsupportedError(_NO_GPU)


def is_compiled_with_cuda() -> bool:
    return False


def is_compiled_with_cudnn() -> bool:
    return False


_current = DefaultHostTarget()


def get_target() -> Target:
    return copy.deepcopy(_current)


def set_target(target: Target) -> None:
    global _current
    check_target(target)
    _current = copy.deepcopy(target) or DefaultHostTarget()


def check_target(target: object) -> None:
    """Refuse anything but a CPU. None stands for this one."""
    if target is None:
        return
    if not isinstance(target, Target):
        raise ArgumentError(f"expected a Target such as DefaultHostTarget(), not {type(target).__name__}")
    if target.arch == Target.Arch.NVGPU:
        raise UnsupportedError(_NO_GPU)

"""LLVM's view of a target: the set-up that the code generator and the runtime share."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence

from llvmlite import binding as llvm

from cinn_py.support.system import at_fork
from cinn_py.target import Target

# Held around all use of LLVM. A fork waits for it, so that a child never inherits LLVM halfway through a job.
llvm_lock = threading.RLock()
at_fork(before=llvm_lock.acquire, after_in_parent=llvm_lock.release, after_in_child=llvm_lock.release)


@functools.cache
def target_machine(target: Target, optimises: bool = True) -> llvm.TargetMachine:
    """The machine that emits position-independent code for `target`. Use it under `llvm_lock`."""
    with llvm_lock:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(target.triple).create_target_machine(
            cpu=target.cpu,
            features=",".join(_feature_flags(target)),
            opt=(1 if target.is_x86 else 2) if optimises else 0,  # on x86, 2 only adds a slow scheduling pass
            reloc="pic",
            codemodel="small",
        )


@contextlib.contextmanager
def parsed_module(llvm_text: str, target: Target, linked: Sequence[str] = ()) -> Iterator[llvm.ModuleRef]:
    """A verified module for `target`, in a context of its own so that its memory is returned afterwards.

    The modules in `linked` become part of it.
    """
    with llvm_lock, llvm.create_context() as context:
        # The layout must be known while parsing, since it decides the alignment of loads and stores that state none.
        layout = str(target_machine(target).target_data)
        with llvm.parse_assembly(f'target datalayout = "{layout}" {llvm_text}', context) as module:
            for text in linked:
                module.link_in(llvm.parse_assembly(f'target datalayout = "{layout}" {text}', context))
            module.triple, module.data_layout = target.triple, layout
            module.verify()
            yield module


def _feature_flags(target: Target) -> list[str]:
    flags = [f"+{name}" for name in sorted(target.features)]
    if (target.triple, target.cpu) == (llvm.get_process_triple(), llvm.get_host_cpu_name()):
        # A CPU's name implies features that a hypervisor or the kernel may have switched off.
        flags = [f"-{name}" for name, present in llvm.get_host_cpu_features().items() if not present] + flags
    if target.vector_bytes == 64:
        flags.append("-prefer-256-bit")
    return flags

"""From the text of an LLVM module to machine code."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from llvmlite import binding as llvm

from cinn_py.support.llvm_target import parsed_module, target_machine
from cinn_py.target import Target


def object_code(llvm_text: str, target: Target) -> bytes:
    """Compiles a module to a position-independent ELF object."""
    with _optimised_module(llvm_text, target) as module:
        return bytes(target_machine(target).emit_object(module))


def unoptimised_object_code(llvm_text: str, target: Target) -> bytes:
    """Like `object_code`, in a quarter of the time, for code that runs only a moment."""
    with parsed_module(llvm_text, target) as module:
        return bytes(target_machine(target, optimises=False).emit_object(module))


def standalone_object_code(llvm_texts: Sequence[str], exports: Mapping[str, str], target: Target) -> bytes:
    """One object from several modules. It defines only `exports`, under their new names, so that many can be linked."""
    with _optimised_module(llvm_texts[0], target, llvm_texts[1:]) as module:
        for symbol in (*module.functions, *module.global_variables):
            if symbol.name in exports:
                symbol.name = exports[symbol.name]
            elif not symbol.is_declaration:
                symbol.linkage = llvm.Linkage.internal
        return bytes(target_machine(target).emit_object(module))


def optimised_llvm(llvm_text: str, target: Target) -> str:
    """The module as instruction selection receives it."""
    with _optimised_module(llvm_text, target) as module:
        return str(module)


def assembly(llvm_text: str, target: Target) -> str:
    """Compiles a module to assembly text."""
    with _optimised_module(llvm_text, target) as module:
        return str(target_machine(target).emit_assembly(module))


@contextlib.contextmanager
def _optimised_module(llvm_text: str, target: Target, linked: Sequence[str] = ()) -> Iterator[llvm.ModuleRef]:
    with (
        parsed_module(llvm_text, target, linked) as module,
        llvm.create_pipeline_tuning_options() as options,
        llvm.create_pass_builder(target_machine(target), options) as builder,
        _clean_up_passes() as passes,
    ):
        passes.run(module, builder)
        yield module


class _PassManager(llvm.ModulePassManager):  # type: ignore[misc]
    """A pass manager that frees its passes. llvmlite's own inherits a no-op `_dispose` first."""

    _dispose = llvm.NewPassManager._dispose


def _clean_up_passes() -> llvm.ModulePassManager:
    """The few passes that run. Schedules have tiled, unrolled and vectorised, so -O3 would only cost time.

    Common subexpressions, loop invariants and strength reduction are left to the machine-code passes.
    """
    passes = _PassManager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_aggressive_dce_pass()
    passes.add_simplify_cfg_pass()
    return passes

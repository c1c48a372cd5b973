"""The executables behind a predictor and its clones.

One serves every size, except where `compile` asks for `hints=` or `shapes=`, as for a `squeeze` whose rank depends
on the input. A script written for Paddle cannot give those, so they are taken from its inputs.
"""

import threading
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from cinn_py.compiler import compile
from cinn_py.errors import CinnError, ShapeError, UnsupportedError
from cinn_py.graph.program import Program
from cinn_py.runtime.executable import Executable

Arrays = Sequence[NDArray[Any]]

_MOST_SPECIAL_BUILDS = 16
"""Each holds the weights again. The cache on disk keeps those that are dropped."""


class Builds:
    def __init__(self, program: Program, threads: int) -> None:
        self.program, self.threads = program, threads
        self._general: Executable | None = None
        self._refusal = ""
        """Why there is no general build."""
        self._special: tuple[Executable, ...] = ()  # replaced whole, as clones run on other threads
        self._holder: Executable | None = None
        """The build that has the current state."""
        self._state_lock = threading.Lock()
        try:
            self._general = compile(program, threads=threads)
        except UnsupportedError as error:
            self._refusal = _lifted_by_sizes(error)

    def run(self, arrays: Arrays) -> Arrays:
        refusal = self._refusal
        if self._general:
            try:
                return self._call(self._general, arrays)
            except ShapeError as error:
                refusal = _lifted_by_sizes(error)
        for executable in self._special:
            try:
                return self._call(executable, arrays)
            except ShapeError:
                continue  # it is for other sizes
        if "`hints=`" in refusal:  # such a build also serves later sizes that give the same ranks
            try:
                return self._build_and_run("hints", arrays)
            except (ShapeError, UnsupportedError) as error:
                _lifted_by_sizes(error)
        return self._build_and_run("shapes", arrays)

    def _call(self, executable: Executable, arrays: Arrays) -> Arrays:
        """As in Paddle, all the clones of a predictor share its persistable variables. So do all its builds."""
        if not executable.state:
            return executable(*arrays)
        with self._state_lock:
            if self._holder and self._holder is not executable:
                for name, array in self._holder.state.items():
                    executable.state[name][...] = array
            self._holder = executable
            return executable(*arrays)

    def _build_and_run(self, option: str, arrays: Arrays) -> Arrays:
        program = self.program
        sizes: dict[str, Any] = {option: {spec.name: x.shape for spec, x in zip(program.inputs, arrays, strict=True)}}
        executable = compile(program, threads=self.threads, **sizes)
        results = self._call(executable, arrays)
        self._special = (executable, *self._special)[:_MOST_SPECIAL_BUILDS]
        return results


def _lifted_by_sizes(error: CinnError) -> str:
    """The message of a limit that sizes would lift, which always names `shapes=`. Any other error is raised again."""
    if "`shapes=`" not in str(error):
        raise error
    return str(error)

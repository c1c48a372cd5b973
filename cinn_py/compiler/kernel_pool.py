"""Gets the object code of a compile's kernels: from the cache, from worker processes, or by compiling them here."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

import xxhash

from cinn_py import ir
from cinn_py.codegen.backend import object_code, unoptimised_object_code
from cinn_py.codegen.background import Start, at_once, second_thread
from cinn_py.codegen.kernels import CompiledKernel
from cinn_py.compiler.kernel_specs import Emitted, compiled_from, emit_function, emit_spec, target_text
from cinn_py.compiler.workers import Workers
from cinn_py.runtime import cache
from cinn_py.runtime.weights import Weight
from cinn_py.target import Target

_SECONDS_PER_WORKER = 0.4
"""About what it takes to start one. There are only as many as leave each process that much work."""


class KernelPool:
    """Kernels are added under keys, which `results` takes. The key of a built-in kernel is its spec."""

    def __init__(self, on_kernel: Callable[[], None], start: Start, workers: Workers) -> None:
        self.new: dict[str, bytes] = {}
        """What has been compiled, and is to be cached."""
        self.stores_weights = False
        self._on_kernel, self._start, self._workers = on_kernel, start, workers
        self._results: dict[str, Callable[[], bytes]] = {}
        self._waiting: dict[str, bool] = {}
        """The specs that are not done, in order, each with whether it is in the workers' queue or hands."""
        self._seconds = 0.0

    def add_specs(self, seconds: Mapping[str, float], is_urgent: bool = False) -> None:
        """Adds built-in kernels, each with a guess at its compile time. The longest go first, to end together.

        Urgent ones do not join the workers' queue, where they would come last.
        """
        for spec in sorted(seconds, key=seconds.__getitem__, reverse=True):
            if spec in self._results or spec in self._waiting or self._is_cached(spec):
                self._on_kernel()
            else:
                self._waiting[spec] = False
                self._seconds += seconds[spec]
        self._workers.start(int(self._seconds / _SECONDS_PER_WORKER) - 1)
        kept = seconds if is_urgent else ()
        for spec in [spec for spec, is_offered in self._waiting.items() if not is_offered and spec not in kept]:
            self._waiting[spec] = self._workers.count > 0 and self._workers.offer(spec)

    def add_function(self, function: ir.Function, cpu: Target) -> str:
        """Adds a kernel that has no spec. Its key is a digest of the code that it turns out to have."""
        emitted = emit_function(function, cpu)
        key = _key_of(emitted.interface + emitted.text, cpu)
        if key not in self._results and not self._is_cached(key):
            self._assemble(key, emitted, is_last=False)
        self._on_kernel()
        return key

    def results(self, keys: Collection[str]) -> dict[str, CompiledKernel]:
        """The kernels with these keys. Until they are done, this process takes its share of the queue."""
        for key in keys:
            while key in self._waiting:
                self._work_towards(key)
        return {key: compiled_from(self._results[key]()) for key in keys}

    def finish(self, keys: Collection[str], weights: Iterable[Weight]) -> dict[str, CompiledKernel]:
        """The last `results`. The weights go to the cache first, while the workers are still busy."""
        if self.stores_weights:
            cache.store_weights(weights)
        kernels = self.results(keys)
        self._workers.dismiss()
        return kernels

    def idle_threads(self, threads: int) -> int:
        """How many of `threads` would have a core that no worker is using."""
        return max(threads - (self._workers.count if self._waiting else 0), 1)

    def object_code(self, llvm_text: str, cpu: Target, optimises: bool) -> bytes:
        """Compiles the module of an entry function, which new weights leave as it was."""
        if not self._is_cached(key := _key_of(f"{optimises} {llvm_text}", cpu)):
            self.new[key] = code = (object_code if optimises else unoptimised_object_code)(llvm_text, cpu)
            return code
        return self._results[key]()

    def _work_towards(self, key: str) -> None:
        """Takes in replies, or compiles one kernel, or waits."""
        workers = self._workers
        if self._receive(workers.replies(waits=False)):
            return
        spec = workers.take() if self._waiting[key] else key
        spec = spec or next((x for x, is_offered in self._waiting.items() if not is_offered), None)
        if spec is None and not workers.has_lost_one:
            self._receive(workers.replies(waits=True))
        elif (spec := spec or key) in self._waiting:
            del self._waiting[spec]
            self._assemble(spec, emit_spec(spec), is_last=not self._waiting)
            self._on_kernel()

    def _receive(self, replies: Collection[tuple[str, bytes]]) -> bool:
        for spec, data in replies:
            if spec in self._waiting and not data:
                self._waiting[spec] = False
            elif spec in self._waiting:
                del self._waiting[spec]
                self.new[spec] = data
                self._results[spec] = at_once(data.__bytes__)
                self._on_kernel()
        return bool(replies)

    def _assemble(self, key: str, emitted: Emitted, is_last: bool) -> None:
        """Hands a kernel to LLVM. With no workers to fill the cores, that runs on a second thread."""

        def job() -> bytes:
            data = emitted.compile()
            if not emitted.has_warned:
                self.new[key] = data
            return data

        self._results[key] = (at_once if is_last or self._workers.count else self._start)(job)

    def _is_cached(self, key: str) -> bool:
        if (data := cache.load_kernel(cache.source_digest() + key)) is not None:
            self._results[key] = lambda: data
        return data is not None


@contextlib.contextmanager
def kernel_pool(on_kernel: Callable[[], None], workers: Workers) -> Iterator[KernelPool]:
    """A pool whose thread and processes are gone when the block ends. Even after an error, it caches its work."""
    with workers, second_thread() as start:
        pool = KernelPool(on_kernel, start, workers)
        try:
            yield pool
        finally:
            cache.store_kernels({cache.source_digest() + key: data for key, data in pool.new.copy().items()})


def _key_of(text: str, cpu: Target) -> str:
    return xxhash.xxh3_128_hexdigest((target_text(cpu) + text).encode())

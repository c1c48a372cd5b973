"""Gets the object code of a compile's kernels: from the cache, from worker processes, or by compiling them here."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import xxhash

from cinn_py import ir
from cinn_py.codegen.backend import object_code, unoptimised_object_code
from cinn_py.codegen.background import Start, at_once, second_thread
from cinn_py.codegen.kernels import CompiledKernel
from cinn_py.compiler.kernel_specs import Emitted, compiled_from, emit_function, emit_spec, target_text
from cinn_py.runtime import cache
from cinn_py.runtime.threads import thread_count
from cinn_py.runtime.weights import Weight
from cinn_py.support.gc_pause import collect_meanwhile
from cinn_py.target import Target

if TYPE_CHECKING:
    from cinn_py.compiler.workers import Workers

_SECONDS_PER_WORKER = 0.4
"""About what it takes to start one. There are only as many as leave each process that much work."""
_MOST_WORKERS = 15
_LAST_KERNELS = 12
"""With this many left for each process, the workers have enough to do while this one collects its garbage."""


class KernelPool:
    """Kernels are added under keys, which `results` takes. The key of a built-in kernel is its spec."""

    def __init__(self, on_kernel: Callable[[], None], start: Start) -> None:
        self.new: dict[str, bytes] = {}
        """What has been compiled, and is to be cached."""
        self.workers: Workers | None = None
        self.stores_weights = False
        self._on_kernel, self._start = on_kernel, start
        self._results: dict[str, Callable[[], bytes]] = {}
        self._waiting: dict[str, bool] = {}
        """The specs that are not done, in order, each with whether it is in the workers' queue or hands."""
        self._seconds = 0.0
        self._has_collected = False

    def add_specs(self, seconds: Mapping[str, float]) -> None:
        """Adds built-in kernels, each with a guess at its compile time. The longest go first, to end together."""
        for spec in sorted(seconds, key=seconds.__getitem__, reverse=True):
            if spec in self._results or spec in self._waiting or self._is_cached(spec):
                self._on_kernel()
            else:
                self._waiting[spec] = False
                self._seconds += seconds[spec]
        self.start_workers(int(self._seconds / _SECONDS_PER_WORKER) - 1)
        for spec in [spec for spec, is_offered in self._waiting.items() if not is_offered]:
            self._waiting[spec] = self.workers is not None and self.workers.offer(spec)

    def add_function(self, function: ir.Function, cpu: Target) -> str:
        """Adds a kernel that has no spec. Its key is a digest of the code that it turns out to have."""
        emitted = emit_function(function, cpu)
        key = _key_of(emitted.interface + emitted.text, cpu)
        if key not in self._results and not self._is_cached(key):
            self._finish(key, emitted, is_last=False)
        self._on_kernel()
        return key

    def results(self, keys: Collection[str]) -> dict[str, CompiledKernel]:
        """The kernels with these keys. Until they are done, this process takes its share of the queue."""
        for key in keys:
            while key in self._waiting:
                self._work_towards(key)
        return {key: compiled_from(self._results[key]()) for key in keys}

    def store_meanwhile(self, weights: Iterable[Weight]) -> None:
        """Writes a program's weights to the cache while the workers are busy, and not afterwards while they idle."""
        if self.stores_weights and self.workers:
            cache.store_weights(weights)

    def idle_threads(self, threads: int) -> int:
        """How many of `threads` would have a core that no worker is using."""
        return max(threads - (self.workers.count if self.workers and self._waiting else 0), 1)

    def object_code(self, llvm_text: str, cpu: Target, optimises: bool) -> bytes:
        """Compiles the module of an entry function, which new weights leave as it was."""
        if not self._is_cached(key := _key_of(f"{optimises} {llvm_text}", cpu)):
            self.new[key] = code = (object_code if optimises else unoptimised_object_code)(llvm_text, cpu)
            return code
        return self._results[key]()

    def start_workers(self, wanted: int) -> None:
        """Starts workers until there are as many as `wanted`, or as there are further cores."""
        if wanted <= 0 or (self.workers.count if self.workers else 0) >= min(wanted, cores := thread_count(None) - 1):
            return
        from cinn_py.compiler import workers

        with contextlib.suppress(OSError):  # the process may be at a limit; what no worker takes is compiled here
            if self.workers or workers.can_start():
                self.workers = self.workers or workers.Workers()
                while self.workers.count < min(wanted, cores, _MOST_WORKERS):
                    self.workers.start_one()

    def _work_towards(self, key: str) -> None:
        workers = self.workers
        if workers and self._receive(workers.replies(waits=False)):
            return
        if workers and not self._has_collected and len(self._waiting) <= _LAST_KERNELS * (workers.count + 1):
            self._has_collected = True
            collect_meanwhile()
        spec = (workers and workers.take()) or next(
            (x for x, is_offered in self._waiting.items() if not is_offered), None
        )
        if spec is None and workers and not workers.has_lost_one:
            self._receive(workers.replies(waits=True))
        elif (spec := spec or key) in self._waiting:
            del self._waiting[spec]
            self._finish(spec, emit_spec(spec), is_last=not self._waiting)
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

    def _finish(self, key: str, emitted: Emitted, is_last: bool) -> None:
        """Hands a kernel to LLVM. With no workers to fill the cores, that runs on a second thread."""

        def job() -> bytes:
            data = emitted.compile()
            if not emitted.has_warned:
                self.new[key] = data
            return data

        self._results[key] = (at_once if is_last or self.workers else self._start)(job)

    def _is_cached(self, key: str) -> bool:
        if (data := cache.load_kernel(cache.source_digest() + key)) is not None:
            self._results[key] = lambda: data
        return data is not None


@contextlib.contextmanager
def kernel_pool(on_kernel: Callable[[], None]) -> Iterator[KernelPool]:
    """A pool whose thread and processes are gone when the block ends. Even after an error, it caches its work."""
    with second_thread() as start:
        pool = KernelPool(on_kernel, start)
        try:
            yield pool
        finally:
            if pool.workers:
                pool.workers.close()
            cache.store_kernels({cache.source_digest() + key: data for key, data in pool.new.copy().items()})


def _key_of(text: str, cpu: Target) -> str:
    return xxhash.xxh3_128_hexdigest((target_text(cpu) + text).encode())

"""The name under which a compiled program is cached: a digest of everything that its code depends on."""

from dataclasses import replace
from typing import Any

import numpy as np
import xxhash

from cinn_py.compiler import user_strategies
from cinn_py.compiler.request import Request
from cinn_py.graph.inference import exact_key
from cinn_py.graph.nodes import Constant, State, Value, nodes_of
from cinn_py.ir import Dim
from cinn_py.runtime.cache import source_digest
from cinn_py.support.snapshots import StoredArray


def cache_key(request: Request) -> str | None:
    """The request's key, or None if it needs a user's op or strategy, since nothing tells when that is edited."""
    inputs, fetches, cpu = request.inputs, request.fetches, request.cpu
    if request.is_customised and user_strategies.may_apply(request.outputs):
        return None
    digest = xxhash.xxh3_128()
    numbers: dict[Value, int] = {feed: position for position, feed in enumerate(inputs)}

    def note(*things: Any) -> None:
        digest.update(repr(things).encode(errors="surrogatepass"))

    def number(value: Value) -> str:
        if value not in numbers and isinstance(value, Constant):
            note(value)
            if isinstance(contents := value.contents, StoredArray):  # its file has been hashed already
                note(contents.snapshot.digest, contents.offset)
            else:
                digest.update(contents.reshape(-1).view(np.uint8).data)
        return f"%{numbers.setdefault(value, len(numbers))}"

    hints = [request.hints.get(n, n.hint) for feed in inputs for n in feed.shape if isinstance(n, Dim)]
    note(source_digest(), replace(cpu, features=frozenset()), sorted(cpu.features))
    note(request.is_exact, request.sizes, hints, sorted(request.recorded.items()))
    note([(feed.name, feed) for feed in inputs], sorted(request.complex_names))
    note([xxhash.xxh3_128_digest(feed.initial) for feed in inputs if isinstance(feed, State)])
    for node in nodes_of(request.outputs):
        if user_strategies.is_users(node.op):
            return None
        note(node.op, exact_key(node.arguments(number)), node.layer, [number(result) for result in node.results])
    note([(name, number(value)) for name, value in fetches], request.overwrites)
    return digest.hexdigest()

"""The table that makes equal expressions one object, without keeping them alive.

A `WeakValueDictionary` runs Python code for each node that is born or dies. This one sweeps out the dead in bulk.

A key must name its node's operands by `id`, which is safe since a live node keeps them. Holding them would keep the
node too, as an operand may be a load of the very tensor that the node computes.
"""

import threading
import weakref
from typing import Any, TypeVar

from cinn_py.support.system import at_fork

T = TypeVar("T")

_FEWEST_SWEPT = 2**14
DEAD: weakref.ref[Any] = weakref.ref(set[Any]())


class Interned:
    def __init__(self) -> None:
        self._nodes: dict[object, weakref.ref[Any]] = {}
        self.reference = self._nodes.get
        """`reference(key, DEAD)()` is the node or None. It runs no Python code."""
        self._limit = _FEWEST_SWEPT
        self._renew_lock()
        at_fork(after_in_child=self._renew_lock)

    def setdefault(self, key: object, node: T) -> T:
        new = weakref.ref(node)
        if self._nodes.setdefault(key, new) is new and len(self._nodes) <= self._limit:
            return node  # a new key needs no lock: only the entries of dead nodes are ever replaced or removed
        with self._lock:
            earlier: T | None = self._nodes.setdefault(key, new)()
            if earlier is None:
                self._nodes[key] = new
            elif len(self._nodes) > self._limit:
                self._sweep()
            return node if earlier is None else earlier

    def _sweep(self) -> None:
        for key in [key for key, reference in self._nodes.copy().items() if reference() is None]:
            del self._nodes[key]
        self._limit = max(2 * len(self._nodes), _FEWEST_SWEPT)

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()

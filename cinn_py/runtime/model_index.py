"""Notes in the cache that lead from a model's files to its image, without its graph or the modules that build one.

They are made only for what has compiled, so whatever would be refused takes the long way, and is refused there.
"""

import sys

import numpy as np

from cinn_py.runtime import cache
from cinn_py.runtime.image import Image
from cinn_py.specs import Specs


def are_open() -> bool:
    """Until the ops are imported, the user can have no op, converter or strategy that changes what the files mean."""
    return "cinn_py.ops" not in sys.modules


def specs_of(digest: str) -> tuple[Specs, Specs] | None:
    """The inputs and outputs of the program in the files with this digest."""
    note = cache.load(digest)
    return None if note is None else (note.inputs, note.outputs)


def key_of(digest: str, options: str) -> str | None:
    """The cache key of that program when it is compiled with `options`."""
    note = cache.load(digest + options)
    return None if note is None else note.code.decode()


def remember(digest: str, inputs: Specs, outputs: Specs, options: str, key: str) -> None:
    """Storing the image has just made room in the cache, and notes are small, so they evict nothing."""
    nothing = np.empty(0, np.uint8)
    cache.store(digest, Image(inputs, outputs, (), b"", nothing, (), ()), evicts=False)
    cache.store(digest + options, Image((), (), (), key.encode(), nothing, (), ()), evicts=False)

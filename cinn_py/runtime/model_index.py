"""Notes in the cache that lead from a model's files to its image, without its graph or the modules that build one.

They are made only for what has compiled, so whatever would be refused takes the long way, and is refused there.
"""

from typing import Any

import numpy as np

from cinn_py.runtime import cache
from cinn_py.runtime.image import Image
from cinn_py.specs import Specs

# The registries that change the code for a model's files. They are here so that looking at them imports no IR.
# A user's op has no place among them: it gets into a Paddle model only through a user's converter.
CONVERTERS: dict[str, Any] = {}
BUILT_IN_CONVERTERS: dict[str, Any] = {}
USER_STRATEGIES: list[Any] = []


def specs_of(digest: str) -> tuple[Specs, Specs] | None:
    """The inputs and outputs of the program in the files with this digest."""
    note = cache.load(digest)
    return None if note is None else (note.inputs, note.outputs)


def image_of(digest: str, options: str) -> Image | None:
    """The cached image of that program compiled with `options`, unless a user's strategy might apply to it."""
    note = None if USER_STRATEGIES else cache.load(digest + options)
    return None if note is None else cache.load(note.code.decode())


def remember(digest: str, inputs: Specs, outputs: Specs, options: str, key: str) -> None:
    """Storing the image has just made room in the cache, and notes are small, so they evict nothing."""
    nothing = np.empty(0, np.uint8)
    cache.store(digest, Image(inputs, outputs, (), b"", nothing, (), ()), evicts=False)
    cache.store(digest + options, Image((), (), (), key.encode(), nothing, (), ()), evicts=False)

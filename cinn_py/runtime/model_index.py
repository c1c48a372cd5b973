"""An index in the cache from a model's files to its image, so that a warm start builds no graph.

Entries exist only for what has compiled, so a model that would be refused reaches the importer and its error.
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
    entry = cache.load(digest)
    return None if entry is None else (entry.inputs, entry.outputs)


def image_of(digest: str, options: str) -> Image | None:
    """The cached image of that program compiled with `options`, unless a user's strategy might apply to it."""
    entry = None if USER_STRATEGIES else cache.load(digest + options)
    return None if entry is None else cache.load(entry.code.decode())


def remember(digest: str, inputs: Specs, outputs: Specs, options: str, key: str) -> None:
    """Adds a model to the index. Entries are small, and storing the image has just made room, so none evicts."""
    nothing = np.empty(0, np.uint8)
    cache.store(digest, Image(inputs, outputs, (), b"", nothing, (), ()), evicts=False)
    cache.store(digest + options, Image((), (), (), key.encode(), nothing, (), ()), evicts=False)

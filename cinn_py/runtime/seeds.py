"""The seed of the random ops that are not given one of their own."""

import numbers
import random

from cinn_py.errors import ArgumentError

_seed = 0
_source = random.Random()


def seed(seed: int = 0) -> int:
    """Make the random ops built from now on repeatable, and return the seed. 0 only reads it."""
    global _seed
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise ArgumentError(f"a seed is a whole number from 0 up, not {seed!r}")
    if seed:
        _seed = int(seed)
        _source.seed(_seed)
    return _seed


def clear_seed() -> int:
    """Make the random ops differ from one process to the next again, and return the old seed."""
    global _seed
    old, _seed = _seed, 0
    _source.seed()
    return old


def set_cinn_cudnn_deterministic(state: bool = True) -> None:
    """Accepted for CINN's scripts. Results here are always deterministic."""


def next_seed() -> int:
    """A seed for one op, so that no two draw the same numbers."""
    return _source.randrange(1, 2**63)

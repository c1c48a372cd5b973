"""Export many calls of the installed Paddle as one model, with its results.

A sample is a function whose parameters are named after the entries of `FEEDS`.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import paddle

Sample = Callable[..., Any]

_random = np.random.default_rng(0)


def _floats(*shape: int, low: float = -3, high: float = 3) -> np.ndarray:
    return _random.uniform(low, high, shape).astype("float32")


FEEDS = {
    "one": _floats(),
    "v": _floats(5),
    "m": _floats(3, 5),
    "n": _floats(3, 5),
    "unit": _floats(3, 5, low=0.05, high=0.95),
    "square": _floats(4, 4),
    "t": _floats(2, 3, 4),
    "signal": _floats(2, 4, 9),
    "image": _floats(2, 4, 7, 6),
    "last": _floats(2, 7, 6, 4),
    "volume": _floats(2, 2, 4, 5, 6),
    "grid": _floats(2, 3, 5, 2, low=-1.4, high=1.4),
    "special": np.array([np.nan, np.inf, -np.inf, 0, -0.5, 1.5, 2.5], "float32"),
    "double": _floats(3, 5).astype("float64"),
    "i": _random.integers(-9, 10, (3, 5)),
    "j": _random.choice([-4, -3, 2, 3, 5], (3, 5)),
    "small": _random.integers(0, 4, (3, 5)).astype("int32"),
    "rows": np.array([2, 0, 2, 1]),
    "labels": np.array([4, 0, 2]),
    "ids": _random.integers(0, 3, (3, 5)),
    "p": _random.random((3, 5)) < 0.5,
    "q": _random.random((3, 5)) < 0.5,
    "z": _floats(3, 10).view("complex64"),
}
_FREE_AXES = {
    **dict.fromkeys(("m", "n", "i", "p", "rows", "grid"), (0,)),
    **{"t": (0, 1), "signal": (0, 2), "image": (0, 2, 3), "last": (0, 1, 2), "ids": (0, 1)},
}


def weight(*shape: int, low: float = -1) -> Any:
    return paddle.assign(np.random.default_rng(shape).uniform(low, 1, shape).astype("float32"))


def constant(values: Any, dtype: str = "int64") -> Any:
    return paddle.assign(np.array(values, dtype))


@dataclass
class Export:
    prefix: Path
    feeds: dict[str, np.ndarray]
    expected: list[np.ndarray]
    sources: list[str]
    """Where the sample behind each output is written."""


@contextlib.contextmanager
def static_graph() -> Iterator[tuple[Any, Any]]:
    paddle.enable_static()
    try:
        main, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(main, startup), paddle.static.scope_guard(paddle.static.Scope()):
            yield main, startup
    finally:
        paddle.disable_static()


def export(samples: Sequence[Sample], folder: Path, *, free: bool = False) -> Export:
    names = sorted({name for sample in samples for name in inspect.signature(sample).parameters})
    with static_graph() as (main, startup):
        paddle.seed(0)
        data = {name: paddle.static.data(name, _declared(name, free), FEEDS[name].dtype.name) for name in names}
        outputs, sources = [], []
        for sample in samples:
            results = paddle.utils.flatten(sample(*(data[name] for name in inspect.signature(sample).parameters)))
            outputs += [x if paddle.is_complex(x) else paddle.assign(x) for x in results]  # Paddle 2 cannot copy those.
            sources += [f"line {sample.__code__.co_firstlineno}"] * len(results)
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(startup)
        paddle.static.save_inference_model(str(folder / "model"), list(data.values()), outputs, executor, program=main)
        saved, feed_names, fetches = paddle.static.load_inference_model(str(folder / "model"), executor)
        feeds = {name: FEEDS[name] for name in feed_names}
        # An in-place op may write to the array that it is fed.
        expected = executor.run(saved, feed={name: x.copy() for name, x in feeds.items()}, fetch_list=fetches)
    return Export(folder / "model", feeds, expected, sources)


def _declared(name: str, free: bool) -> list[int]:
    return [-1 if free and axis in _FREE_AXES.get(name, ()) else n for axis, n in enumerate(FEEDS[name].shape)]

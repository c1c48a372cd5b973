"""The steps that a refusal advises are accepted."""

import itertools
import re
from collections import Counter

import pytest

import cinn_py as cinn
from cinn_py import ir, schedules


def gradients():
    """Two outputs and a reduction share a producer, and a third output reads two stages."""
    image, k = ir.placeholder((10, 10), name="image"), ir.reduce_axis(10, "k")
    gray = ir.compute(image.shape, lambda i, j: ir.sqrt(image[i, j]), "gray")
    across = ir.compute((8, 8), lambda i, j: gray[i, j + 2] - gray[i, j], "across")
    down = ir.compute((8, 8), lambda i, j: gray[i + 2, j] - gray[i, j], "down")
    total = ir.compute((8,), lambda i: ir.sum(gray[i, k], k), "total")
    half = ir.compute((8, 8), lambda i, j: down[i, j] / 2, "half")
    share = ir.compute((8, 8), lambda i, j: across[i, j] * half[i, j] / total[i], "share")
    return schedules.Schedule([across, down, share])


def take(s, primitive, *names):
    loops = {str(loop): loop for stage in s.stages for loop in s.loops(stage)}
    getattr(s, primitive)(*(loops.get(name, name) for name in names))


def test_every_advised_step_is_accepted():
    s, advised = gradients(), Counter()
    names = [stage.name for stage in s.stages]
    steps = [("compute_inline", name) for name in names]
    for name, host in itertools.permutations(names, 2):
        steps += [(place, name, f"{host}.i") for place in ("compute_at", "reverse_compute_at")]
        steps += [("compute_with", f"{name}.i", f"{host}.i")]
    for step in steps:
        try:
            take(s.copy(), *step)
        except cinn.ScheduleError as error:
            for primitive, arguments in re.findall(r"(\w*compute_\w+)\((.*?)\)", str(error)):
                take(s.copy(), primitive, *arguments.split(", "))
                advised[primitive] += 1
    assert set(advised) == {"compute_inline", "compute_at", "reverse_compute_at", "compute_with"}


def test_following_the_advice_places_a_producer_of_two_outputs():
    s = schedules.Schedule(gradients().outputs[:2])
    with pytest.raises(
        cinn.ScheduleError, match=r"down reads it outside that loop; use compute_with\(down.i, across.i\)$"
    ):
        take(s, "compute_at", "gray", "across.i")
    take(s, "compute_with", "down.i", "across.i")
    take(s, "compute_at", "gray", "across.i")
    assert "gray: float32[3, 10]" in str(s.verify())

"""Chooses the sites that save the most time within the tolerance."""

import bisect
import math
import statistics
from collections.abc import Callable, Collection, Sequence

from cinn_py.quantization.sites import Site

_SAMPLES_TO_RANK = 4

Error = Callable[[Collection[Site], int], float]
"""The error of the worst output on the sample of a given number, with some sites quantised."""


def choose_sites(
    sites: Sequence[Site], error: Error, samples: int, tolerance: float, step: Callable[[], None]
) -> list[Site]:
    """The chosen sites, with the one that costs most error for its gain last. `step` is called once for each site."""
    order = list(range(samples))

    def fits(chosen: Collection[Site]) -> bool:
        for sample in order:
            if not error(chosen, sample) <= tolerance:
                order.insert(0, order.pop(order.index(sample)))  # the sample that failed is likely to fail next
                return False
        return True

    if fits(sites):
        return sorted(sites, key=lambda site: -site.saved_cycles)
    ranking, alone = sorted(order, key=lambda sample: -error(sites, sample))[:_SAMPLES_TO_RANK], {}
    for site in sites:
        alone[site] = [error([site], sample) for sample in ranking]
        step()
    ranked = [site for site in sites if max(alone[site]) <= tolerance]
    ranked.sort(key=lambda site: statistics.fmean(e * e for e in alone[site]) / site.saved_cycles)
    count = bisect.bisect(range(len(ranked)), False, key=lambda last: not fits(ranked[: last + 1]))
    chosen = ranked[:count]
    errors = [error(chosen, sample) for sample in ranking]
    for site in ranked[count + 1 :]:  # independent errors add in squares, which rules most of these out unseen
        if max(map(math.hypot, errors, alone[site])) <= tolerance and fits([*chosen, site]):
            chosen.append(site)
            errors = [error(chosen, sample) for sample in ranking]
    return chosen

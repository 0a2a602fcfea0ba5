"""Divides an axis among ranks. Heads are dealt as by HeadDealer.h in --flash-sequence-parallel.

Pieces here may differ in size, so no rank computes or receives a spare copy.
"""

from itertools import pairwise
from typing import NamedTuple


class Span(NamedTuple):
    """Consecutive indices. Unlike a range, it may have symbolic bounds."""

    start: int
    size: int

    @property
    def stop(self) -> int:
        return self.start + self.size


def chunks(whole: Span, ranks: int) -> list[Span]:
    """As DTensor cuts an axis: ceil(size / ranks) for each rank, until none is left."""
    each = (whole.size + ranks - 1) // ranks
    bounds = [min(rank * each, whole.size) for rank in range(ranks + 1)]
    return [Span(whole.start + start, stop - start) for start, stop in pairwise(bounds)]


def deal(heads: Span, group: int, ranks: int) -> list[Span]:
    """Each rank's query heads, where `group` of them share a key head.

    If that makes no share larger, each group has ranks of its own, and they need one key head each.
    So 14 heads in 2 groups give 4 ranks 4, 3, 4 and 3 heads, and not 4, 4, 4 and 2.
    """
    in_order, groups = chunks(heads, ranks), heads.size // group
    if heads.start % group or heads.size % group or not 0 < groups <= ranks:
        return in_order
    shares = [
        share
        for first in range(heads.start, heads.stop, group)
        for share in chunks(Span(first, group), ranks // groups)
    ]
    if shares[0].size > in_order[0].size:
        return in_order
    return shares + [Span(heads.stop, 0)] * (ranks - len(shares))


def key_heads(heads: Span, group: int) -> Span:
    """Those that some query heads use."""
    first = heads.start // group
    return Span(first, (heads.stop - 1) // group + 1 - first if heads.size else 0)


def runs(heads: Span, group: int) -> list[Span]:
    """Cuts query heads into at most three runs, in each of which all key heads serve as many.

    They are the end of one group, whole groups, and the start of another. Each is one kernel call.
    """
    first_whole = min(-(-heads.start // group) * group, heads.stop)
    last_whole = max(heads.stop // group * group, first_whole)
    bounds = pairwise((heads.start, first_whole, last_whole, heads.stop))
    return [Span(start, stop - start) for start, stop in bounds if stop > start]

"""Dropout, whose draws carry the mark with which the recogniser can leave them to the kernel."""

from typing import Any

import torch

from ....bridge.scalars import FLOATS
from ....bridge.writer import Type, Value
from .site import Site, rule


def _draws(site: Site, p: Any) -> Value | None:
    """A tensor whose elements are 0 with probability `p`, and otherwise 1 / (1 - p)."""
    if not isinstance(p, float) or not 0 < p < 1 - 2**-24 or site.element not in FLOATS:
        return None
    writer, kind = site.writer, Type("f64" if site.element == "f64" else "f32", site.shape)

    def draw(splicer: Any, seed: Any, *shape: Any) -> list[Any]:
        return [splicer.call(torch.dropout, splicer.full(shape, 1, kind.element), p, True)]

    (seed,) = writer.call([], [Type("i64", (2,))], lambda splicer: [splicer.seed()])
    mark = f"flash.dropout = {p:.17e} : f32"
    (draws,) = writer.call([seed, *map(writer.size, site.shape)], [kind], draw, mark)
    writer.tie(draws)
    writer.random.add(draws.number)
    return draws


@rule("native_dropout")
def _dropout(site: Site, x: Value, p: Any, train: bool | None) -> Value | None:
    draws = None if train is False else _draws(site, p)
    return draws and site.writer.apply("multiply", site.type, x, draws, computed_in=draws.element)


@rule("bernoulli")
def _bernoulli(site: Site, _: Value, keep: Any = None, generator: Any = None) -> Value | None:
    """On the CPU, dropout multiplies by `bernoulli(keep) / keep`. The rule for `div` completes this."""
    draws = _draws(site, 1 - keep) if isinstance(keep, float) and generator is None else None
    if not draws:
        return None
    flags = site.writer.apply("not_equal", site.type, draws, 0, computed_in=draws.element)
    site.writer.draws[flags, keep] = draws
    return flags

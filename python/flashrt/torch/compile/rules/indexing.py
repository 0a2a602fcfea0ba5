"""Ops that read a tensor at indices."""

from collections.abc import Sequence
from typing import Any

from ....bridge.scalars import Body, Scalar
from ....bridge.writer import Loops, Value
from .site import Site, rule


def _along(indices: Value, first: int, site: Site) -> tuple[Value, Loops]:
    """An index tensor whose axes are the result's from `first` on, but for those that broadcast."""
    loops = range(first, first + len(indices.shape))
    return indices, [
        None if n == 1 != site.shape[loop] else loop
        for n, loop in zip(indices.shape, loops, strict=True)
    ]


def _size(site: Site, x: Value, axis: int) -> Scalar | int:
    size = x.shape[axis]
    return size if isinstance(size, int) else Scalar(site.writer.size(size).name, "index")


@rule("index", "_unsafe_index")
def _index(site: Site, x: Value, indices: Sequence[Value | None]) -> Value | None:
    given = {axis: index for axis, index in enumerate(indices) if index}
    if (
        not given
        or 0 in x.shape
        or any(index.element not in ("i32", "i64") for index in given.values())
    ):
        return None
    # The indices' common shape takes their place if they are neighbours, and otherwise comes first.
    rank = len(site.shape) - len(x.shape) + len(given)
    first = min(given) if max(given) - min(given) < len(given) else 0
    sizes = {axis: _size(site, x, axis) for axis in given}

    def find(body: Body, *elements: Scalar) -> list[Scalar]:
        def from_the_start(axis: int, index: Scalar) -> Scalar:
            index = body.cast(index, "i64")
            return body.where(
                body.apply("less", index, 0), body.apply("add", index, sizes[axis]), index, "i64"
            )

        read = dict(zip(given, elements, strict=True))
        others = (loop for loop in range(len(site.shape)) if not first <= loop < first + rank)
        return [
            from_the_start(axis, read[axis]) if axis in read else body.index(next(others))
            for axis in range(len(x.shape))
        ]

    tensors = (_along(index, first + rank - len(index.shape), site) for index in given.values())
    return site.writer.gather(x, site.shape, find, *tensors)


@rule("index_select", "gather")
def _gather(
    site: Site, x: Value, dim: int, indices: Value, sparse_grad: bool = False
) -> Value | None:
    if not x.shape or not indices.shape or 0 in x.shape or sparse_grad:
        return None
    axis = dim % len(x.shape)

    def find(body: Body, index: Scalar) -> list[Scalar]:
        return [index if loop == axis else body.index(loop) for loop in range(len(x.shape))]

    return site.writer.gather(
        x, site.shape, find, _along(indices, axis if site.name == "index_select" else 0, site)
    )


@rule("embedding")
def _embedding(
    site: Site,
    table: Value,
    ids: Value,
    padding_idx: Any = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value | None:
    if scale_grad_by_freq or sparse or not isinstance(padding_idx, int):
        return None
    writer, last = site.writer, len(site.shape) - 1
    rows = writer.gather(
        table, site.shape, lambda body, row: [row, body.index(last)], _along(ids, 0, site)
    )
    if padding_idx < 0 or not site.trains:
        return rows

    def choose(body: Body, row: Scalar, fixed: Scalar, learned: Scalar) -> Scalar:
        return body.where(body.apply("equal", row, padding_idx), fixed, learned, site.element)

    return writer.map(
        site.type, choose, writer.reshape(ids, (*ids.shape, 1)), writer.detach(rows), rows
    )


@rule("flip")
def _flip(site: Site, x: Value, dims: Sequence[int]) -> Value:
    sizes = {dim % len(x.shape): _size(site, x, dim) for dim in dims if x.shape}

    def find(body: Body) -> list[Scalar]:
        indices = [body.index(axis) for axis in range(len(x.shape))]
        for axis, size in sizes.items():
            indices[axis] = body.apply(
                "subtract", body.apply("subtract", body.cast(size, "i64"), 1), indices[axis]
            )
        return indices

    return site.writer.gather(x, site.shape, find)

"""Collectives along one axis of a device mesh. They are functional, so they trace and compile."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import DeviceMesh

from .shares import Span


def trade(
    tensor: Tensor,
    ranks: tuple[DeviceMesh, int],
    cut: tuple[int, Sequence[Span]],
    join: tuple[int, Sequence[int]],
) -> Tensor:
    """One all-to-all, the exchange of DeepSpeed-Ulysses (Jacobs et al., arXiv:2309.14509).

    `cut` is a dimension, and the span of it that goes to each rank. `join` is another, and the size
    that each rank has of it. Spans may overlap, as key heads do; gradients are then summed.
    """
    (cut_dim, spans), (join_dim, sizes) = cut, join
    mine = spans[ranks[0].get_local_rank(ranks[1])]
    rows = tensor.movedim(cut_dim, 0)
    bounds = [Span(0, 0), *spans, Span(rows.shape[0], 0)]
    if any(before.stop != after.start for before, after in pairwise(bounds)):
        rows = torch.cat([rows[span.start : span.stop] for span in spans])

    shapes = [[mine.size, *rows.shape[1:]] for _ in sizes]
    for shape, size in zip(shapes, sizes, strict=True):
        shape[join_dim + (join_dim < cut_dim)] = size
    sent = [span.size * math.prod(rows.shape[1:]) for span in spans]
    received = [math.prod(shape) for shape in shapes]
    flat = collectives.all_to_all_single_autograd(rows.contiguous().view(-1), received, sent, ranks)
    pieces = zip(flat.split(received), shapes, strict=True)
    return torch.cat([piece.view(shape).movedim(0, cut_dim) for piece, shape in pieces], join_dim)


def from_first_rank(tensor: Tensor, mesh: DeviceMesh) -> Tensor:
    for mesh_dim in range(mesh.ndim):
        tensor = collectives.wait_tensor(collectives.broadcast(tensor, 0, (mesh, mesh_dim)))
    return tensor


def check_agreement(tensors: Iterable[Tensor], ranks: tuple[DeviceMesh, int]) -> None:
    """Ranks that differ about a whole tensor's shape would hang in a trade, or scramble it."""
    digest = 0
    for tensor in tensors:
        for size in tensor.shape:
            digest = (digest * 1_000_003 + size) % (2**31 - 1)
    mine = torch.full((1,), digest, dtype=torch.int64, device=ranks[0].device_type)
    greatest = collectives.all_reduce(torch.cat([mine, -mine]), "max", ranks)
    torch._assert_async(
        (greatest[0] == -greatest[1]),
        "the ranks disagree about the shapes of attention's operands; "
        "if their slices are uneven, give DTensor.from_local the whole shape and stride",
    )

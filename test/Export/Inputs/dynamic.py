"""Factories whose traces hold for some sizes only."""

import torch
from modules import Function
from torch.export import Dim


def _open(function, *shape):
    return Function(function), (torch.randn(shape),), (({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},),)


def branch():
    return _open(lambda x: x * 2 if x.shape[1] > 16 else x + 1, 2, 8)


def branch_on_small_sizes():
    """The sample does not reach the second test of the first pair."""
    return _open(lambda x: -x if (x.size(0) == 1 and x.size(1) > 16) or not x.size(1) else x, 2, 8)


def unless_square():
    return _open(lambda x: x if x.is_same_size(x.T) else -x, 2, 8)


def squeeze_and_slice():
    return _open(lambda x: x.squeeze(0) * x[:, :2].shape[1], 3, 8)


def multiple_of_four():
    return _open(lambda x: x - 1 if x.shape[1] % 4 else x + 1, 2, 8)


def declared():
    batch, half = Dim("batch"), Dim("half", min=3, max=20)
    axes = {0: batch, 1: 2 * half}, {0: batch, 1: half + 3}
    return Function(lambda x, y: x.sum() + y), (torch.randn(3, 8), torch.randn(3, 7)), (axes,)


def attention():
    visible = torch.ones(16, 16, dtype=torch.bool).tril()

    def function(x):
        batch, length, _ = x.shape
        heads = x.view(batch, length, 2, 4).transpose(1, 2)
        scores = (heads @ heads.mT).masked_fill(~visible[:length, :length], -torch.inf)
        return (scores.softmax(-1) @ heads).transpose(1, 2).contiguous().view(batch, length, 8)

    return _open(function, 2, 5, 8)

"""A decoder whose cache has a fixed size, and is written at positions that the caller gives."""

import torch
from torch import nn


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 32), nn.Embedding(32, 32)
        self.project, self.head = nn.Linear(32, 96), nn.Linear(32, 50)

    def forward(self, ids, positions, keys, values):
        x = self.words(ids) + self.places(positions)
        q, k, v = (t.unflatten(-1, (4, 8)).transpose(1, 2) for t in self.project(x).chunk(3, -1))
        keys, values = keys.index_copy(2, positions, k), values.clone()
        values[:, :, positions] = v
        mask = torch.arange(keys.shape[2]) <= positions[:, None]
        y = nn.functional.scaled_dot_product_attention(q, keys, values, mask)
        return self.head(x + y.transpose(1, 2).flatten(2)), keys, values


def three_tokens():
    torch.manual_seed(0)
    caches = torch.randn(2, 4, 32, 8), torch.randn(2, 4, 32, 8)
    return Decoder(), (torch.randint(50, (2, 3)), torch.arange(5, 8), *caches)


def any_tokens():
    model, inputs = three_tokens()
    count = torch.export.Dim.DYNAMIC
    return model, inputs, ({1: count}, {0: count}, None, None)

"""The model of docs/tutorial.md."""

import torch


class Attention(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = torch.nn.Linear(32, 3 * 32)

    def forward(self, x: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).view(2, 8, 3, 4, 8).permute(2, 0, 3, 1, 4)
        visible = torch.ones(8, 8, dtype=torch.bool).tril() & real[:, None, None, :]
        scores = (q @ k.mT / 8**0.5).masked_fill(~visible, -torch.inf)
        return (scores.softmax(-1) @ v).transpose(1, 2)


def make() -> tuple[torch.nn.Module, tuple[torch.Tensor, ...]]:
    real = torch.arange(8) < torch.tensor([[8], [5]])
    return Attention(), (torch.randn(2, 8, 32), real)

"""A small decoder through torch.compile's flash backend and CUDA graphs, beside eager. See gpu-check."""

import sys

import torch
from flashrt.torch.compile import backend
from torch import nn

HEADS, WIDTH, LENGTH, WINDOW = 4, 64, 300, 100


class Layer(nn.Module):
    def __init__(self, has_functions: bool) -> None:
        super().__init__()
        self.project = nn.Linear(HEADS * WIDTH, 3 * HEADS * WIDTH)
        self.table = nn.Parameter(torch.randn(HEADS, 17)) if has_functions else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.project(x).unflatten(-1, (3, HEADS, WIDTH)).permute(2, 0, 3, 1, 4)
        positions = torch.arange(x.shape[1], device=x.device)
        behind = positions[:, None] - positions
        scores, far = q @ k.mT / WIDTH**0.5, behind >= WINDOW
        if self.table is not None:  # No clause covers either, so the driver compiles them in.
            scores, far = scores + self.table[:, behind.clamp(0, 16)], far & (positions >= 4)
        scores = scores.masked_fill((behind < 0) | far, -torch.inf)
        return x + (scores.softmax(-1) @ v).transpose(1, 2).flatten(2)


def main(device: str) -> None:
    model = nn.Sequential(Layer(has_functions=False), Layer(has_functions=True)).to(device)
    compiled = torch.compile(model, backend=backend, mode="reduce-overhead")
    for _ in range(3):  # CUDA graphs are recorded in the second call, and replayed in the third.
        x = torch.randn(2, LENGTH, HEADS * WIDTH, device=device)
        outcomes = []
        for run in model, compiled:
            with torch.autocast(device, torch.float16):
                y = run(x)
            gradients = torch.autograd.grad(y.square().sum(), list(model.parameters()))
            outcomes.append([result.detach().clone() for result in (y, *gradients)])
        for want, got in zip(*outcomes, strict=True):
            torch.testing.assert_close(got, want, rtol=0, atol=0.02 * want.abs().max().item())
    with torch.profiler.profile() as profile, torch.autocast(device, torch.float16):
        torch.compile(model, backend=backend, options={"strict": True})(x)
    if not any(event.name.startswith("flashrt::") for event in profile.events()):
        sys.exit("no kernel of Flash's was called")
    print("a compiled model gives eager's results and gradients")


if __name__ == "__main__":
    main(sys.argv[1])

"""What every kind of source is turned into."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch_mlir import ir

from .assertions import Condition
from .options import Options
from .weights import Weights

Tensors = tuple[torch.Tensor, ...]

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


class Program(Protocol):
    """A model as it is exported."""

    # The sizes for which it computes what the model does.
    conditions: list[Condition]

    def run(self, inputs: Tensors) -> Tensors:
        """Computes the expected outputs, or none if that would take too long."""

    def to_linalg(self, weights: Weights) -> ir.Module:
        """Converts it to a function `main` that flash-run can run."""


class Model(Protocol):
    # Sets of inputs by name. The first is the one that is traced.
    samples: dict[str, Tensors]
    input_names: list[str]

    def run(self, inputs: Tensors) -> Tensors:
        """Computes the outputs with the model's own framework."""

    def trace(self, options: Options) -> Program: ...


@dataclass
class SampleShape:
    batch: int
    length: int
    padding: str
    lengths: list[int] | None = None

    def mask(self) -> torch.Tensor:
        """One for a real token, zero for padding. Unless given, lengths fall evenly."""
        if self.padding == "none":
            return torch.ones(self.batch, self.length, dtype=torch.int64)
        falling = [self.length * (self.batch - row) // self.batch for row in range(self.batch)]
        lengths = self.lengths or (falling if self.batch > 1 else [self.length * 2 // 3])
        mask = (torch.arange(self.length) < torch.tensor(lengths).clamp(min=1)[:, None]).long()
        return mask.flip(1) if self.padding == "left" else mask


def sample_shapes(options: Options) -> dict[str, SampleShape]:
    """One shape for each kind of padding, and one of other sizes if the graph is dynamic."""
    batch, length = options.batch, options.length + (options.cache or 0)
    shapes = {side: SampleShape(batch, length, side, options.lengths) for side in options.padding}
    if options.dynamic:
        if "batch" in options.dynamic:
            batch += 1
        if "length" in options.dynamic:
            length -= (options.cache or length) // 3
        shapes["resized"] = SampleShape(batch, length, options.padding[-1])
    return shapes

"""Sample inputs for a file, which declares only their names and types."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

from .console import ExportError
from .model import SampleShape, Tensors, sample_shapes
from .options import Options

# A file does not say how large its vocabulary is, so made-up tokens stay below this.
_SMALL_VOCABULARY = 100


def to_torch(array: NDArray[Any]) -> torch.Tensor:
    array = np.array(array, order="C")
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(tensor: torch.Tensor) -> Any:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def _is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype == ml_dtypes.bfloat16


@dataclass
class Declared:
    name: str
    sizes: list[int | None]
    dtype: np.dtype[Any]

    def open_axes(self) -> dict[int, str]:
        """An open first axis is taken for the batch, and any other for the length."""
        axes = (axis for axis, size in enumerate(self.sizes) if size is None)
        return {axis: "length" if axis else "batch" for axis in axes}

    def make_up(self, shape: SampleShape) -> torch.Tensor:
        roles = self.open_axes()
        sizes: list[Any] = [
            getattr(shape, roles[n]) if n in roles else x for n, x in enumerate(self.sizes)
        ]
        if "mask" in self.name and len(sizes) == 2:
            data = SampleShape(sizes[0], sizes[1], shape.padding, shape.lengths).mask()
        elif _is_float(self.dtype):
            data = torch.randn(sizes)
        elif "position" in self.name and sizes:
            data = torch.arange(sizes[-1]).expand(sizes)
        else:
            few = 1 if "type" in self.name else 4 if self.dtype == bool else _SMALL_VOCABULARY
            data = torch.randint(few, sizes)
        return to_torch(data.numpy().astype(self.dtype))

    def read(self, path: Path) -> torch.Tensor:
        try:
            array = np.load(path)
        except (ValueError, TypeError, EOFError) as error:
            raise ExportError(f"{path}: not a readable .npy file: {error}") from error
        if self.dtype == ml_dtypes.bfloat16 and array.dtype == np.dtype("V2"):
            array = array.view(self.dtype)  # That is how NumPy saves ml_dtypes' bf16.
        pairs = zip(self.sizes, array.shape, strict=False)
        fits = len(self.sizes) in (0, array.ndim) and all(x in (None, n) for x, n in pairs)
        converted: Any = array.astype(self.dtype) if array.dtype.kind in "biufV" else None
        if _is_float(self.dtype):
            fits &= _is_float(array.dtype)
        else:
            fits &= not _is_float(array.dtype) and np.array_equal(converted, array)
        if not fits or converted is None:
            sizes = ", ".join("?" if size is None else str(size) for size in self.sizes)
            raise ExportError(
                f"{path} holds {array.dtype}{list(array.shape)}, "
                f"which does not fit the input '{self.name}', of {self.dtype}[{sizes}]"
            )
        return to_torch(converted)


def make_samples(inputs: list[Declared], options: Options) -> dict[str, Tensors]:
    if not options.input:
        shapes = sample_shapes(options).items()
        return {name: tuple(one.make_up(shape) for one in inputs) for name, shape in shapes}
    if len(options.input) != len(inputs):
        names = ", ".join(one.name for one in inputs)
        raise ExportError(
            f"{options.source} takes {len(inputs)} inputs ({names}), "
            f"but --input gives {len(options.input)}"
        )
    return {"given": tuple(map(Declared.read, inputs, options.input))}

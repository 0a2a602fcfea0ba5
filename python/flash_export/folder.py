"""The folder that an export is written to."""

import re
import tempfile
from pathlib import Path

import numpy as np
import torch

from .model import Tensors
from .options import PADDINGS


def _save(folder: Path, prefix: str, tensors: Tensors) -> None:
    for index, tensor in enumerate(tensors):
        # NumPy has no bf16; flash-run converts.
        widened = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
        np.save(folder / f"{prefix}{index}.npy", widened.detach().contiguous().numpy())


def _remove_samples(folder: Path) -> None:
    """Removes an earlier export's samples, which would not fit the new graph, and nothing else."""
    for place in [folder / name for name in (*PADDINGS, "resized")] + [folder]:
        for path in place.glob("*.npy"):
            if re.fullmatch(r"(in|out)\d+", path.stem):
                path.unlink()
        if place != folder and place.is_dir() and not any(place.iterdir()):
            place.rmdir()


def write(folder: Path, graph: list[str], samples: dict[str, tuple[Tensors, Tensors]]) -> None:
    """Puts the first sample beside the graph and the others in subfolders.

    Files are written aside and then renamed, so a full disk leaves the folder as it was.
    """
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.is_dir())
    with tempfile.TemporaryDirectory(prefix=".flash-export-", dir=nearest) as name:
        staging = Path(name)
        with open(staging / "graph.mlir", "w", encoding="utf-8") as file:
            file.writelines(graph)
        for position, (sample, (inputs, outputs)) in enumerate(samples.items()):
            place = staging / sample if position else staging
            place.mkdir(exist_ok=True)
            _save(place, "in", inputs)
            _save(place, "out", outputs)

        if (folder / "graph.mlir").exists():
            _remove_samples(folder)
        for path in [path for path in staging.rglob("*") if path.is_file()]:
            target = folder / path.relative_to(staging)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)

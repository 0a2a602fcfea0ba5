"""Checks exported models under --flash-unpad, on each of their sets of inputs."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np


def numbered(folder, prefix):
    return [folder / f"{prefix}{n}.npy" for n in range(len(list(folder.glob(f"{prefix}*.npy"))))]


def find_padding(inputs, shape):
    """True at padded positions of a result [B, S, ...], if the last input is its mask."""
    mask = np.load(inputs[-1])
    if mask.shape != shape[:2] or not np.isin(mask, (0, 1)).all():
        return False
    return (mask == 0).reshape(mask.shape + (1,) * (len(shape) - 2))


def check(model, mode, samples, tolerance, scratch):
    graph = scratch / "graph.mlir"
    passes = ["--flash-fuse", "--cse", f"--flash-unpad=padded-rows={mode}"]
    subprocess.run(["flash-opt", model / "graph.mlir", *passes, "-o", graph], check=True)
    ops = re.findall(r"= flash\.(\w+)", graph.read_text())
    counts = [f"{ops.count(op)} {op}" for op in sorted(set(ops))]

    worst = 0.0
    for sample in filter(Path.is_dir, (model / name for name in samples)):
        inputs, expected = numbered(sample, "in"), numbered(sample, "out")
        flags = [f"--input={path}" for path in inputs]
        flags += [f"--output={scratch / path.name}" for path in expected]
        subprocess.run(["flash-run", "-O0", graph, *flags], check=True, stdout=subprocess.DEVNULL)
        for path in expected:
            want, got = np.load(path), np.load(scratch / path.name)
            if mode == "zero":
                want = np.where(find_padding(inputs, want.shape) & (got == 0), 0, want)
            error = np.abs(got - want).max() / np.abs(want).max()
            if not error <= tolerance:
                sys.exit(f"{path} is off by {error:.1e} under padded-rows={mode}")
            worst = max(worst, error)
    print(f"{model.name}, {mode}: {', '.join(counts)}; off by {worst:.0e}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--modes", nargs="+", default=["keep", "zero"])
    parser.add_argument("--samples", nargs="+", default=["left", "right", "resized"])
    parser.add_argument("--tolerance", type=float, default=1e-4)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for model in args.models:
            for mode in args.modes:
                check(model, mode, args.samples, args.tolerance, Path(scratch))


if __name__ == "__main__":
    main()

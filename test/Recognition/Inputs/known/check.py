"""Runs the named folders' graphs, which must fuse whole and give the stored results."""

import argparse
import subprocess
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tolerance", required=True)
parser.add_argument("names", nargs="+")
args = parser.parse_args()
for folder in (Path(__file__).parent / name for name in args.names):
    graph = folder / "graph.mlir"
    subprocess.run(["flash-opt", graph, "--flash-fuse=strict"], check=True, stdout=subprocess.PIPE)
    files = [f"--input={path}" for path in sorted(folder.glob("in*.npy"))]
    files += [f"--expect={path}" for path in sorted(folder.glob("out*.npy"))]
    subprocess.run(["flash-run", graph, "-O0", "--tolerance", args.tolerance, *files], check=True)

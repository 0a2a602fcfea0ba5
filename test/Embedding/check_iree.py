#!/usr/bin/env python3
"""Runs graphs from --flash-to-calls in IREE, whose MLIR is not ours.

IREE comes from PyPI, so CI runs this and ctest does not.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VERSION = "3.13.0"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / f"flash/iree-{VERSION}"
EXAMPLE = ROOT / "examples/iree/run.py"


class Iree(unittest.TestCase):
    def test_exported_llamas(self):
        for name in "llama_dynamic_sdpa", "llama_decode_tm":
            with self.subTest(name):
                command = [sys.executable, EXAMPLE, ROOT / "test/Models/Inputs" / name]
                printed = subprocess.check_output(command, text=True)
                self.assertRegex(printed, "^2 calls go to Flash\nresult 0 matches")

    def test_every_kind_of_call(self):
        import numpy as np

        spec = importlib.util.spec_from_file_location("example", EXAMPLE)
        example = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(example)
        graph = ROOT / "test/Conversion/to-calls.mlir"
        functions = example.load(graph)

        def floats(*shape):
            return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)

        x, valid = floats(2, 7, 4, 8), floats(3, 5) > -0.5
        for name, inputs, tolerance in (
            ("fixed", [x, floats(2, 7, 2, 8)], 1e-5),
            ("dynamic", [floats(3, 2, 5, 8).astype(np.float16), valid, floats(2)], 4e-3),
            ("packed", [floats(9, 2, 8)], 1e-5),
            ("gradient", [x, x[::-1].copy(), x * x], 1e-4),
        ):
            with self.subTest(name), tempfile.TemporaryDirectory() as scratch:
                results = functions[name](*inputs)
                results = results if isinstance(results, tuple) else (results,)
                flags = ["-O0", "--no-fuse", f"--entry={name}", f"--tolerance={tolerance}"]
                for flag, arrays in ("input", inputs), ("expect", [r.to_host() for r in results]):
                    for number, array in enumerate(arrays):
                        np.save(f"{scratch}/{flag}{number}.npy", array)
                        flags.append(f"--{flag}={scratch}/{flag}{number}.npy")
                subprocess.run([ROOT / "build/bin/flash-run", graph, *flags], check=True)


def main():
    if not (CACHE / "complete").exists():
        packages = [f"iree-base-{part}=={VERSION}" for part in ("compiler", "runtime")]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-deps"]
        subprocess.run([*pip, "--upgrade", "--target", CACHE, *packages], check=True)
        (CACHE / "complete").touch()
    # Not earlier: Python remembers a folder on its path that was missing when it started.
    os.environ.update(PYTHONPATH=str(CACHE), OMP_WAIT_POLICY="passive")
    sys.path.insert(0, str(CACHE))
    unittest.main()


if __name__ == "__main__":
    sys.path.insert(0, str(ROOT / "python"))
    from flash_export import environment

    environment.enter()  # It has pip and NumPy.
    main()

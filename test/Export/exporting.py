"""Exports into a scratch folder, and runs the result with the tools in build/bin."""

import contextlib
import io
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
from flash_export import options
from flash_export.console import ExportError
from flash_export.export import export

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / "build/bin"
MODULES = ROOT / "test/Export/Inputs/modules.py"


def numbered(folder, prefix):
    return sorted(folder.glob(f"{prefix}*.npy"), key=lambda path: int(path.stem[len(prefix) :]))


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


class ExportTest(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.out = self.scratch / "out"

    def export(self, source, flags=""):
        with contextlib.redirect_stderr(io.StringIO()):
            export(options.parse([str(source), *flags.split(), "-o", str(self.out)]))
        return (self.out / "graph.mlir").read_text()

    def run_tool(self, *command):
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def assert_matches(self, sample="", tolerance=1e-5):
        folder = self.out / sample
        expected = numbered(folder, "out")
        self.assertTrue(expected)
        inputs = [f"--input={path}" for path in numbered(folder, "in")]
        outputs = [f"--output={self.scratch / path.name}" for path in expected]
        self.run_tool(BIN / "flash-run", self.out / "graph.mlir", *inputs, *outputs)
        for path in expected:
            want, got = np.load(path), np.load(self.scratch / path.name)
            if want.dtype.kind != "f":
                np.testing.assert_array_equal(got, want, err_msg=path.name, strict=True)
                continue
            bound = tolerance * np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, 0, bound, err_msg=path.name, strict=True)

    def run_graph(self, *inputs):
        """Returns the first result, or the message with which the graph stops."""
        flags = [f"--output={self.scratch / path.name}" for path in numbered(self.out, "out")]
        for index, array in enumerate(inputs):
            np.save(self.scratch / f"in{index}.npy", array)
            flags.append(f"--input={self.scratch}/in{index}.npy")
        command = [BIN / "flash-run", "-O0", self.out / "graph.mlir", *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        return done.stderr if done.returncode else np.load(self.scratch / "out0.npy")

    def assert_fused(self, count):
        fused = self.run_tool(BIN / "flash-opt", self.out / "graph.mlir", "--flash-fuse=strict")
        self.assertEqual(fused.count("= flash.attention "), count)

    def given(self, *inputs):
        for index, array in enumerate(inputs):
            np.save(self.scratch / f"given{index}.npy", array)
        return " ".join(f"--input {self.scratch}/given{n}.npy" for n in range(len(inputs)))

    def assert_refused(self, source, message, flags=""):
        with self.assertRaisesRegex(ExportError, message):
            self.export(source, flags)
        self.assertFalse(self.out.exists())

#!/usr/bin/env python3
"""Exports real models and runs them with the tools in build/bin.

These tests need PyTorch and the Hugging Face hub, so CI runs them and ctest does not. They share
one process in flash-export's own environment, because PyTorch is slow to start.
"""

import contextlib
import io
import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "python"))
from flash_export import environment, options  # noqa: E402
from flash_export.console import ExportError  # noqa: E402

environment.enter()
import numpy as np  # noqa: E402
import onnx  # noqa: E402
from flash_export.export import export  # noqa: E402

BIN = ROOT / "build/bin"
MODULES = ROOT / "test/Export/Inputs/modules.py"
TINY = "--random-weights --set hidden_size=16 --set num_attention_heads=2 --set num_hidden_layers=1"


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
        expected = sorted(folder.glob("out*.npy"))
        self.assertTrue(expected)
        inputs = [f"--input={path}" for path in sorted(folder.glob("in*.npy"))]
        outputs = [f"--output={self.scratch / path.name}" for path in expected]
        self.run_tool(BIN / "flash-run", self.out / "graph.mlir", *inputs, *outputs)
        for path in expected:
            want, got = np.load(path), np.load(self.scratch / path.name)
            bound = tolerance * np.abs(want).max()
            np.testing.assert_allclose(got, want, 0, bound, err_msg=path.name, strict=True)

    def assert_refused(self, source, message, flags=""):
        with self.assertRaisesRegex(ExportError, message):
            self.export(source, flags)
        self.assertFalse(self.out.exists())


class Modules(ExportTest):
    def test_tm_tensor_ops_become_loops(self):
        for name in "scans", "dynamic_scan", "scatters", "sorts":
            with self.subTest(name):
                graph = self.export(f"{MODULES}:{name}")
                self.assertIn("scf.for", graph)
                self.assertNotIn("tm_tensor", graph)
                self.assert_matches()

    def test_views_that_merge_dynamic_sizes(self):
        self.export(f"{MODULES}:dynamic_views")
        self.assert_matches()

    def test_gelu_is_accurate(self):
        self.export(f"{MODULES}:gelus")
        self.assert_matches(tolerance=1e-6)

    def test_buffers_and_tied_weights(self):
        graph = self.export(f"{MODULES}:stateful")
        self.assertEqual(graph.count('"0x'), 3, "the embedding once, and two buffers")
        self.assert_matches()

    def test_bf16_is_saved_as_f32(self):
        self.assertIn("-> tensor<2x5x13xbf16>", self.export(f"{MODULES}:stateful", "--dtype bf16"))
        self.assertEqual(np.load(self.out / "out0.npy").dtype, np.float32)
        self.assert_matches(tolerance=2e-2)

    def test_locations_name_the_submodule_and_no_absolute_path(self):
        graph = self.export(f"{MODULES}:stateful")
        self.assertIn('loc("head"(', graph)
        self.assertNotIn('"/', graph)
        self.assertNotIn("loc(", self.export(f"{MODULES}:stateful", "--no-locations"))

    def test_refusals(self):
        self.assert_refused(f"{MODULES}:absent", "defines no function 'absent'")
        self.assert_refused(f"{MODULES}:module_alone", "must return a torch.nn.Module and")
        self.assert_refused(f"{MODULES}:random_numbers", "random numbers")
        self.assert_refused(f"{MODULES}:branch_on_data", "importing the graph failed")
        self.assert_refused(f"{MODULES}:changes_its_input", "changes .* in place")

    def test_only_a_successful_export_replaces_an_earlier_one(self):
        graph = self.export(f"{MODULES}:scans")
        (self.out / "notes.npy").write_text("mine")
        with self.assertRaises(ExportError):
            self.export(f"{MODULES}:branch_on_data")
        self.assertEqual((self.out / "graph.mlir").read_text(), graph)
        self.export(f"{MODULES}:stateful")
        names = {path.name for path in self.out.iterdir()}
        self.assertEqual(names, {"graph.mlir", "in0.npy", "out0.npy", "notes.npy"})

    def test_benchmark_prints_json(self):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            self.export(f"{MODULES}:stateful", "--benchmark 3")
        self.assertGreater(json.loads(printed.getvalue())["median_ms"], 0)


class Onnx(ExportTest):
    def setUp(self):
        super().setUp()
        self.file = self.scratch / "model.onnx"
        text = """
            <ir_version: 8, opset_import: ["": 13]>
            weigh (float[batch, length, 4] x, int64[batch, length] mask) => (float[batch, length, 4] y) {
              axis = Constant<value = int64[1] {2}>()
              kept = Cast<to = 1>(mask)
              column = Unsqueeze(kept, axis)
              weights = Softmax<axis = 1>(x)
              y = Mul(weights, column)
            }"""
        onnx.save(onnx.parser.parse_model(text), self.file)

    def test_open_sizes_are_fixed(self):
        self.assertIn("tensor<2x5x4xf32>", self.export(self.file, "--lengths 5,2 --padding left"))
        self.assertEqual(np.load(self.out / "in1.npy").tolist(), [[1] * 5, [0, 0, 0, 1, 1]])
        self.assert_matches()

    def test_open_sizes_stay_open(self):
        self.export(self.file, "--length 6 --dynamic batch,length")
        self.assert_matches()
        self.assert_matches("resized")

    def test_given_inputs(self):
        x, mask = self.scratch / "x.npy", self.scratch / "mask.npy"
        np.save(x, np.arange(12, dtype=np.float32).reshape(1, 3, 4))
        mask.write_bytes(x.read_bytes()[:-4])
        self.assert_refused(self.file, "takes 2 inputs", f"--input {x}")
        self.assert_refused(self.file, "--batch does not apply with", f"--input {x} --batch 2")
        self.assert_refused(self.file, "mask.npy", f"--input {x} --input {mask}")
        np.save(mask, np.array([[1, 0, 1]]))
        self.export(self.file, f"--input {x} --input {mask}")
        self.assert_matches()

    def test_broken_file(self):
        self.file.write_bytes(self.file.read_bytes()[:50])
        self.assert_refused(self.file, "loading .*model.onnx failed")


class Transformers(ExportTest):
    def test_decode_step_over_a_growing_cache(self):
        flags = "--set vocab_size=32 --set intermediate_size=8 --cache 9 --dynamic batch,length"
        self.export("llama", f"{TINY} {flags} --padding left")
        self.assertEqual(np.load(self.out / "out1.npy").shape, (2, 2, 10, 8))
        self.assert_matches()
        self.assert_matches("resized")

    def test_refusals(self):
        self.assert_refused("bert", "no setting 'hiden_size'", f"{TINY} --set hiden_size=8")
        self.assert_refused("bert", "600 tokens exceed .* 512", f"{TINY} --length 600")
        self.assert_refused("bert", "needs a decoder-only model", f"{TINY} --cache 4")
        self.assert_refused("bert", "needs two stacks", f"{TINY} --decoder-length 4")
        self.assert_refused("bert", "none forbids", f"{TINY} --lengths 5,2 --padding none")
        self.assert_refused("vit", "takes no tokens", f"{TINY} --length 4")
        self.assert_refused(self.scratch, "config.json")

    def test_pretrained_encoder(self):
        self.check_pretrained("sentence-transformers/all-MiniLM-L6-v2", "--lengths=128,75")

    def test_pretrained_decoder(self):
        self.check_pretrained("distilbert/distilgpt2", "--length=128")

    def check_pretrained(self, name, sizes):
        self.run_tool(BIN / "flash-export", name, sizes, "-o", self.out)
        flags = ["--flash-fuse", "--mlir-elide-resource-strings-if-larger=8"]
        fused = self.run_tool(BIN / "flash-opt", self.out / "graph.mlir", *flags)
        self.assertEqual(fused.count("= flash.attention "), 6)
        self.assert_matches(tolerance=1e-4)


if __name__ == "__main__":
    unittest.main(verbosity=2)

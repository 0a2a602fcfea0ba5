"""flashrt.load: whole graphs as functions. The cases with PyTorch run where it is installed."""

import copy
import gc
import importlib.util
import os
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import flashrt
import numpy as np
from test_docs import DOCS, run_examples

DEMO = DOCS.parent / "examples/demo"

# Adds `step` to one row of a pool, and returns that row twice.
POOL = """
func.func @main(%pool: memref<?x4xf32> {flash.role = "keys", flash.layer = 3, other.mark},
                %row: index, %step: tensor<4xf32>) -> (tensor<4xf32> {flash.new}, tensor<4xf32>) {
  %view = memref.subview %pool[%row, 0] [1, 4] [1, 1] : memref<?x4xf32> to !row
  %addend = bufferization.to_buffer %step read_only : tensor<4xf32> to memref<4xf32>
  linalg.add ins(%view, %addend : !row, memref<4xf32>) outs(%view : !row)
  %now = bufferization.to_tensor %view restrict : !row to tensor<4xf32>
  return %now, %now : tensor<4xf32>, tensor<4xf32>
}"""
POOL = "!row = memref<4xf32, strided<[1], offset: ?>>" + POOL


def load_text(text, **options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "graph.mlir").write_text(text)
        return flashrt.load(folder, **options)


def identity(kind):
    return load_text(f"func.func @main(%x: {kind}) -> {kind} {{ return %x : {kind} }}")


class Foreign:
    """Has nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Load(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.pool_step = load_text(POOL)
        cls.copy = identity("tensor<?x?xf32>")

    def setUp(self):
        self.pool, self.step = np.zeros((3, 4), np.float32), np.float32([1, 2, 3, 4])

    def test_the_docs(self):
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(DOCS.parent)
        run_examples("Example", "load.md")

    def test_an_export_from_several_threads(self):
        model = flashrt.load(DEMO, threads=1, optimize=False, require_fusion=True)
        x, wanted = np.load(DEMO / "in0.npy"), np.load(DEMO / "out0.npy")
        with ThreadPoolExecutor(2) as threads:
            results = list(threads.map(model, [x, Foreign(x)]))
        del model
        gc.collect()
        for result in results:
            np.testing.assert_allclose(result, wanted, 0, 1e-4 * np.abs(wanted).max())

    def test_the_signature(self):
        pool, row, step = self.pool_step.arguments
        self.assertEqual((pool.dtype, pool.shape, pool.in_place), (np.float32, (None, 4), True))
        self.assertEqual(pool.attributes, {"flash.role": "keys", "flash.layer": "3"})
        self.assertEqual((row.dtype, row.shape, step.in_place), (np.int64, (), False))
        self.assertEqual([x.attributes for x in self.pool_step.results], [{"flash.new": ""}, {}])

    def test_zeros_for_a_parameter(self):
        pool, row, _ = self.pool_step.arguments
        for rows, alignment in (0, 1), (3, 64), (200_000, 2 << 20):
            zeros = pool.zeros(rows)
            self.assertEqual((zeros.shape, zeros.dtype), ((rows, 4), np.float32))
            self.assertEqual(zeros.ctypes.data % alignment, 0)
            self.assertFalse(zeros.any())
        self.pool_step(zeros, 199_999, self.step)
        np.testing.assert_array_equal(zeros[-1], self.step)
        self.assertEqual(row.zeros().shape, ())
        for sizes in (), (2, 4), (-1,), ((3,),), (3.0,):
            with self.assertRaisesRegex(
                ValueError, r"argument 0 is float32\[\?, 4\], so it takes 1"
            ):
                pool.zeros(*sizes)

    def test_arguments_in_place(self):
        first, _ = self.pool_step(self.pool, 1, self.step)
        second, _ = self.pool_step(Foreign(self.pool), np.int64(1), self.step)
        np.testing.assert_array_equal(self.pool, [0 * self.step, 2 * self.step, 0 * self.step])
        np.testing.assert_array_equal([first, second], [self.step, 2 * self.step])

    def test_any_strides_are_read(self):
        x = np.arange(12, dtype=np.float32).reshape(3, 4)
        for view in x, x.T, x[::-1, ::2], x[:0], np.broadcast_to(x[0], (3, 4)), x[:, 1:2]:
            np.testing.assert_array_equal(self.copy(view), view)
        np.testing.assert_array_equal(self.copy(Foreign(x.T)), x.T)

    def test_element_types(self):
        for name in "i1", "i8", "ui8", "i16", "si32", "index", "f16", "bf16", "f64", "f8E4M3FN":
            with self.subTest(name):
                function = identity(f"tensor<8x{name}>")
                dtype = function.arguments[0].dtype
                x = (np.arange(8 * dtype.itemsize, dtype=np.uint8) % 2).view(dtype)
                for _ in range(2):  # The second call knows the shape.
                    self.assertEqual(
                        (function(x).dtype, function(x).tobytes()), (dtype, x.tobytes())
                    )
        self.assertEqual(identity("i8")(np.uint8(200)), -56)

    def test_a_cast_of_signs_leaves_the_signature(self):
        cast = "%y = builtin.unrealized_conversion_cast %x : tensor<i8> to tensor<ui8>"
        text = (
            f"func.func @main(%x: tensor<i8>) -> tensor<ui8> {{ {cast} return %y : tensor<ui8> }}"
        )
        self.assertEqual(load_text(text)(-56), 200)

    def test_bad_arguments(self):
        pool, step = self.pool, self.step
        self.pool_step(pool, 0, 0 * step)
        frozen = np.zeros_like(pool)
        frozen.flags.writeable = False
        for error, message, arguments in (
            (TypeError, r"takes 3 argument\(s\), but 2", (pool, 0)),
            (TypeError, r"2 must be float32\[4\], but is float64", (pool, 0, np.ones(4))),
            (TypeError, "but is >f4", (pool, 0, step.astype(">f4"))),
            (TypeError, "1 must be a DLPack tensor, but is a float", (pool, 0.5, step)),
            (ValueError, r"0 must be float32\[\?, 4\], but is float32\[4, 3\]", (pool.T, 0, step)),
            (ValueError, "does not fit", (pool, 2**63, step)),
            (ValueError, "must be contiguous", (np.asfortranarray(pool), 0, step)),
            (ValueError, "is read-only", (frozen, 0, step)),
            (flashrt.GraphError, "inputs 0 and 2 overlap", (pool, 0, pool[2])),
            (flashrt.GraphError, "out of range", (pool, 3, step)),
        ):
            with self.subTest(message), self.assertRaisesRegex(error, message):
                self.pool_step(*arguments)
        self.assertFalse(pool.any())

    def test_bad_graphs_and_options(self):
        for error, message, text, options in (
            (flashrt.CompileError, r"graph.mlir:1:\d+: error", "func.func", {}),
            (flashrt.CompileError, "no function named 'main'", "", {}),
            (flashrt.CompileError, "no function named 'other'", POOL, {"entry": "other"}),
            (flashrt.CompileError, "no such option top-speed", POOL, {"top_speed": 11}),
            (flashrt.CompileError, "nothing to run", POOL, {"options": "lower=false"}),
            (flashrt.CompileError, "mpirun", (DEMO / "graph.mlir").read_text(), {"ranks": 2}),
            (ValueError, "threads must be", POOL, {"threads": 0}),
            (ValueError, "device must be", POOL, {"device": "tpu"}),
        ):
            with self.subTest(message), self.assertRaisesRegex(error, message):
                load_text(text, optimize=False, **options)
        self.assertRaises(FileNotFoundError, flashrt.load, DOCS)
        self.assertRaises(TypeError, copy.copy, self.copy)

    def test_a_result_is_freed_with_its_last_view(self):
        x = np.ones((300, 300), np.float32)
        view = self.copy(x)[0]
        address = view.ctypes.data
        self.assertNotEqual(self.copy(x).ctypes.data, address)
        del view
        self.assertEqual(self.copy(x).ctypes.data, address)

    def test_a_build_without_the_runner(self):
        with tempfile.TemporaryDirectory() as folder:
            runtime = Path(folder, "libflashrt.so")
            runtime.symlink_to(flashrt._library.library_path().absolute())
            command = [sys.executable, "-c", f"import flashrt; flashrt.load({str(DEMO)!r})"]
            environment = os.environ | {"FLASHRT_LIBRARY": str(runtime)}
            done = subprocess.run(command, env=environment, capture_output=True, check=False)
        self.assertIn(b"ImportError: this flashrt was built without the CPU runner", done.stderr)

    @unittest.skipUnless(importlib.util.find_spec("torch"), "needs PyTorch")
    def test_pytorch(self):
        import torch

        threads = torch.get_num_threads()
        model = flashrt.load(DEMO, threads=threads + 1)
        wanted = torch.from_numpy(np.load(DEMO / "out0.npy"))
        got = model(torch.from_numpy(np.load(DEMO / "in0.npy")))
        torch.testing.assert_close(got, wanted, rtol=0, atol=1e-4 * wanted.abs().max())
        self.assertEqual(torch.get_num_threads(), threads)

        x = torch.randn(3, 5).bfloat16().T
        self.assertTrue(identity("tensor<5x3xbf16>")(x).equal(x))
        pool = torch.zeros(3, 4)
        self.pool_step(pool, 2, self.step)
        self.assertEqual((pool[2].tolist(), pool._version), ([1, 2, 3, 4], 1))
        with self.assertRaisesRegex(ValueError, "requires a gradient"):
            self.copy(pool.requires_grad_())

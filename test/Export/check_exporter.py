#!/usr/bin/env python3
"""Exports real models and runs them with the tools in build/bin.

These tests need PyTorch and the Hugging Face hub, so CI runs them and ctest does not. They share
one process in flash-export's own environment, because PyTorch is slow to start.
"""

import contextlib
import io
import json
import runpy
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
import onnx_cases  # noqa: E402
import safetensors.torch  # noqa: E402
import torch  # noqa: E402
from flash_export.export import export  # noqa: E402
from torch_mlir import ir  # noqa: E402
from torch_mlir._mlir_libs import _stablehlo  # noqa: E402

BIN = ROOT / "build/bin"
MODULES = ROOT / "test/Export/Inputs/modules.py"
AWKWARD = ROOT / "test/Export/Inputs/awkward.py"
DYNAMIC = ROOT / "test/Export/Inputs/dynamic.py"
# The ops of awkward.py:indexed, and the lowest index that each takes on an axis of 6.
INDEXING = {"index_put": -6, "index_fill": -6, "index": -6, "scatter": 0, "index_add": 0}
INDEXING |= {"gather": 0, "index_select": 0, "embedding": 0, "one_hot": 0}
TINY = "--random-weights --set hidden_size=16 --set num_attention_heads=2 --set num_hidden_layers=1"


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

    def test_flex_attention(self):
        self.export(f"{MODULES}:flex")
        self.assert_matches()
        self.assert_fused(3)
        fused = self.run_tool(BIN / "flash-opt", self.out / "graph.mlir", "--flash-fuse")
        self.assertNotIn("37x37x", fused)
        self.assertFalse(np.load(self.out / "out3.npy")[:, :, 16:32].any())  # They list no block.

    def test_weights_in_lists(self):
        self.export(f"{MODULES}:weights_in_lists")
        self.assert_matches()

    def test_weights_are_written_once(self):
        graph = self.export(f"{MODULES}:large_weights")
        self.assertLess(len(graph), 100_000)
        self.assertIn("dense_resource<embedding.weight>", graph)
        stored = safetensors.torch.load_file(self.out / "weights.safetensors")
        shapes = {name: list(tensor.shape) for name, tensor in stored.items()}
        self.assertEqual(
            shapes, {"embedding.weight": [9001, 33], "gain.1": [33], "constant": [7, 7]}
        )

        self.export(f"{MODULES}:large_weights")  # It knows the file for its own.
        self.out = self.out.rename(self.scratch / "moved")
        self.assert_matches()
        fused = self.run_tool(BIN / "flash-opt", self.out / "graph.mlir", "--flash-fuse")
        self.assertIn("mask<causal>", fused)

    def test_boolean_indices(self):
        self.export(f"{MODULES}:boolean_indices")
        self.assert_matches()

    def test_complex_numbers(self):
        self.assert_refused(f"{MODULES}:complex_result", "cannot take or return complex")
        self.assert_refused(f"{MODULES}:complex_transform", "fft.* on complex numbers, at modules")
        self.assertNotIn("complex", self.export(f"{MODULES}:complex_rotation", "--no-locations"))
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
        self.assert_refused(
            f"{MODULES}:nested_branch", r"branches on its data in 1 at modules.py:\d+, .*$"
        )
        self.assert_refused(f"{MODULES}:unknown_op", r"lacks torch.aten.cummax, at .*modules.py")
        self.assert_refused(f"{MODULES}:unknown_use", "cannot lower this use of torch.aten.view")
        for flags in "", "--through-onnx":
            self.assert_refused(f"{MODULES}:changes_its_input", "changes .* in place", flags)
            self.assert_refused(f"{MODULES}:changes_a_buffer", "changes calls in place", flags)

    def test_expected_outputs_are_the_traced_programs(self):
        self.export(f"{MODULES}:fast_path")
        self.assertTrue(np.load(self.out / "out0.npy")[1, -1].all(), "the fast path gives zeros")
        self.assert_matches()

    def test_one_tensor_given_twice_is_two_arguments(self):
        self.export(f"{MODULES}:twice_and_with_other_results")
        self.assertEqual(self.run_graph(np.float32([5, 6]), np.float32([1, 3])).tolist(), [4, 3])

    def test_a_module_is_exported_for_inference(self):
        self.export(f"{MODULES}:in_training_mode")
        x = np.load(self.out / "in0.npy")
        np.testing.assert_allclose(self.run_graph(x), x, 1e-4)

    def test_only_a_successful_export_replaces_an_earlier_one(self):
        graph = self.export(f"{MODULES}:scans")
        (self.out / "notes.npy").write_text("mine")
        with self.assertRaises(ExportError):
            self.export(f"{MODULES}:branch_on_data")
        self.assertEqual((self.out / "graph.mlir").read_text(), graph)
        self.export(f"{MODULES}:stateful")
        names = {path.name for path in self.out.iterdir()}
        self.assertEqual(
            names, {".flash-export.sha256", "graph.mlir", "in0.npy", "out0.npy", "notes.npy"}
        )

    def test_benchmark_prints_json(self):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            self.export(f"{MODULES}:stateful", "--benchmark 3")
        self.assertGreater(json.loads(printed.getvalue())["median_ms"], 0)


class AwkwardInputs(ExportTest):
    def test_values(self):
        for name, tolerance in {
            "orders_with_nan": 0,
            "extremes_with_nan": 0,
            "divisions": 1e-6,
            "compared_constants": 0,
            "small_integers": 1e-6,
            "booleans": 0,
            "negative_indices": 1e-6,
            "sums_of_bf16": 1e-2,
            "sums_of_f16": 2e-3,
        }.items():
            with self.subTest(name):
                self.export(f"{AWKWARD}:{name}")
                self.assert_matches(tolerance=tolerance)

    def test_values_through_onnx(self):
        for name in "extremes_with_nan", "divisions":
            with self.subTest(name):
                self.export(f"{AWKWARD}:{name}", "--through-onnx")
                self.assert_matches(tolerance=1e-6)

    def test_an_index_out_of_range_stops_the_graph(self):
        self.export(f"{AWKWARD}:indexed")
        x, good = np.zeros((4, 6), np.float32), np.array([5, 0])
        self.assertEqual(self.run_graph(x, *[good] * len(INDEXING)).shape, (4, 6))
        for position, (op, lowest) in enumerate(INDEXING.items()):
            for bad in lowest - 1, 6, 2**32:
                with self.subTest(op=op, index=bad):
                    indices = [good] * len(INDEXING)
                    indices[position] = np.array([1, bad])
                    self.assertRegex(self.run_graph(x, *indices), "failed: .*index")

    def test_an_assertion_on_data_is_kept(self):
        self.export(f"{AWKWARD}:asserting")
        self.assertEqual(self.run_graph(np.float32([4, 9])).tolist(), [2, 3])
        self.assertIn("a negative area", self.run_graph(np.float32([4, -9])))


class Guards(ExportTest):
    def check(self, name, right, refused):
        """Each of `right` lists the inputs' shapes; `refused` maps such a list to the guard."""
        self.export(f"{DYNAMIC}:{name}")
        module = runpy.run_path(str(DYNAMIC))[name]()[0]
        for shapes in [*right, *refused]:
            with self.subTest(name, shapes=shapes):
                inputs = [torch.randn(shape) for shape in shapes]
                result = self.run_graph(*inputs)
                if shapes in refused:
                    self.assertIn(f"exported for sizes with {refused[shapes]}", str(result))
                else:
                    self.assertIsInstance(result, np.ndarray, result)
                    want = module(*inputs).detach().numpy()
                    np.testing.assert_allclose(result, want, atol=1e-5, strict=True)

    def test_a_branch(self):
        self.check("branch", [((1, 16),), ((5, 1),), ((0, 3),)], {((2, 17),): "in0.shape[1] <= 16"})

    def test_a_branch_on_a_small_size(self):
        refused = {((1, 20),): "in0.shape[0] >= 2", ((2, 0),): "in0.shape[1] >= 1"}
        self.check("branch_on_small_sizes", [((2, 1),), ((2, 20),)], refused)

    def test_a_branch_on_unequal_sizes(self):
        self.check("unless_square", [((1, 2),)], {((3, 3),): "in0.shape[0] != in0.shape[1]"})

    def test_shapes_that_a_small_size_changes(self):
        refused = {((1, 4),): "in0.shape[0] >= 2", ((3, 1),): "in0.shape[1] >= 2"}
        self.check("squeeze_and_slice", [((2, 2),)], refused)

    def test_divisibility(self):
        self.check("multiple_of_four", [((1, 4),)], {((2, 6),): "(in0.shape[1] % 4) == 0"})

    def test_declared_ranges_and_ties(self):
        refused = {
            ((3, 4), (3, 5)): "(in0.shape[1] // 2) >= 3",
            ((3, 42), (3, 24)): "(in0.shape[1] // 2) <= 20",
            ((3, 9), (3, 7)): "in0.shape[1] == (2*(in0.shape[1] // 2))",
            ((3, 8), (3, 8)): "in1.shape[1] == ",
            ((3, 8), (2, 7)): "in1.shape[0] == in0.shape[0]",
        }
        self.check("declared", [((1, 6), (1, 6)), ((2, 40), (2, 23))], refused)

    def test_strides_restrict_nothing(self):
        right = [((1, 1, 8),), ((1, 16, 8),), ((3, 2, 8),)]
        self.check("attention", right, {((1, 17, 8),): "in0.shape[1] <= 16"})
        fused = self.run_tool(BIN / "flash-opt", self.out / "graph.mlir", "--flash-fuse")
        self.assertIn("= flash.attention ", fused)
        self.assertIn("in0.shape[1] <= 16", fused)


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

    def export_text(self, text, *inputs):
        opsets = '["": 20, "com.microsoft": 1]'
        onnx.save(
            onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}> {text}"), self.file
        )
        return self.export(self.file, self.given(*inputs))

    def test_open_axes_written_as_minus_one(self):
        model = onnx.load(self.file)
        for value in *model.graph.input, *model.graph.output:
            value.type.tensor_type.shape.dim[0].dim_value = -1
        onnx.save(model, self.file)
        self.export(self.file, "--length 6 --dynamic batch")
        self.assert_matches("resized")

    def test_weights_in_another_file(self):
        text = """f (float[2, N] x) => (float[2, N] y) {
            steps = Cast<to = 1>(bytes)
            stepped = Add(w_1, steps)
            kept = Where(keep, stepped, w)
            product = MatMul(x, kept)
            y = Add(product, bias) }"""
        for size in 128, 515:
            with self.subTest(size):
                header = '<ir_version: 10, opset_import: ["": 13]>'
                model = onnx.parser.parse_model(f"{header} {text.replace('N', str(size))}")
                w = floats(size, size)
                stored = {"w": w, "w_1": w.T * 99, "bias": 999 * floats(size), "keep": w > 0}
                stored["bytes"] = (w * 99).astype(int).astype(np.uint8)
                model.graph.initializer.extend(
                    onnx.numpy_helper.from_array(array, name) for name, array in stored.items()
                )
                onnx.save(model, self.file, save_as_external_data=True, size_threshold=0)
                self.export(self.file)
                self.assertEqual((self.out / "weights.safetensors").exists(), size > 128)
                self.assert_matches()

    def test_the_standards_attention(self):
        cases = onnx_cases.collect()
        for name in (
            "3d_causal_bf16",
            "4d_gqa_causal_nonpad_decode_fp16",
            "4d_with_past_and_present_qk_matmul_bias_3d_mask_causal",
            "4d_diff_heads_mask4d_padded_kv",
            "local_window_with_past",
            "3d_gqa_softcap_expanded",
        ):
            with self.subTest(name):
                onnx_cases.check(name, cases)

    def check_attention(self, op, attributes, inputs, outputs="y"):
        """`inputs` maps names to arrays, or to None for one that is left out."""
        arrays = {name: x for name, x in inputs.items() if x is not None}
        words = {"float32": "float"}
        arguments = ", ".join(
            f"{words.get(x.dtype.name, x.dtype.name)}{list(x.shape) or ''} {name}"
            for name, x in arrays.items()
        )
        listed = ", ".join(name if name in arrays else '""' for name in inputs)
        results = ", ".join(f"float[] {name}" for name in outputs.split(", "))
        node = f"{outputs} = com.microsoft.{op}<{attributes}>({listed})"
        self.export_text(f"f ({arguments}) => ({results}) {{ {node} }}", *arrays.values())
        self.assert_matches()
        self.assert_fused(1)

    def test_multi_head_attention(self):
        qkv = {"q": floats(2, 3, 16), "k": floats(2, 5, 16), "v": floats(2, 5, 16)}
        step = dict.fromkeys("qkv", floats(2, 3, 16)) | {"bias": None, "mask": None}
        past = {"past_key": floats(2, 2, 4, 8), "past_value": floats(2, 2, 4, 8) + 1}
        for attributes, inputs, outputs in (
            ("scale = 0.2", qkv | {"bias": floats(48), "mask": np.int32([5, 2])}, "y"),
            ("unidirectional = 0", qkv | {"b": None, "mask": np.int32(floats(2, 5) > 0)}, "y"),
            ("unidirectional = 1", step | {"added": floats(1, 2, 3, 7)} | past, "y, keys, values"),
        ):
            with self.subTest(list(inputs)):
                attributes += ", num_heads = 2"
                self.check_attention("MultiHeadAttention", attributes, inputs, outputs)

    def test_packed_operands(self):
        qkv = floats(2, 3, 2, 3, 8)
        q, k, v = (qkv[..., n, :].reshape(2, 3, 16) for n in range(3))
        found = []
        for given in (q, k, v), (q, qkv[..., 1:, :], None), (qkv, None, None):
            inputs = dict(zip("qkv", given, strict=True)) | {"b": None, "mask": np.int32([3, 2])}
            self.check_attention("MultiHeadAttention", "num_heads = 2", inputs)
            found.append(np.load(self.scratch / "out0.npy"))
        np.testing.assert_allclose(found[1:], found[:1] * 2, atol=1e-6)

    def test_group_query_attention(self):
        def call(new, room, lengths, total, packed=False):
            widths = {"q": 128, "k": 0, "v": 0} if packed else {"q": 64, "k": 32, "v": 32}
            inputs = {
                x: floats(len(lengths), new, n) + n / 64 if n else None for x, n in widths.items()
            }
            past = floats(len(lengths), 2, room, 16)
            inputs |= {"past_key": past, "past_value": -past}
            return inputs | {"last": np.int32(lengths) - 1, "total": np.array(total, np.int32)}

        rotary = {"cos": np.cos(floats(12, 8)), "sin": np.sin(floats(12, 8))}
        sinks = dict.fromkeys(["cos", "sin", "ids"]) | {
            "added": floats(1, 4, 3, 7),
            "sinks": floats(4),
        }
        for attributes, inputs in (
            ("softcap = 2.0", call(5, 0, [5, 3], 5)),
            ("do_rotary = 1, local_window_size = 3", call(1, 9, [7, 4], 7, packed=True) | rotary),
            ("do_rotary = 1, rotary_interleaved = 1", call(1, 6, [7, 7], 7) | rotary),
            ("scale = 0.1", call(3, 4, [7], 7) | sinks),
        ):
            with self.subTest(attributes):
                attributes += ", num_heads = 4, kv_num_heads = 2"
                self.check_attention("GroupQueryAttention", attributes, inputs, "y, keys, values")

    def test_awkward_floats(self):
        text = """floats (float[2, 3] x, float[1, 2, 2, 2] image) => (float[2, 3] gelu,
                float[2, 3] sign, float[2, 3] rest, float[2, 3] most, float[2] total,
                float[1, 2, 1, 1] pooled, int64[1, 2, 1, 1] place) <float seven = {7}, int64[1] rows = {1}> {
              few = Clip(x, , seven)
              gelu = Gelu<approximate = "tanh">(few)
              sign = Sign(x)
              rest = Mod<fmod = 1>(x, seven)
              most = Max(x, rest)
              total = ReduceLogSumExp<keepdims = 0>(x, rows)
              pooled, place = MaxPool<kernel_shape = [2, 2]>(image)
            }"""
        x = np.float32([[1e30, -1.1, 2], [np.nan, 0, -9]])
        self.export_text(text, x, np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2))
        self.assert_matches(tolerance=1e-6)

    def test_narrow_types(self):
        text = """narrow (uint8[3] u, float16[1200] h) => (uint8[3] quotient, uint8[3] rest,
                uint8[3] clipped, float16[1] mean, float16[1] norm, float16[1200] running)
                <uint8 top = {201}, int64 axis = {0}> {
              quotient = Div(u, top)
              rest = Mod(u, top)
              clipped = Clip(u, , top)
              mean = ReduceMean(h)
              norm = ReduceL2(h)
              running = CumSum(h, axis)
            }"""
        self.export_text(text, np.uint8([3, 200, 255]), np.full(1200, 54.1, np.float16))
        self.assert_matches(tolerance=2e-3)

    def test_coordinates_out_of_range(self):
        x = np.arange(12, dtype=np.float32).reshape(3, 4)
        for result, node in {
            "float[1]": "GatherND(x, at)",
            "float[3, 4]": "ScatterND(x, at, new)",
        }.items():
            with self.subTest(node):
                start = f"f (float[3, 4] x, int64[1, 2] at) => ({result} y) <float[1] new = {{9}}>"
                self.export_text(f"{start} {{ y = {node} }}", x, np.array([[-1, -4]]))
                self.assert_matches()
                for bad in [0, 4], [1, -5], [3, 0]:
                    self.assertIn("failed: ", str(self.run_graph(x, np.array([bad]))))

    def test_broken_file(self):
        self.file.write_bytes(self.file.read_bytes()[:50])
        self.assert_refused(self.file, "loading .*model.onnx failed")


class StableHlo(ExportTest):
    def export_text(self, text, flags=""):
        (self.scratch / "f.mlir").write_text(text, "utf-8-sig", newline="\r\n")
        return self.export(self.scratch / "f.mlir", flags)

    def export_from_jax(self, name, flags=""):
        return self.export_text((MODULES.with_name("jax") / f"{name}.mlir").read_text(), flags)

    def test_attention(self):
        for name, tolerance in ("attention", 1e-5), ("attention_bf16", 3e-2):
            with self.subTest(name):
                self.export_from_jax(name)
                self.assert_matches(tolerance=tolerance)
                self.assert_fused(1)

    def test_a_gradient_is_told_to_be_one(self):
        self.export_from_jax("gradient")
        self.assert_matches()
        command = BIN / "flash-opt", self.out / "graph.mlir", "--flash-fuse=strict"
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertIn("fuse the graph before it is differentiated", done.stderr)

    def test_control_flow(self):
        self.export_from_jax("control_flow", self.given(floats(1, 5, 2, 8), np.int32([1, 0, 2, 1])))
        self.assert_matches()
        self.assert_fused(1)

    def test_scatters_and_sorts(self):
        x = (
            floats(3, 5).round() + 0
        )  # With ties. The interpreter does not put -0 before 0, as JAX does.
        self.export_from_jax("scatters_and_sorts", self.given(x, np.int32([4, -1, 7])))
        self.assert_matches()

    def test_weights_as_literals(self):
        kind, digits = "tensor<300000xf32>", floats(300000).tobytes().hex()
        body = f'%w = stablehlo.constant dense<"0x{digits}"> : {kind}\n'
        body += f"%y = stablehlo.add %x, %w : {kind}\nreturn %y : {kind}"
        graph = self.export_text(f"func.func @main(%x: {kind}) -> {kind} {{ {body} }}")
        self.assertLess(len(graph), 10_000)
        self.assert_matches()

    def test_portable_artifact(self):
        with ir.Context() as context:
            _stablehlo.register_dialect(context)
            body = "%y = stablehlo.abs %x : tensor<3xf32>\nreturn %y : tensor<3xf32>"
            text = f"func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {{ {body} }}"
            artifact = _stablehlo.serialize_portable_artifact(ir.Module.parse(text), "1.0.0")
        (self.scratch / "f.mlirbc").write_bytes(artifact)
        self.export(self.scratch / "f.mlirbc", self.given(np.float32([-1, 0, 2])))
        self.assertEqual(np.load(self.out / "out0.npy").tolist(), [1, 0, 2])
        self.assert_matches()

    def test_open_sizes_and_integers(self):
        text = """func.func @f(%x: tensor<?xui8>, %m: tensor<?xi1>) -> (tensor<?xui8>, tensor<?xi1>) {
              %y = stablehlo.add %x, %x : tensor<?xui8>
              %n = stablehlo.not %m : tensor<?xi1>
              return %y, %n : tensor<?xui8>, tensor<?xi1>
            }"""
        self.export_text(text, self.given(np.uint8([1, 100, 200]), np.array([True, False, True])))
        self.assertEqual(np.load(self.out / "out0.npy").tolist(), [2, 200, 144])
        self.assert_matches()

    def test_refusals(self):
        start = "func.func @main(%x: tensor<f32>) -> tensor<f32> {\n%y = stablehlo."
        for op, message in {
            "negate %z : tensor<f32>": "cannot read StableHLO at .*f.mlir:2: use of undeclared",
            "custom_call @mine(%x) : (tensor<f32>) -> tensor<f32>": "the custom call 'mine'",
        }.items():
            with self.assertRaisesRegex(ExportError, message):
                self.export_text(f"{start}{op}\nreturn %y : tensor<f32> }}")


class Transformers(ExportTest):
    def test_models_by_name(self):
        small = '{"hidden_size":8,"num_attention_heads":2,"num_hidden_layers":1,"image_size":64}'
        text = f"{TINY} --set vocab_size=32 --set intermediate_size=8 --length 9"
        xlnet = "--set d_model=16 --set n_head=2 --set d_head=8 --set n_layer=1 --set vocab_size=32"
        llama4 = "--set num_key_value_heads=1 --set head_dim=8 --set intermediate_size_mlp=8"
        for name, flags, layers in (
            (
                "clip",
                f"--random-weights --set text_config={small} --set vision_config={small} --batch 3",
                2,
            ),
            ("xlnet", f"--random-weights {xlnet} --length 9", 1),
            ("llama4_text", f"{text} {llama4}", 1),
            ("mixtral", f"{text} --set num_key_value_heads=1", 1),
        ):
            with self.subTest(name):
                self.export(name, flags)
                self.assert_matches()
                fused = self.run_tool(BIN / "flash-opt", self.out / "graph.mlir", "--flash-fuse")
                self.assertEqual(fused.count("= flash.attention "), layers)

    def test_decode_step_over_a_growing_cache(self):
        flags = "--set vocab_size=32 --set intermediate_size=8 --cache 9 --dynamic batch,length"
        self.export("llama", f"{TINY} {flags} --padding left")
        self.assertEqual(np.load(self.out / "out1.npy").shape, (2, 2, 10, 8))
        self.assert_matches()
        self.assert_matches("resized")
        tokens, mask, *cache = (np.load(path) for path in numbered(self.out, "in"))
        shortest = self.run_graph(tokens[:1], mask[:1, :2], *(past[:1, :, :1] for past in cache))
        self.assertIsInstance(shortest, np.ndarray, shortest)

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

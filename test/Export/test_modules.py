"""PyTorch modules: their ops, awkward values, and the sizes for which a graph holds."""

import contextlib
import io
import json
import runpy

import numpy as np
import safetensors.torch
import torch
from exporting import BIN, MODULES, ROOT, ExportTest
from flash_export.console import ExportError

AWKWARD = ROOT / "test/Export/Inputs/awkward.py"
DYNAMIC = ROOT / "test/Export/Inputs/dynamic.py"
# The ops of awkward.py:indexed, and the lowest index that each takes on an axis of 6.
INDEXING = {"index_put": -6, "index_fill": -6, "index": -6, "scatter": 0, "index_add": 0}
INDEXING |= {"gather": 0, "index_select": 0, "embedding": 0, "one_hot": 0}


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

    def test_unusual_variants_need_linear_memory(self):
        for name in "geometry", "embedded", "bits":
            with self.subTest(name):
                self.export(f"{MODULES.with_name('unusual.py')}:{name}")
                self.assert_matches()
                fused = self.run_tool(BIN / "flash-opt", self.out / "graph.mlir", "--flash-fuse")
                self.assertIn("flash.yield", fused)
                self.assertNotRegex(fused, "37x37x|1369x")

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
            "bits_and_buckets": 1e-6,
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

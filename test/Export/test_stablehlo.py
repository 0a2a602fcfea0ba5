"""StableHLO files."""

import subprocess

import numpy as np
from exporting import BIN, MODULES, ExportTest, floats
from flash_export.console import ExportError
from torch_mlir import ir
from torch_mlir._mlir_libs import _stablehlo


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

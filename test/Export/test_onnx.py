"""ONNX files."""

import numpy as np
import onnx
import onnx_cases
from exporting import ExportTest, floats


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

"""Other libraries' attention, and the machine's limits. Each is imported only when it is used."""

import math
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from .shapes import Shape
from .timing import Run, median_ms


def _operands(shape: Shape) -> list[Any]:
    """Q, K and V as [batch, heads, tokens, width]."""
    import numpy as np

    random = np.random.default_rng(0)
    sizes = [(shape.heads, shape.queries), *[(shape.kv_heads, shape.keys)] * 2]
    return [random.random((shape.batch, *size, shape.width), np.float32) - 0.5 for size in sizes]


def _visible(shape: Shape) -> Any:
    """The mask as a boolean array, or None if there is none or a causal flag says the same."""
    import numpy as np

    mask, keys = None, np.arange(shape.keys)
    if shape.lengths:
        mask = keys < np.reshape(shape.lengths, (-1, 1, 1, 1))
    irregular = shape.window or shape.lengths or shape.bias or shape.queries != shape.keys
    if shape.causal and irregular:
        behind = np.arange(shape.keys - shape.queries, shape.keys).reshape(1, 1, -1, 1) - keys
        band = (behind >= 0) & (behind < (shape.window or shape.keys))
        mask = band if mask is None else mask & band
    return mask


def _torch(shape: Shape) -> Run | None:
    """scaled_dot_product_attention, with a mask only where is_causal cannot say the same."""
    import torch

    if shape.page_size:
        return None
    torch.set_num_threads(shape.threads)
    dtype = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}[shape.dtype]
    operands = [torch.from_numpy(x).to(dtype) for x in _operands(shape)]
    if shape.layout == "bshd":
        operands = [x.transpose(1, 2).contiguous().transpose(1, 2) for x in operands]

    visible = _visible(shape)
    mask = None if visible is None else torch.from_numpy(visible)
    if shape.bias:
        bias = torch.randn(1, shape.heads, shape.queries, shape.keys, dtype=dtype)
        mask = bias if mask is None else torch.where(mask, bias, -torch.inf)

    def forward() -> Any:
        return torch.nn.functional.scaled_dot_product_attention(
            *operands,
            attn_mask=mask,
            dropout_p=shape.dropout,
            is_causal=shape.causal and visible is None,
            enable_gqa=shape.heads != shape.kv_heads,
        )

    if not shape.backward:
        return forward
    grad_output = torch.randn_like(operands[0])
    for x in operands:
        x.requires_grad_()
    return lambda: torch.autograd.grad(forward(), operands, grad_output)


def _onnx_session(node: Any, feed: dict[str, Any], threads: int) -> Any:
    import onnxruntime
    from onnx import helper

    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    model = helper.make_model(
        helper.make_graph([node], "bench", inputs, outputs),
        ir_version=10,
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid(node.domain, 1)],
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def _onnxruntime(shape: Shape) -> Run | None:
    """MultiHeadAttention for encoders and GroupQueryAttention for decoders, in their own layout."""
    import numpy as np
    from onnx import helper
    from onnxruntime import OrtValue

    encoder = not shape.causal and shape.heads == shape.kv_heads and shape.queries > 1
    decoder = not shape.lengths and (
        shape.queries == 1 or (shape.causal and shape.queries == shape.keys)
    )
    lacks = shape.bias or shape.page_size or shape.dropout or shape.backward
    if shape.dtype != "f32" or lacks or not (encoder or decoder):
        return None

    query, key, value = _operands(shape)
    fresh = shape.keys if encoder else shape.queries
    recent = {"query": query, "key": key[:, :, -fresh:], "value": value[:, :, -fresh:]}
    feed: dict[str, Any] = {
        name: np.ascontiguousarray(x.swapaxes(1, 2)).reshape(shape.batch, x.shape[2], -1)
        for name, x in recent.items()
    }
    caches = {}
    common: dict[str, Any] = {"domain": "com.microsoft", "num_heads": shape.heads}
    if encoder:
        inputs = list(feed)
        if shape.lengths:
            feed["lengths"] = np.array(shape.lengths, np.int32)
            inputs += ["", "lengths"]
        node = helper.make_node("MultiHeadAttention", inputs, ["output"], **common)
    else:
        feed |= {"past_key": key, "past_value": value}
        feed["last_key"] = np.full(shape.batch, shape.keys - 1, np.int32)
        feed["key_count"] = np.array([shape.keys], np.int32)
        caches = {"present_key": "past_key", "present_value": "past_value"}
        common |= {"kv_num_heads": shape.kv_heads, "local_window_size": shape.window or -1}
        node = helper.make_node("GroupQueryAttention", list(feed), ["output", *caches], **common)

    session = _onnx_session(node, feed, shape.threads)
    values = {name: OrtValue.ortvalue_from_numpy(x) for name, x in feed.items()}
    binding = session.io_binding()
    for name, bound in values.items():
        binding.bind_ortvalue_input(name, bound)
    binding.bind_output("output")
    for present, past in caches.items():  # In place, or it would copy the cache at every call.
        binding.bind_ortvalue_output(present, values[past])
    return lambda: (session.run_with_iobinding(binding), values)


def _openvino(shape: Shape) -> Run | None:
    """ScaledDotProductAttention. It has no grouped heads, so that is arranged before timing."""
    import numpy as np
    import openvino as ov
    from openvino import opset13

    if shape.bias or shape.page_size or shape.dropout or shape.backward or shape.layout != "bhsd":
        return None
    query, key, value = _operands(shape)
    if shape.queries == 1:  # A group's heads become rows, which read the cache once.
        query = query.reshape(shape.batch, shape.kv_heads, -1, shape.width)
    else:
        key, value = (x.repeat(shape.heads // shape.kv_heads, axis=1) for x in (key, value))
    arrays = [query, key, value]
    if (visible := _visible(shape)) is not None:
        arrays.append(np.where(visible, np.float32(0), np.float32(-np.inf)))

    def tensor(x: Any) -> Any:
        if shape.dtype == "bf16":  # NumPy has no such type.
            halves = (x.view(np.uint32) >> 16).astype(np.uint16)
            return ov.Tensor(halves, ov.Shape(x.shape), ov.Type.bf16), halves
        x = x.astype({"f32": np.float32, "f16": np.float16}[shape.dtype])
        return ov.Tensor(x, shared_memory=True), x

    tensors = [tensor(x) for x in arrays]
    inputs = [opset13.parameter(x.shape, x.element_type) for x, _ in tensors]
    node = opset13.scaled_dot_product_attention(*inputs, causal=shape.causal and visible is None)
    options = {"INFERENCE_NUM_THREADS": shape.threads, "INFERENCE_PRECISION_HINT": shape.dtype}
    options["ENABLE_CPU_PINNING"] = False
    request = ov.compile_model(ov.Model([node], inputs), "CPU", options).create_infer_request()
    request.set_input_tensors({index: x for index, (x, _) in enumerate(tensors)})
    return lambda: (request.infer(share_outputs=True), tensors)


# For each peer, the modules that it needs and a function that prepares a run, if it has the feature.
PEERS: dict[str, tuple[list[str], Callable[[Shape], Run | None]]] = {
    "torch": (["numpy", "torch"], _torch),
    "onnxruntime": (["numpy", "onnx", "onnxruntime"], _onnxruntime),
    "openvino": (["numpy", "openvino"], _openvino),
}

# What holds Flash, the peers and the limit to AVX2. ONNX Runtime has no such setting.
ONLY_AVX2 = {
    "FLASHRT_CPU_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def is_installed(peer: str) -> bool:
    return all(find_spec(module) for module in PEERS[peer][0])


def limit_ms(shape: Shape, runs: int, with_numpy: bool) -> float:
    """The longer of the arithmetic at a large f32 product's rate, and one read of K and V.

    Needs the torch peer. NumPy's product counts if it is faster and runs on as many threads.
    """
    import torch

    torch.set_num_threads(shape.threads)
    reading = 0.0
    if shape.flops() < 100 * shape.cache_bytes():  # Beyond that, no CPU waits for memory.
        vector = torch.ones(1 << 26)
        reading = median_ms(vector.sum, runs) * shape.cache_bytes() / vector.nbytes
    size = 1536
    matrix = torch.rand(size, size)
    array = matrix.numpy()
    product = median_ms(lambda: array @ array, runs) if with_numpy else math.inf
    product = min(product, median_ms(lambda: matrix @ matrix, runs))
    return max(reading, product * shape.flops() / (2 * size**3))

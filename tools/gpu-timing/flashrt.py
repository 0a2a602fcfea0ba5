"""As much of flashrt.h as timing needs, through ctypes."""

from collections.abc import Sequence
from ctypes import (
    CDLL,
    Structure,
    byref,
    c_char_p,
    c_float,
    c_int32,
    c_int64,
    c_uint64,
    c_void_p,
    sizeof,
)
from typing import Any

CUDA, REFERENCE = 1, 2
F32, F16, BF16 = 0, 1, 2


class View(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int32),
        ("reserved", c_int32),
        ("strides", c_int64 * 4),
    )

    @staticmethod
    def of(address: int, dtype: int, strides: Sequence[int]) -> "View":
        return View(address, dtype, 0, tuple(strides))


def fields(*runs: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in runs for name in names.split()]


class Params(Structure):
    _fields_ = fields(
        (c_uint64, "struct_size"),
        (c_int32, "device threads"),
        (c_int64, "batch query_heads kv_heads query_length key_length key_width value_width"),
        (View, "query key value output lse"),
        (c_float, "scale cap"),
        (View, "runtime_scale slopes bias sinks"),
        (c_int32, "causal alignment"),
        (c_int64, "window_left window_right"),
        (View, "offsets query_valid key_valid query_segments key_segments mask"),
        (c_int32, "empty_rows"),
        (c_float, "hidden_score"),
        (View, "query_starts key_starts"),
        (c_int64, "query_tokens key_tokens"),
        (View, "page_table key_lengths"),
        (c_int64, "page_size page_count"),
        (c_float, "dropout"),
        (c_int32, "first_head"),
        (View, "dropout_seed probabilities"),
        (c_void_p, "stream workspace"),
        (c_uint64, "workspace_size"),
    )

    @staticmethod
    def self_attention(
        device: int, shape: Sequence[int], views: Sequence[View], causal: bool
    ) -> "Params":
        """The shape is [batch, heads, tokens, width]; the views are Q, K, V, output [and lse]."""
        batch, heads, tokens, width = shape
        params = Params(
            sizeof(Params), device, 0, batch, heads, heads, tokens, tokens, width, width, *views
        )
        params.scale = width**-0.5
        params.causal = causal
        params.window_left = params.window_right = -1
        return params


class Gradients(Structure):
    _fields_ = fields(
        (c_uint64, "struct_size"),
        (View, "grad_output grad_lse grad_query grad_key grad_value grad_bias grad_sinks"),
    )

    @staticmethod
    def of(output: View, query: View, key: View, value: View) -> "Gradients":
        return Gradients(sizeof(Gradients), output, View(), query, key, value)


class Runtime:
    def __init__(self, path: str) -> None:
        self.library = CDLL(path)
        self.library.flashrt_last_error.restype = c_char_p

    def check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.library.flashrt_last_error().decode())

    def workspace_size(self, params: Params) -> int:
        size = c_uint64()
        self.check(self.library.flashrt_attention_workspace_size(byref(params), byref(size)))
        return size.value

    def forward(self, params: Params) -> None:
        self.check(self.library.flashrt_attention_forward(byref(params)))

    def backward_workspace_size(self, params: Params, gradients: Gradients) -> int:
        size = c_uint64()
        query = self.library.flashrt_attention_backward_workspace_size
        self.check(query(byref(params), byref(gradients), byref(size)))
        return size.value

    def backward(self, params: Params, gradients: Gradients) -> None:
        self.check(self.library.flashrt_attention_backward(byref(params), byref(gradients)))

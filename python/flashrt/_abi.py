"""flashrt.h in ctypes. test/Python/test_abi.py holds everything here to the header."""

from ctypes import POINTER, Structure, c_char_p, c_float, c_int32, c_int64, c_uint64, c_void_p
from typing import Any

STATUSES = {
    "ok": 0,
    "invalid_argument": 1,
    "unsupported": 2,
    "no_device": 3,
    "device_error": 4,
    "out_of_memory": 5,
}
DEVICES = {"cpu": 0, "cuda": 1, "reference": 2}
DTYPES = {"f32": 0, "f16": 1, "bf16": 2, "bool": 3, "i32": 4, "i64": 5}
ALIGNMENTS = {"top_left": 0, "bottom_right": 1}
EMPTY_ROWS = {"zero": 0, "mean": 1, "fill": 2, "penalty": 3, "nan": 4, "fill_then_bias": 5}
UNBOUNDED = -1


def fields(*runs: tuple[Any, str]) -> list[tuple[str, Any]]:
    """Each run is a type and the names of consecutive fields that have it."""
    return [(name, kind) for kind, names in runs for name in names.split()]


class View(Structure):
    _fields_ = fields((c_void_p, "data"), (c_int32, "dtype reserved"), (c_int64 * 4, "strides"))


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
        (c_int32, "score_type reserved"),
    )


class GradientViews(Structure):
    _fields_ = fields(
        (c_uint64, "struct_size"),
        (View, "grad_output grad_lse grad_query grad_key grad_value grad_bias grad_sinks"),
    )


_params, _gradients, _size = POINTER(Params), POINTER(GradientViews), POINTER(c_uint64)

# The parameters of each function that returns a status.
FUNCTIONS: dict[str, list[Any]] = {
    "flashrt_device_available": [c_int32],
    "flashrt_attention_supported": [_params, POINTER(c_char_p)],
    "flashrt_attention_validate": [_params, c_void_p],
    "flashrt_attention_workspace_size": [_params, _size],
    "flashrt_attention_forward": [_params],
    "flashrt_attention_forward_staged": [_params],
    "flashrt_attention_backward_workspace_size": [_params, _gradients, _size],
    "flashrt_attention_backward": [_params, _gradients],
    "flashrt_attention_backward_staged": [_params, _gradients],
}

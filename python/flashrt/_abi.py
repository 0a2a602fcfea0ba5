"""flashrt.h and functions.h in ctypes. Their structs and enumerations are read from the headers.

`include` is a link to the runtime's headers in a checkout, and a copy of them in a wheel.
test/Python/test_abi.py has the C compiler confirm everything here.
"""

import re
from ctypes import POINTER, Structure, c_char_p, c_float, c_int32, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import Any

INCLUDE = Path(__file__).with_name("include")
_SOURCE = "".join((INCLUDE / name).read_text("utf-8") for name in ("flashrt.h", "functions.h"))
_HEADER = re.sub(r"/\*.*?\*/", "", _SOURCE, flags=re.DOTALL)

_TYPES: dict[str, Any] = {
    "int32_t": c_int32,
    "int64_t": c_int64,
    "uint64_t": c_uint64,
    "float": c_float,
}
_TYPES |= dict.fromkeys(re.findall(r"typedef int32_t (\w+);", _HEADER), c_int32)


def _enumeration(name: str, prefix: str = "") -> dict[str, int]:
    """`FLASHRT_ALIGN_TOP_LEFT = 0` becomes `"top_left": 0`, given the prefix `ALIGN_`."""
    (body,) = re.findall(rf"typedef int32_t {name};\s*enum {{(.*?)}};", _HEADER, re.DOTALL)
    members = (member.split("=") for member in body.split(",") if member.strip())
    return {
        label.strip().removeprefix(f"FLASHRT_{prefix}").lower(): int(value)
        for label, value in members
    }


def _struct(name: str) -> Any:
    """Each field is declared alone, as `type name;`, `type name[length];` or a pointer."""
    (body,) = re.findall(rf"typedef struct {name} {{(.*?)}} {name};", _HEADER, re.DOTALL)
    fields = []
    for declaration in body.split(";")[:-1]:
        if pointer := re.search(r"\*(\w+)", declaration):
            fields.append((pointer[1], c_void_p))
            continue
        ((kind, field, length),) = re.findall(r"^(.*?) ?(\w+)(?:\[(\d+)\])?$", declaration.strip())
        fields.append((field, _TYPES[kind] * int(length) if length else _TYPES[kind]))
    # With no slots, a misspelt field is an error and not a new attribute that C never sees.
    _TYPES[name] = type(name, (Structure,), {"_fields_": fields, "__slots__": ()})
    return _TYPES[name]


STATUSES = _enumeration("flashrt_status")
DEVICES = _enumeration("flashrt_device", "DEVICE_")
DTYPES = _enumeration("flashrt_dtype")
ALIGNMENTS = _enumeration("flashrt_alignment", "ALIGN_")
EMPTY_ROWS = _enumeration("flashrt_empty_rows", "EMPTY_ROWS_")
UNBOUNDED = -1

View = _struct("flashrt_view")
Params = _struct("flashrt_attention_params")
GradientViews = _struct("flashrt_attention_gradients")
Capture = _struct("flashrt_capture")
Ptx = _struct("flashrt_ptx")
Functions = _struct("flashrt_functions")


class Stream(c_void_p):
    """A CUstream."""


_params, _gradients, _size = POINTER(Params), POINTER(GradientViews), POINTER(c_uint64)

# The parameters of the functions that the package calls. Each returns a status.
FUNCTIONS: dict[str, list[Any]] = {
    "flashrt_device_available": [c_int32],
    "flashrt_attention_supported": [_params, POINTER(c_char_p)],
    "flashrt_attention_validate": [_params, c_void_p],
    "flashrt_deferred_error": [c_int32, Stream],
    "flashrt_attention_workspace_size": [_params, _size],
    "flashrt_attention_forward": [_params],
    "flashrt_attention_forward_staged": [_params],
    "flashrt_attention_backward_workspace_size": [_params, _gradients, _size],
    "flashrt_attention_backward": [_params, _gradients],
    "flashrt_attention_backward_staged": [_params, _gradients],
}

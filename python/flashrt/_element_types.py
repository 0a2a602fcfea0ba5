"""The runtime's element types, under the names that NumPy and PyTorch give them."""

from typing import NamedTuple

from ._abi import DTYPES


class ElementType(NamedTuple):
    code: int  # A flashrt_dtype.
    size: int  # In bytes.


_SPELLINGS = {
    "f32": ("float32", 4),
    "f16": ("float16", 2),
    "bf16": ("bfloat16", 2),
    "bool": ("bool", 1),
    "i32": ("int32", 4),
    "i64": ("int64", 8),
    "i8": ("int8", 1),
    "f8e4m3fn": ("float8_e4m3fn", 1),
}

# This goes by the runtime's list, so a type that has no spelling above stops the import.
ELEMENT_TYPES = {
    _SPELLINGS[name][0]: ElementType(code, _SPELLINGS[name][1]) for name, code in DTYPES.items()
}

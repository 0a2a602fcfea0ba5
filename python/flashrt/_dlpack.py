"""Reads a DLPack capsule.

The capsule is borrowed and never marked as used, so its own destructor releases the tensor.
"""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from typing import Any

CPU_DEVICES = (1, 3)  # kDLCPU, kDLCUDAHost
CUDA_DEVICES = (2, 13)  # kDLCUDA, kDLCUDAManaged
_READ_ONLY, _COPIED = 1, 2
_TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}


def _fields(*runs: tuple[Any, str]) -> list[tuple[str, Any]]:
    """Each run is a type and the names of consecutive fields that have it."""
    return [(name, kind) for kind, names in runs for name in names.split()]


class DLTensor(ctypes.Structure):
    _fields_ = _fields(
        (ctypes.c_void_p, "data"),
        (c_int32, "device_type device_id ndim"),
        (c_uint8, "code bits"),
        (c_uint16, "lanes"),
        (POINTER(c_int64), "shape strides"),
        (c_uint64, "byte_offset"),
    )

    def dtype_name(self) -> str:
        """The element type as NumPy would spell it."""
        name = _TYPE_CODES.get(self.code, f"DLPack type {self.code} of width ") + str(self.bits)
        name = {(6, 8): "bool", (10, 8): "float8_e4m3fn"}.get((self.code, self.bits), name)
        return name if self.lanes == 1 else f"{name}x{self.lanes}"


class DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = _fields(
        (c_uint32, "major minor"),
        (ctypes.c_void_p, "context deleter"),
        (c_uint64, "flags"),
        (DLTensor, "tensor"),
    )


# Prototypes of our own, since other packages share and retype those of ctypes.pythonapi.
_name_of = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def export(source: Any, stream: int) -> object:
    """A capsule of `source`. On CUDA, its producer makes `stream` wait until the data is ready."""
    on_cuda = source.__dlpack_device__()[0] in CUDA_DEVICES
    ordering = {"stream": stream or 1} if on_cuda else {}  # DLPack calls the default stream 1.
    try:
        return source.__dlpack__(max_version=(1, 0), **ordering)
    except TypeError:  # The producer is older than DLPack 1.0.
        return source.__dlpack__(**ordering)


def read(capsule: object) -> tuple[DLTensor, bool]:
    """The tensor, which lasts as long as the capsule, and whether results may be written to it."""
    name = _name_of(capsule)
    if name == b"dltensor":
        return DLTensor.from_address(_address_in(capsule, name)), True
    if name != b"dltensor_versioned":
        raise BufferError(f"its capsule is named {name!r}")
    managed = DLManagedTensorVersioned.from_address(_address_in(capsule, name))
    if managed.major != 1:
        raise BufferError(f"it uses DLPack {managed.major}.{managed.minor}, not version 1")
    return managed.tensor, not managed.flags & (_READ_ONLY | _COPIED)

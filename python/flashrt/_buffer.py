"""Borrows the memory of a caller's tensor, without copying it."""

import ctypes
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from . import _abi, _dlpack, _torch_tensors
from ._context import fill_words
from ._element_types import ELEMENT_TYPES
from ._library import UnsupportedError

_NOT_IN_NUMPY = ("bfloat16", "float8_e4m3fn")
_NUMPY_NAMES = {np.dtype(name): name for name in ELEMENT_TYPES if name not in _NOT_IN_NUMPY}


@dataclass(slots=True)
class Buffer:
    name: str
    owner: object  # Keeps the memory alive.
    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In elements.
    card: int | None  # None in CPU memory.
    writable: bool

    def place(self) -> str:
        return "the CPU" if self.card is None else f"cuda:{self.card}"

    def view(self, strides: Sequence[int]) -> Any:
        return _abi.View(self.address, ELEMENT_TYPES[self.dtype].code, 0, tuple(strides))

    def transposed(self, order: Iterable[int]) -> "Buffer":
        shape, strides = zip(*((self.shape[n], self.strides[n]) for n in order), strict=True)
        return replace(self, shape=shape, strides=strides)

    def extent(self) -> range:
        """The addresses from its lowest byte to its highest."""
        if 0 in self.shape:
            return range(0)
        size = ELEMENT_TYPES[self.dtype].size
        reaches = [(n - 1) * step * size for n, step in zip(self.shape, self.strides, strict=True)]
        low = self.address + sum(reach for reach in reaches if reach < 0)
        return range(low, low + sum(map(abs, reaches)) + size)

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if self.shape != shape:
            raise ValueError(f"{self.name} must be {list(shape)}, but is {list(self.shape)}")

    def check_writable(self, others: Iterable["Buffer"]) -> None:
        if not self.writable:
            raise ValueError(f"{self.name} is read-only")
        if self._may_overlap_itself():
            raise ValueError(
                f"{self.name} overlaps itself: its shape is {list(self.shape)} and its strides "
                f"{list(self.strides)}"
            )
        mine = self.extent()
        for other in others:
            theirs = other.extent()
            if other is not self and max(mine.start, theirs.start) < min(mine.stop, theirs.stop):
                raise ValueError(f"{self.name} overlaps the range of memory of {other.name}")

    def _may_overlap_itself(self) -> bool:
        """False if, from the smallest stride up, each steps over all that the ones before reach."""
        reach = 0
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride <= reach:
                return 0 not in self.shape
            reach += (size - 1) * stride
        return False

    def fill(self, number: float, stream: int) -> None:
        """Sets every element of a float32 buffer."""
        count, extent = math.prod(self.shape), self.extent()
        if self.dtype != "float32" or len(extent) != 4 * count:
            raise ValueError(f"{self.name} must be float32, with no gaps between its elements")
        if count and self.card is not None:
            word = int(np.float32(number).view(np.uint32))
            fill_words(self.card, extent.start, count, word, stream)
        elif count:
            np.ctypeslib.as_array((ctypes.c_float * count).from_address(extent.start)).fill(number)


def _from_numpy(name: str, array: np.ndarray[Any, Any]) -> Buffer:
    """Older NumPy exports neither boolean nor read-only arrays by DLPack, so none go that way."""
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored")
    if not array.flags.aligned:
        raise ValueError(f"{name} is not aligned to its {array.itemsize}-byte elements")
    dtype = _NUMPY_NAMES.get(array.dtype) or str(array.dtype)
    strides = tuple(stride // max(array.itemsize, 1) for stride in array.strides)
    address = array.ctypes.data
    return Buffer(name, array, address, dtype, array.shape, strides, None, array.flags.writeable)


def _from_torch(name: str, tensor: Any) -> Buffer:
    """Work goes on PyTorch's current stream, so the tensor needs no ordering."""
    _torch_tensors.check(name, tensor)
    dtype, card = str(tensor.dtype).removeprefix("torch."), tensor.device.index
    card = card if tensor.is_cuda else None
    shape, strides = tuple(tensor.shape), tensor.stride()
    return Buffer(name, tensor, tensor.data_ptr(), dtype, shape, strides, card, writable=True)


def _from_dlpack(name: str, source: Any, stream: int) -> Buffer:
    try:
        capsule = _dlpack.export(source, stream)
        tensor, writable = _dlpack.read(capsule)
    except (BufferError, RuntimeError) as error:
        raise BufferError(f"{name} cannot be shared through DLPack: {error}") from error
    if tensor.device_type not in _dlpack.CPU_DEVICES + _dlpack.CUDA_DEVICES:
        raise UnsupportedError(
            f"{name} is on DLPack device type {tensor.device_type}, neither the CPU nor CUDA"
        )
    shape = tuple(tensor.shape[: tensor.ndim])
    if not tensor.data and 0 not in shape:
        raise BufferError(f"{name} has a shape but no memory")
    if tensor.strides:
        strides = tuple(tensor.strides[: tensor.ndim])
    else:
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    address = (tensor.data or 0) + tensor.byte_offset
    card = tensor.device_id if tensor.device_type in _dlpack.CUDA_DEVICES else None
    return Buffer(name, capsule, address, tensor.dtype_name(), shape, strides, card, writable)


def view_of(name: str, source: Any, stream: int) -> Buffer:
    """With elements of any type."""
    if isinstance(source, np.ndarray):
        return _from_numpy(name, source)
    if _torch_tensors.is_torch(source):
        return _from_torch(name, source)
    if isinstance(source, Buffer):
        return source
    if hasattr(source, "__dlpack__"):
        return _from_dlpack(name, source, stream)
    raise TypeError(f"{name} must be a DLPack tensor, but is a {type(source).__name__}")


def borrow(name: str, source: Any, stream: int) -> Buffer:
    buffer = view_of(name, source, stream)
    if buffer.dtype not in ELEMENT_TYPES:
        known = ", ".join(ELEMENT_TYPES)
        raise TypeError(f"{name} is {buffer.dtype}, but the runtime takes {known}")
    return buffer

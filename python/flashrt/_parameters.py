"""What a compiled graph takes and returns, and how a caller's tensors become that."""

import contextlib
import ctypes
import functools
import math
import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import _buffer, _torch_tensors

# MLIR's element types, under the names that NumPy, ml_dtypes and PyTorch give them, and their bytes.
_ELEMENTS = {"i1": ("bool", 1), "bf16": ("bfloat16", 2), "f8E4M3FN": ("float8_e4m3fn", 1)}
_ELEMENTS |= {f"f{8 * n}": (f"float{8 * n}", n) for n in (2, 4, 8)}
_ELEMENTS |= {f"{u}i{8 * n}": (f"{u}int{8 * n}", n) for u in ("", "u") for n in (1, 2, 4, 8)}

_Byte = ctypes.c_char * 0
_LINE, _HUGE_PAGE = 64, 2 << 20


@functools.cache
def _numpy_type(name: str, size: int) -> np.dtype[Any]:
    """Without ml_dtypes, a type that NumPy lacks is so many opaque bytes."""
    if name not in ("bfloat16", "float8_e4m3fn"):
        return np.dtype(name)
    with contextlib.suppress(ImportError):
        return np.dtype(getattr(__import__("ml_dtypes"), name))
    return np.dtype(f"V{size}")


@dataclass(frozen=True, slots=True)
class Parameter:
    """An argument or a result. A scalar has the shape ()."""

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]  # None where the graph leaves a size open.
    in_place: bool  # Whether the graph may write to it.
    attributes: Mapping[str, str]  # Those named flash.*

    _name: str = field(repr=False)
    _types: tuple[str, ...] = field(repr=False)  # What it takes; the first is what it is.
    _passed: set[Hashable] = field(repr=False, compare=False)  # Forms that need no second check.

    @staticmethod
    def from_json(name: str, given: dict[str, Any]) -> "Parameter":
        element, size = _ELEMENTS[given["element"]]
        dtype = _numpy_type(element, size)
        # The ops decide how to read a signless integer, so unsigned ones are taken bit for bit.
        types = element, str(dtype), *([f"u{element}"] if given["signless"] else [])
        shape = tuple(given["shape"])
        return Parameter(dtype, shape, given["in_place"], given["attributes"], name, types, set())

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{self._types[0]}[{sizes}]"

    def zeros(self, *sizes: int) -> np.ndarray[Any, Any]:
        """An array of zeros for this parameter, given its open sizes, that is quick to read.

        NumPy's own arrays begin within a cache line, and get huge pages only from 4 MiB on.
        """
        are_sizes = all(isinstance(size, Integral) and size >= 0 for size in sizes)
        if len(sizes) != self.shape.count(None) or not are_sizes:
            raise ValueError(
                f"{self._name} is {self}, so it takes {self.shape.count(None)} size(s), each an "
                f"integer of zero or more, not {list(sizes)}"
            )
        given = map(int, sizes)
        shape = [next(given) if size is None else size for size in self.shape]
        count = math.prod(shape) * self.dtype.itemsize
        unit = _HUGE_PAGE if count >= _HUGE_PAGE else _LINE
        room = np.zeros(count + 2 * unit, np.uint8)
        start = -room.ctypes.data % unit
        return room[start : start + count].view(self.dtype).reshape(shape)

    def borrow(self, source: Any, words: list[int]) -> object:
        """Appends the address and sizes of `source`, and returns what keeps that memory alive."""
        form, address = _glance(source)
        if form in self._passed:
            words += address, *source.shape
            return source

        buffer = _buffer.view_of(self._name, self._as_tensor(source), stream=0)
        self._check(buffer)
        if form:
            if len(self._passed) > 256:  # A cache that grows has a new shape at every step.
                self._passed.clear()
            self._passed.add(form)
        owner, address = buffer.owner, buffer.address
        if not _is_row_major(buffer):
            if self.in_place:
                raise ValueError(f"{self._name} is written in place, so it must be contiguous")
            owner = copy = _as_bytes(buffer, self.dtype.itemsize).copy()
            address = copy.ctypes.data
        words += address, *buffer.shape
        return owner

    def _as_tensor(self, source: Any) -> Any:
        """A number serves for a scalar of its kind, and an integer for a float too."""
        if self.shape or self.in_place:
            return source
        if isinstance(source, np.generic):
            return np.asarray(source)
        if self.dtype.kind in {bool: "b", int: "iuf", float: "f"}.get(type(source), ""):
            if self.dtype.kind in "iu" and source not in _range_of(self.dtype):
                raise ValueError(f"{self._name} is {self._types[0]}, which {source} does not fit")
            return np.array(source, self.dtype)
        return source

    def _check(self, buffer: _buffer.Buffer) -> None:
        fits = len(buffer.shape) == len(self.shape) and all(
            wanted in (None, size) for wanted, size in zip(self.shape, buffer.shape, strict=True)
        )
        if buffer.dtype not in self._types or not fits:
            error = ValueError if buffer.dtype in self._types else TypeError
            raise error(f"{self._name} must be {self}, but is {buffer.dtype}{list(buffer.shape)}")
        if buffer.card is not None:
            raise ValueError(
                f"{self._name} is on {buffer.place()}, but a graph's tensors must be on the CPU; "
                "device='cuda' moves only attention to the card"
            )
        if buffer.address % self.dtype.itemsize:
            raise ValueError(f"{self._name} is not aligned to its elements")
        if self.in_place and not buffer.writable:
            raise ValueError(f"{self._name} is written in place, but is read-only")

    def wrap(self, memory: Any, as_torch: bool) -> Any:
        """An array or tensor on `memory`, which has NumPy's array interface."""
        array = np.asarray(memory)
        if not as_torch:
            return array.view(self.dtype)
        torch = sys.modules["torch"]
        bits = torch.from_numpy(array.view(f"i{self.dtype.itemsize}"))
        return bits.view(getattr(torch, self._types[0]))


def _glance(source: Any) -> tuple[Hashable, int]:
    """For a plain, contiguous tensor: all that a check of it depends on, and its address.

    A decoder has a hundred arguments, which are much the same at every step.
    """
    if type(source) is np.ndarray and source.flags.carray:  # Contiguous, aligned and writable.
        dtype = source.dtype
        if dtype.kind not in "biuf":  # Python's buffers are quicker, but know no other types.
            return (dtype, source.shape), source.ctypes.data
        return (dtype, source.shape), ctypes.addressof(_Byte.from_buffer(source))  # type: ignore[arg-type]
    torch = sys.modules.get("torch")
    if torch and type(source) is torch.Tensor and not _torch_tensors.in_forward_mode():
        with contextlib.suppress(RuntimeError):  # It has no strides, or no memory.
            address, size = source.data_ptr(), source.itemsize
            room = source.untyped_storage().nbytes() - source.storage_offset() * size
            if source.is_contiguous() and room >= source.nbytes and not address % size:
                # The keys tell of the device, lazy negation, and the wrappers of torch.func.
                keys = torch._C._dispatch_keys(source).raw_repr()
                needs_gradient = source.requires_grad and torch.is_grad_enabled()
                return (keys, source.dtype, source.shape, needs_gradient), address
    return None, 0


def _range_of(dtype: np.dtype[Any]) -> range:
    return range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)


def _is_row_major(buffer: _buffer.Buffer) -> bool:
    step = 1
    for size, stride in zip(buffer.shape[::-1], buffer.strides[::-1], strict=True):
        if size > 1 and stride != step:
            return 0 in buffer.shape
        step *= size
    return True


def _as_bytes(buffer: _buffer.Buffer, size: int) -> np.ndarray[Any, Any]:
    interface = {
        "version": 3,
        "typestr": f"|V{size}",
        "shape": buffer.shape,
        "strides": tuple(size * stride for stride in buffer.strides),
        "data": (buffer.address, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))

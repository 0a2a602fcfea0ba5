"""The little that the package asks of the CUDA driver itself."""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator

from ._library import DeviceError


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise DeviceError(f"cannot load the CUDA driver: {error}") from error
    driver.cuInit(0)  # If this fails, so does the next call.
    return driver


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_driver(), function)(*arguments):
        raise DeviceError(f"{function} failed with CUDA error {status}")


@functools.cache
def _primary_context(card: int) -> ctypes.c_void_p:
    device, context = ctypes.c_int(), ctypes.c_void_p()
    _call("cuDeviceGet", ctypes.byref(device), card)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


def _current_card() -> int | None:
    device = ctypes.c_int()
    return None if _driver().cuCtxGetDevice(ctypes.byref(device)) else device.value


@contextlib.contextmanager
def _in_primary_context(card: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _primary_context(card))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


def on_card(card: int | None) -> contextlib.AbstractContextManager[None]:
    """Makes a card current, since the runtime launches in the thread's CUDA context.

    It keeps the caller's context if that is on the card, and otherwise uses the primary one.
    """
    if card is None or card == _current_card():
        return contextlib.nullcontext()
    return _in_primary_context(card)


def fill_words(card: int, address: int, count: int, word: int, stream: int) -> None:
    """Sets `count` 32-bit words, in the order of `stream`."""
    arguments = ctypes.c_uint64(address), ctypes.c_uint32(word), ctypes.c_size_t(count)
    with on_card(card):
        _call("cuMemsetD32Async", *arguments, ctypes.c_void_p(stream))


class StreamMemory:
    """Memory on the current card, for the work that is put on `stream` while this object lives."""

    def __init__(self, size: int, stream: int) -> None:
        address, handle = ctypes.c_uint64(), ctypes.c_void_p(stream)
        _call("cuMemAllocAsync", ctypes.byref(address), ctypes.c_size_t(size), handle)
        self.address = address.value
        weakref.finalize(self, _call, "cuMemFreeAsync", address, handle)

"""Makes a tensor's card current, since the runtime launches in the thread's CUDA context."""

import contextlib
import ctypes
import functools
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
def on_card(card: int | None) -> Iterator[None]:
    """Keeps the caller's context if it is on that card, and otherwise uses the primary one."""
    if card is None or card == _current_card():
        yield
        return
    _call("cuCtxPushCurrent_v2", _primary_context(card))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))

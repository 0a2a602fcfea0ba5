"""Loads libflashrt, and turns its statuses into exceptions."""

import ctypes
import functools
import os
from collections.abc import Collection
from pathlib import Path

from . import _abi


class UnsupportedError(NotImplementedError):
    """The problem is valid, but Flash cannot compute it."""


class DeviceError(RuntimeError):
    """The device is missing, too old, or has failed."""


_FAILURES: dict[str, type[Exception]] = {
    "invalid_argument": ValueError,
    "unsupported": UnsupportedError,
    "no_device": DeviceError,
    "device_error": DeviceError,
    "out_of_memory": MemoryError,
}
# This goes by the runtime's list, so a status that has no exception above stops the import.
_EXCEPTIONS = {status: _FAILURES[name] for name, status in _abi.STATUSES.items() if name != "ok"}


def library_path() -> Path:
    return Path(os.environ.get("FLASHRT_LIBRARY") or Path(__file__).with_name("libflashrt.so"))


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(library_path()))
        library.flashrt_last_error.restype = ctypes.c_char_p
        for name, parameters in _abi.FUNCTIONS.items():
            getattr(library, name).argtypes = parameters
    except (OSError, AttributeError) as error:
        raise ImportError(
            f"cannot load the runtime: {error}; install this package with pip, "
            "or set FLASHRT_LIBRARY to the path of a libflashrt.so of the same version"
        ) from error
    return library


def call(function: str, *arguments: object) -> None:
    """Calls into the library without the interpreter's lock, and raises its failure."""
    if status := getattr(_library(), function)(*arguments):
        raise _EXCEPTIONS[status](_library().flashrt_last_error().decode())


def choose(name: str, choice: object, choices: Collection[str]) -> str:
    if not isinstance(choice, str) or choice not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, but is {choice!r}")
    return choice


def is_available(device: str) -> bool:
    """Whether "cpu", "cuda" or "reference" was built in and can be used on this machine."""
    number = _abi.DEVICES[choose("device", device, _abi.DEVICES)]
    return not _library().flashrt_device_available(number)

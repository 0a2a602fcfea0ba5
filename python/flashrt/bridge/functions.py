"""Score and mask functions, from the text that a graph holds to the struct that the runtime takes.

lib/Bridge/Functions.h explains the text. It is compiled at its first call on each kind of device.
"""

import ctypes
import functools
import threading
from collections.abc import Mapping, Sequence

from .. import _abi
from .._buffer import Buffer
from . import passes
from .scalars import ORDINARY

_DTYPES = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{"bf16": "bfloat16", "i1": "bool", "index": "int64"},
}
_BYTES = {dtype: -(-ORDINARY[name] // 8) for name, dtype in _DTYPES.items() if name in ORDINARY}


@functools.cache
def _compile(
    text: str, device: str, differentiated: tuple[int, ...] | None
) -> tuple[bytes, list[tuple[str, int]]]:
    """The struct without its captures, and the type and rank that each of those must have."""
    code, numbers = _abi.Functions(), differentiated or ()
    answer = passes.ask(
        "flashBridgeCompile",
        text.encode(),
        ctypes.c_int32(_abi.DEVICES[device]),
        None if differentiated is None else (ctypes.c_int64 * (len(numbers) + 1))(*numbers),
        ctypes.c_int64(len(numbers)),
        ctypes.byref(code),
    )
    return bytes(code), [(_DTYPES[element], rank) for element, rank in answer["result"]]


class _Bound(threading.local):
    """Each thread has its own structs, whose addresses stay the same from call to call."""

    def __init__(self) -> None:
        self.functions = _abi.Functions()
        self.arrays: list[object] = []


_bound = _Bound()


def _describe(numbers: Sequence[int]) -> int:
    _bound.arrays.append(array := (ctypes.c_int64 * len(numbers))(*numbers))
    return ctypes.addressof(array)


def _is_contiguous(buffer: Buffer) -> bool:
    step = 1
    for size, stride in zip(reversed(buffer.shape), reversed(buffer.strides), strict=True):
        if size > 1 and stride != step:
            return 0 in buffer.shape
        step *= size
    return True


def bind(
    text: str,
    card: int | None,
    captures: Sequence[Buffer],
    gradients: Mapping[int, Buffer] | None = None,
) -> int:
    """The address for `params.functions`, which holds until this thread's next call.

    The backward pass gives `gradients`: float32 arrays to add to, by the number of their capture.
    """
    differentiated = None if gradients is None else tuple(sorted(gradients))
    code, kinds = _compile(text, "cpu" if card is None else "cuda", differentiated)
    if (given := [(x.dtype, len(x.shape)) for x in captures]) != kinds:
        raise TypeError(f"the functions read tensors of the types and ranks {kinds}, not {given}")
    _bound.arrays = [described := (_abi.Capture * len(captures))()]
    for number, (capture, entry) in enumerate(zip(captures, described, strict=True)):
        if capture.card != card or not _is_contiguous(capture):
            raise ValueError(f"{capture.name} must be contiguous, and on the query's device")
        entry.data, entry.rank = capture.address, len(capture.shape)
        entry.element_size = _BYTES[capture.dtype]
        entry.sizes, entry.strides = _describe(capture.shape), _describe(capture.strides)
        if gradient := (gradients or {}).get(number):
            entry.gradient, entry.gradient_strides = gradient.address, _describe(gradient.strides)
    functions = _bound.functions
    ctypes.memmove(ctypes.addressof(functions), code, len(code))
    functions.captures, functions.capture_count = ctypes.addressof(described), len(captures)
    return ctypes.addressof(functions)

"""Repeats a call without checking it again.

A model makes the same few calls over and over, on other memory each time. What `Problem` checks and
works out depends on a call's signature: its settings, and each tensor's kind, type, shape and
strides. So the first call with a signature leaves a plan, which is the runtime's parameters and the
places of the addresses in them. Later calls copy those, and write their own addresses in.

A call that differs in any way, or whose memory looks wrong, goes to `Problem`, which has every
error message. The runtime checks its parameters, and the contents of tables, either way.
"""

import ctypes
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _abi, _torch_tensors
from ._launch import stream_for
from ._operands import OPERANDS
from ._options import KEYWORD_OPERANDS, Tensor
from ._problem import Problem

_CAPACITY = 256  # Decoding over a growing cache has a new signature at every step.
_NUMBERS = frozenset({type(None), bool, int, float, str})


class _Structs(ctypes.Structure):
    _fields_ = (("params", _abi.Params), ("gradients", _abi.GradientViews))


class _Call(ctypes.Union):
    """Both of the runtime's structs, which are also an array of 64-bit words."""

    _anonymous_ = ("structs",)
    _fields_ = (("structs", _Structs), ("words", ctypes.c_uint64 * (ctypes.sizeof(_Structs) // 8)))


def _word_of(name: str) -> int:
    """Which word holds the address of an operand."""
    if OPERANDS[name].in_gradients:
        view = _Structs.gradients.offset + getattr(_abi.GradientViews, name).offset
    else:
        view = _Structs.params.offset + getattr(_abi.Params, name).offset
    return int(view + _abi.View.data.offset) // 8


def _inspect(items: Sequence[Any], signature: list[Any]) -> tuple[list[int], list[int]] | None:
    """Adds the items to a signature. Gives each tensor's address, and the bytes that lie after it.

    Gives None if an item is of a kind that has no signature, such as a subclass of a tensor.
    """
    addresses, rooms = [], []
    torch = sys.modules.get("torch")
    for item in items:
        kind = type(item)
        if kind in _NUMBERS:
            signature += kind, item  # 1, 1.0 and True are equal, but not equally valid.
        elif torch and (kind is torch.Tensor or kind is torch.nn.Parameter):
            # The keys tell of lazy negation, other layouts, and the wrappers of torch.func.
            keys = torch._C._dispatch_keys(item).raw_repr()
            try:
                signature += keys, item.shape, item.stride(), item.dtype, item.get_device()
                addresses.append(item.data_ptr())
            except RuntimeError:  # It has no strides, or no memory.
                return None
            signature.append(item.requires_grad and torch.is_grad_enabled())
            rooms.append(item.untyped_storage().nbytes() - item.storage_offset() * item.itemsize)
        elif kind is np.ndarray:
            flags = item.flags
            signature += kind, item.shape, item.strides, item.dtype, flags.aligned, flags.writeable
            addresses.append(item.ctypes.data)
            rooms.append(sys.maxsize)  # An array's memory cannot shrink beneath it.
        elif kind is tuple and _NUMBERS.issuperset(kinds := tuple(map(type, item))):
            signature += kinds, item
        elif torch and kind is torch.dtype:
            signature += kind, item
        else:
            return None
    return addresses, rooms


class _Result(NamedTuple):
    make: Callable[[Tensor], Tensor]  # From the query to an uninitialised tensor beside it.
    word: int | None  # None if the runtime never sees it.
    blank: float | None  # What to fill it with, if the runtime may skip a part.


def _maker(like: Tensor, query: Tensor) -> Callable[[Tensor], Tensor]:
    shape, dtype = tuple(like.shape), like.dtype
    if isinstance(like, np.ndarray):
        return lambda _: np.empty(shape, dtype)
    strides = like.stride()
    if (shape, strides, dtype) == (query.shape, query.stride(), query.dtype):
        return sys.modules["torch"].empty_like
    return operator.methodcaller("new_empty_strided", shape, strides, dtype=dtype)


def _reserve(query: Tensor, size: int) -> tuple[object, int, int]:
    """Of the tensors that have signatures, only PyTorch's are ever on a card."""
    room = query.new_empty(size, dtype=sys.modules["torch"].uint8)
    return room, room.data_ptr(), size


def _made_by(problem: Problem) -> dict[int, str]:
    """The operands that a problem has made, by the identity of their tensors."""
    return {id(problem.bound[name].owner): name for name in problem.blanks}


class _Plan:
    """A problem that has run, less its memory. It keeps no tensor alive."""

    def __init__(self, problem: Problem, operands: list[str], results: Sequence[Tensor]) -> None:
        """`operands` names the call's tensors in order."""
        problem.params.workspace, problem.params.workspace_size = None, 0
        self._template = bytes(_Structs(problem.params, problem.gradients))
        self._launch = problem.launch
        self._words = list(enumerate(map(_word_of, operands)))

        # Each tensor's lowest byte, and the one past its highest, counted from its address.
        buffers = [problem.bound[name] for name in operands]
        extents = [(buffer.address, buffer.extent()) for buffer in buffers]
        self._lows = [extent.start - address if extent else 0 for address, extent in extents]
        self._highs = [extent.stop - address if extent else 0 for address, extent in extents]
        self._written = [n for n, name in enumerate(operands) if name in problem.written]

        query, names = problem.bound["query"].owner, _made_by(problem)
        self._results = []
        for result in results:
            name = names.get(id(result))
            place, blank = (_word_of(name), problem.blanks[name]) if name else (None, None)
            self._results.append(_Result(_maker(result, query), place, blank))

    def fits(self, addresses: list[int], rooms: list[int]) -> bool:
        """Whether every tensor still has its memory, and no destination overlaps another tensor."""
        for mine in self._written:
            low, high = addresses[mine] + self._lows[mine], addresses[mine] + self._highs[mine]
            for n, address in enumerate(addresses):
                if n != mine and address + self._lows[n] < high and low < address + self._highs[n]:
                    return False
        return all(map(operator.le, self._highs, rooms))

    def run(self, items: Sequence[Any], query: Tensor, addresses: list[int]) -> tuple[Tensor, ...]:
        call = _Call.from_buffer_copy(self._template)
        words = call.words
        for n, word in self._words:
            words[word] = addresses[n]
        results = []
        for make, place, blank in self._results:
            result = make(query)
            is_array = type(result) is np.ndarray
            if blank is not None:
                (result.fill if is_array else result.fill_)(blank)
            if place is not None:
                words[place] = result.ctypes.data if is_array else result.data_ptr()
            results.append(result)

        launch, params = self._launch, call.params
        if launch.card is not None:
            params.stream = stream_for(query, None)
        launch.run(params, call.gradients, lambda size: _reserve(query, size))
        if self._written:
            tensors = [item for item in items if hasattr(item, "__dlpack__")]
            for n in self._written:
                _torch_tensors.note_write(tensors[n])
        return tuple(results)


class Planned:
    """Wraps a function that solves a `Problem`, and returns it with the tensors that it made."""

    def __init__(
        self, solve: Callable[..., tuple[Problem, tuple[Tensor, ...]]], positional: Sequence[str]
    ) -> None:
        """`positional` names the operand that each positional argument is."""
        self._solve, self._positional = solve, positional
        self._query_at = positional.index("query")
        self._plans: dict[tuple[Any, ...], _Plan] = {}

    def __call__(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Tensor, ...]:
        items, signature = (*args, *keywords.values()), [len(args), *keywords]
        memory = None if _torch_tensors.in_forward_mode() else _inspect(items, signature)
        if memory is None:
            return self._solve(args, keywords)[1]
        key = tuple(signature)
        if (plan := self._plans.get(key)) and plan.fits(*memory):
            return plan.run(items, args[self._query_at], memory[0])

        problem, results = self._solve(args, keywords)
        # A plan has no steps of its own, such as summing a result, or comparing two streams.
        if _made_by(problem).keys() <= set(map(id, results)) and keywords.get("stream") is None:
            names = [*self._positional[: len(args)], *(KEYWORD_OPERANDS.get(k) for k in keywords)]
            pairs = zip(names, items, strict=True)
            operands = [name for name, item in pairs if name and hasattr(item, "__dlpack__")]
            if len(operands) == len(memory[0]):  # No tensor stands in for a number.
                if len(self._plans) >= _CAPACITY:
                    self._plans.clear()
                self._plans[key] = _Plan(problem, operands, results)
        return results

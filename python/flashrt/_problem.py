"""Describes a call to the runtime.

The runtime trusts strides and never learns a buffer's size, so every shape is checked here.
"""

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import _abi, _library, _settings, _torch_tensors
from ._buffer import Buffer, borrow
from ._context import on_card
from ._operands import BROADCAST, OPERANDS, PER_TOKEN
from ._options import Tensor
from ._torch_tensors import is_torch

_AXIS_NAMES = {"b": "batch", "h": "heads", "i": "queries", "j": "keys"}


def _check_rank(buffer: Buffer, *axes: str) -> None:
    if len(buffer.shape) != len(axes):
        raise ValueError(f"{buffer.name} must be [{', '.join(axes)}], but is {list(buffer.shape)}")


def _check_shape(buffer: Buffer, shape: Sequence[int]) -> None:
    if buffer.shape != tuple(shape):
        raise ValueError(f"{buffer.name} must be {list(shape)}, but is {list(buffer.shape)}")


def _token_view(buffer: Buffer, packed: bool) -> _abi.View:
    """Packed tensors are [token, head, ...], whereas every view is [sequence, head, token, ...]."""
    if not packed:
        return buffer.view(buffer.strides)
    token, head, *rest = buffer.strides
    return buffer.view((0, head, token, *rest))


def _stream_for(query: Tensor, chosen: object) -> int:
    stream = 0 if chosen is None else _settings.count("stream", chosen, bits=64)
    if not (is_torch(query) and query.is_cuda):
        return stream
    import torch

    current = int(torch.cuda.current_stream(query.device).cuda_stream)
    if chosen is not None and stream != current:
        raise ValueError("PyTorch's tensors use its current stream; set it with torch.cuda.stream")
    return current


class Problem:
    """The parameters of one call, and the buffers that they point into."""

    def __init__(self, query: Tensor, key: Tensor, value: Tensor, given: Mapping[str, Any]) -> None:
        """`given` holds the other operands and the settings, with no entry that is None."""
        self.given = {
            name: _settings.check(name, item) if name in _settings.SETTINGS else item
            for name, item in given.items()
        }
        self.params = _abi.Params(ctypes.sizeof(_abi.Params))
        self.gradients = _abi.GradientViews(ctypes.sizeof(_abi.GradientViews))
        self.packed_queries = "query_starts" in given
        self.packed_keys = "key_starts" in given
        self._like = query
        self._stream = _stream_for(query, given.get("stream"))
        self._buffers: dict[str, Buffer] = {}
        self._written: list[Buffer] = []
        self.query = self._borrow("query", query)
        self.key = self._borrow("key", key)
        self.value = self._borrow("value", value)

        _settings.store(self.params, self.given)
        self._choose_device()
        self._address_queries()
        self._address_keys()
        self._bind_options()

    def read(self, name: str, tensor: Tensor) -> None:
        self._bind(name, self._borrow(name, tensor))

    def write(self, name: str, tensor: Tensor, called: str | None = None) -> None:
        """Binds a destination of the caller's, which keeps whatever the runtime does not write."""
        buffer = self._borrow(called or name, tensor)
        self._bind(name, buffer)
        self._check_writable(buffer)
        self._written.append(buffer)

    def result(self, name: str, fresh: Tensor | None = None) -> Tensor:
        """Binds and returns a new tensor, `fresh` if that is given, of which no element is stale."""
        shape, dtype = self._shape(name), "float32" if OPERANDS[name].float32 else self.query.dtype
        # The runtime skips tokens in no sequence, and the terms of a sum over no scores.
        partial = self._is_packed(name) if name in PER_TOKEN else True
        blank = -math.inf if name == "lse" else 0.0
        if "allocate" in self.given:
            tensor = self.given["allocate"](shape, dtype)
            self.write(name, tensor)
            if partial and blank:
                self._buffers[name].fill(blank, self._stream)
            return tensor
        tensor = self._allocate(shape, dtype) if fresh is None else fresh
        if partial:
            tensor.fill_(blank) if is_torch(tensor) else tensor.fill(blank)
        self._bind(name, self._borrow(name, tensor))
        return tensor

    def run_forward(self) -> None:
        self._run("flashrt_attention_forward", "flashrt_attention_workspace_size")

    def run_backward(self) -> None:
        function = "flashrt_attention_backward"
        self._run(function, f"{function}_workspace_size", self.gradients)

    def _run(self, function: str, sizer: str, *arguments: object) -> None:
        """Calls `function`, on a card with as much workspace as `sizer` asks for."""
        params = self.params
        if self.query.card is None:
            staged = params.device == _abi.DEVICES["cuda"]
            _library.call(f"{function}_staged" if staged else function, params, *arguments)
        else:
            with on_card(self.query.card):
                if self.given.get("check_tables"):
                    _library.call("flashrt_attention_validate", params, None)
                size = ctypes.c_uint64()
                _library.call(sizer, params, *arguments, size)
                self._reserve_workspace(size.value)
                _library.call(function, params, *arguments)
        for buffer in self._written:
            _torch_tensors.note_write(buffer.owner)

    def _reserve_workspace(self, size: int) -> None:
        if size:
            allocate = self.given.get("allocate", self._allocate)
            room = self._borrow("the workspace", allocate((-(-size // 4),), "float32"))
            self.params.workspace, self.params.workspace_size = room.address, len(room.extent())

    def _allocate(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        """An uninitialised tensor beside the query."""
        if is_torch(self._like):
            import torch

            return self._like.new_empty(shape, dtype=getattr(torch, dtype))
        if self.query.card is not None:
            raise TypeError("CUDA tensors other than PyTorch's need the option `allocate`")
        if dtype == self.query.dtype and isinstance(self._like, np.ndarray):
            dtype = self._like.dtype
        elif dtype == "bfloat16":
            raise TypeError("NumPy has no bfloat16 for the result; give the option `allocate`")
        return np.empty(shape, dtype)

    def _borrow(self, name: str, tensor: Tensor) -> Buffer:
        buffer = borrow(name, tensor, self._stream)
        if self._buffers and buffer.card != self.query.card:
            raise ValueError(f"{name} is on {buffer.place()} but query is on {self.query.place()}")
        self._buffers[name] = buffer
        return buffer

    def _bind(self, name: str, buffer: Buffer) -> None:
        if name in BROADCAST and OPERANDS[name].axes:
            view = self._broadcast(buffer, OPERANDS[name].axes)
        else:
            _check_shape(buffer, self._shape(name))
            if name in PER_TOKEN:
                view = _token_view(buffer, self._is_packed(name))
            else:
                view = self._broadcast(buffer, OPERANDS[name].axes)
        setattr(self.gradients if name.startswith("grad_") else self.params, name, view)

    def _is_packed(self, name: str) -> bool:
        return self.packed_queries if "i" in OPERANDS[name].axes else self.packed_keys

    def _shape(self, name: str) -> tuple[int, ...]:
        """A tensor of tokens has the axes of query or key, and a gradient those of its input."""
        axes = OPERANDS[name].axes
        if name in PER_TOKEN:
            return (*(self.query if "i" in axes else self.key).shape[:-1], *self._sizes(axes[3:]))
        if name.startswith("grad_") and name != "grad_sinks":  # The runtime sums no heads of that.
            return self._buffers[name.removeprefix("grad_")].shape
        return tuple(self._sizes(axes))

    def _broadcast(self, buffer: Buffer, axes: str) -> _abi.View:
        sizes = self._sizes(axes)
        missing = len(axes) - len(buffer.shape)
        shape, strides = (1,) * missing + buffer.shape, (0,) * missing + buffer.strides
        if missing < 0 or any(n not in (1, size) for n, size in zip(shape, sizes, strict=True)):
            names = ", ".join(_AXIS_NAMES[axis] for axis in axes)
            raise ValueError(
                f"{buffer.name} is {list(buffer.shape)}, which does not broadcast to "
                f"[{names}] = {sizes}"
            )
        return buffer.view([0 if n == 1 else s for n, s in zip(shape, strides, strict=True)])

    def _sizes(self, axes: str) -> list[int]:
        p = self.params
        sizes = {"b": p.batch, "h": p.query_heads, "i": p.query_length, "j": p.key_length}
        sizes |= {"d": p.key_width, "e": p.value_width}
        return [sizes[axis] for axis in axes]

    def _check_writable(self, buffer: Buffer) -> None:
        if not buffer.writable:
            raise ValueError(f"{buffer.name} is read-only")
        if buffer.may_overlap_itself():
            raise ValueError(
                f"{buffer.name} overlaps itself: its shape is {list(buffer.shape)} and its strides "
                f"{list(buffer.strides)}"
            )
        mine = buffer.extent()
        for other in self._buffers.values():
            theirs = other.extent()
            if other is not buffer and max(mine.start, theirs.start) < min(mine.stop, theirs.stop):
                raise ValueError(f"{buffer.name} overlaps the range of memory of {other.name}")

    def _choose_device(self) -> None:
        on_host = self.query.card is None
        device = self.given.get("backend", "cpu" if on_host else "cuda")
        self.params.device = _abi.DEVICES[device]
        if not on_host and device != "cuda":
            raise ValueError(f"device {device!r} cannot read tensors on {self.query.place()}")
        if self._stream and device != "cuda":
            raise ValueError(f"a stream is for CUDA, but the device is {device!r}")
        self.params.stream = self._stream

    def _table(self, name: str, *axes: str) -> Buffer:
        table = self._borrow(name, self.given[name])
        _check_rank(table, *axes)
        setattr(self.params, name, table.view(table.strides))
        return table

    def _starts(self, name: str) -> int:
        """Binds a table of starts, and returns how many sequences it describes."""
        (entries,) = self._table(name, "batch + 1").shape
        if entries == 0:
            raise ValueError(f"{name} must be [batch + 1], but is empty")
        return entries - 1

    def _check_batch(self, name: str, batch: int) -> None:
        if batch != self.params.batch:
            raise ValueError(f"{name} has {batch} sequences but query has {self.params.batch}")

    def _address_queries(self) -> None:
        p, query = self.params, self.query
        if self.packed_queries:
            _check_rank(query, "tokens", "heads", "width")
            p.query_tokens, p.query_heads, p.key_width = query.shape
            p.batch = self._starts("query_starts")
            p.query_length = self.given.get("max_query_length", p.query_tokens)
        elif "max_query_length" in self.given:
            raise ValueError("max_query_length needs query_starts")
        else:
            _check_rank(query, "batch", "heads", "queries", "width")
            p.batch, p.query_heads, p.query_length, p.key_width = query.shape
        p.query = _token_view(query, self.packed_queries)

    def _address_keys(self) -> None:
        p, key, value = self.params, self.key, self.value
        if "page_table" in self.given or "key_lengths" in self.given:
            self._address_pages()
        elif self.packed_keys:
            _check_rank(key, "tokens", "KV heads", "width")
            p.key_tokens = key.shape[0]
            self._check_batch("key_starts", self._starts("key_starts"))
            p.key_length = self.given.get("max_key_length", p.key_tokens)
        elif "max_key_length" in self.given:
            raise ValueError("max_key_length needs key_starts or page_table")
        else:
            _check_rank(key, "batch", "KV heads", "keys", "width")
            self._check_batch("key", key.shape[0])
            p.key_length = key.shape[2]

        if key.shape[-1] != p.key_width:
            raise ValueError(f"key has width {key.shape[-1]} but query has {p.key_width}")
        if value.shape[:-1] != key.shape[:-1]:
            raise ValueError(
                f"value is {list(value.shape)} but key is {list(key.shape)}; "
                "only their widths may differ"
            )
        p.kv_heads, p.value_width = key.shape[1], value.shape[-1]
        p.key, p.value = _token_view(key, self.packed_keys), _token_view(value, self.packed_keys)

    def _address_pages(self) -> None:
        p = self.params
        if self.packed_keys:
            raise ValueError("keys cannot be both paged and packed by key_starts")
        if not ("page_table" in self.given and "key_lengths" in self.given):
            raise ValueError("page_table and key_lengths must be given together")
        _check_rank(self.key, "pages", "KV heads", "slots", "width")
        p.page_count, _, p.page_size, _ = self.key.shape
        rows, pages = self._table("page_table", "batch", "pages").shape
        self._check_batch("page_table", rows)
        self._check_batch("key_lengths", self._table("key_lengths", "batch").shape[0])
        p.key_length = self.given.get("max_key_length", pages * p.page_size)
        if p.key_length > pages * p.page_size:
            raise ValueError(
                f"max_key_length is {p.key_length} but a row of page_table holds only "
                f"{pages} pages of {p.page_size}"
            )

    def _bind_options(self) -> None:
        given = self.given
        for name in BROADCAST:
            if name in given:
                self.read(name, given[name])
        if "dropout_seed" in given:
            _check_shape(self._table("dropout_seed", "2"), [2])
        if "probabilities" in given:
            self.write("probabilities", given["probabilities"])

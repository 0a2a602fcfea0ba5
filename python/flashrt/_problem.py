"""Describes a call to the runtime.

The runtime trusts strides and never learns a buffer's size, so every shape is checked here.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _abi, _library
from ._buffer import Buffer, borrow, is_torch
from ._context import on_card
from ._options import Options, Tensor, check_names, count, is_tensor, set_scalars

# The axes of the inputs that broadcast.
_AXES = {
    "slopes": "bh",
    "bias": "bhij",
    "sinks": "h",
    "offsets": "b",
    "query_valid": "bi",
    "key_valid": "bj",
    "query_segments": "bi",
    "key_segments": "bj",
    "mask": "bhij",
}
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
    stream = 0 if chosen is None else count("stream", chosen, bits=64)
    if not (is_torch(query) and query.is_cuda):
        return stream
    import torch

    current = int(torch.cuda.current_stream(query.device).cuda_stream)
    if chosen is not None and stream != current:
        raise ValueError("PyTorch's tensors use its current stream; set it with torch.cuda.stream")
    return current


class Problem:
    """The parameters of one call, and the buffers that they point into."""

    def __init__(self, query: Tensor, key: Tensor, value: Tensor, options: Options) -> None:
        check_names(options)
        self.given: dict[str, Any] = {n: v for n, v in options.items() if v is not None}
        self.params = _abi.Params(ctypes.sizeof(_abi.Params))
        self.packed_queries = "query_starts" in self.given
        self.packed_keys = "key_starts" in self.given
        self._like = query
        self._stream = _stream_for(query, options.get("stream"))
        self._buffers: list[Buffer] = []
        self.query = self.borrow("query", query)
        self.key = self.borrow("key", key)
        self.value = self.borrow("value", value)

        set_scalars(self.params, self.given)
        self._choose_device()
        self._address_queries()
        self._address_keys()
        self._bind_options()

    def borrow(self, name: str, tensor: Tensor, written: bool = False) -> Buffer:
        buffer = borrow(name, tensor, self._stream)
        if self._buffers and buffer.card != self.query.card:
            raise ValueError(f"{name} is on {buffer.place()} but query is on {self.query.place()}")
        if written:
            self._check_writable(buffer)
        self._buffers.append(buffer)
        return buffer

    def per_query(self, name: str, tensor: Tensor, *width: int, written: bool = False) -> _abi.View:
        """A view of a tensor with the query's axes, but the given width or none."""
        buffer = self.borrow(name, tensor, written)
        _check_shape(buffer, (*self.query.shape[:-1], *width))
        return _token_view(buffer, self.packed_queries)

    def per_key(self, name: str, tensor: Tensor, width: int) -> _abi.View:
        buffer = self.borrow(name, tensor)
        _check_shape(buffer, (*self.key.shape[:-1], width))
        return _token_view(buffer, self.packed_keys)

    def broadcast(self, buffer: Buffer, axes: str) -> _abi.View:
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

    def allocate(self, shape: Sequence[int], dtype: str, zeroed: bool = False) -> Tensor:
        """A tensor beside the query. Packed ones are zeroed, for tokens in no sequence."""
        if "allocate" in self.given:
            return self.given["allocate"](tuple(shape), dtype)
        if is_torch(self._like):
            import torch

            make = self._like.new_zeros if zeroed else self._like.new_empty
            return make(shape, dtype=getattr(torch, dtype))
        if self.query.card is not None:
            raise TypeError("CUDA tensors other than PyTorch's need the option `allocate`")
        if dtype == self.query.dtype and isinstance(self._like, np.ndarray):
            dtype = self._like.dtype
        elif dtype == "bfloat16":
            raise TypeError("NumPy has no bfloat16 for the result; give the option `allocate`")
        return np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)

    def run(self, function: str, sizer: str, *arguments: object) -> None:
        """Calls `function`, on a card with as much workspace as `sizer` asks for."""
        params = self.params
        if self.query.card is None:
            staged = params.device == _abi.DEVICES["cuda"]
            _library.call(f"{function}_staged" if staged else function, params, *arguments)
            return
        with on_card(self.query.card):
            if self.given.get("check_tables"):
                _library.call("flashrt_attention_validate", params, None)
            size = ctypes.c_uint64()
            _library.call(sizer, params, *arguments, size)
            if size.value:
                words = -(-size.value // 4)
                workspace = self.borrow("the workspace", self.allocate([words], "float32"))
                params.workspace, params.workspace_size = workspace.address, len(workspace.extent())
            _library.call(function, params, *arguments)

    def _sizes(self, axes: str) -> list[int]:
        p = self.params
        sizes = {"b": p.batch, "h": p.query_heads, "i": p.query_length, "j": p.key_length}
        return [sizes[axis] for axis in axes]

    def _check_writable(self, buffer: Buffer) -> None:
        if not buffer.writable:
            raise ValueError(f"{buffer.name} is read-only")
        mine = buffer.extent()
        for other in self._buffers:
            theirs = other.extent()
            if max(mine.start, theirs.start) < min(mine.stop, theirs.stop):
                raise ValueError(f"{buffer.name} overlaps the range of memory of {other.name}")

    def _choose_device(self) -> None:
        on_host = self.query.card is None
        device = self.given.get("device", "cpu" if on_host else "cuda")
        self.params.device = _library.choose("device", device, _abi.DEVICES)
        if not on_host and device != "cuda":
            raise ValueError(f"device {device!r} cannot read tensors on {self.query.place()}")
        if self._stream and device != "cuda":
            raise ValueError(f"a stream is for CUDA, but the device is {device!r}")
        self.params.stream = self._stream

    def _table(self, name: str, *axes: str) -> Buffer:
        table = self.borrow(name, self.given[name])
        _check_rank(table, *axes)
        setattr(self.params, name, table.view(table.strides))
        return table

    def _starts(self, name: str) -> int:
        """Binds a table of starts, and returns how many sequences it describes."""
        (entries,) = self._table(name, "batch + 1").shape
        if entries == 0:
            raise ValueError(f"{name} must be [batch + 1], but is empty")
        return entries - 1

    def _bound(self, name: str, room: int) -> int:
        return count(name, self.given.get(name, room))

    def _check_batch(self, name: str, batch: int) -> None:
        if batch != self.params.batch:
            raise ValueError(f"{name} has {batch} sequences but query has {self.params.batch}")

    def _address_queries(self) -> None:
        p, query = self.params, self.query
        if self.packed_queries:
            _check_rank(query, "tokens", "heads", "width")
            p.query_tokens, p.query_heads, p.key_width = query.shape
            p.batch = self._starts("query_starts")
            p.query_length = self._bound("max_query_length", p.query_tokens)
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
            p.key_length = self._bound("max_key_length", p.key_tokens)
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
        p.key_length = self._bound("max_key_length", pages * p.page_size)
        if p.key_length > pages * p.page_size:
            raise ValueError(
                f"max_key_length is {p.key_length} but a row of page_table holds only "
                f"{pages} pages of {p.page_size}"
            )

    def _bind_options(self) -> None:
        p, given = self.params, self.given
        self.inputs = {name: self.borrow(name, given[name]) for name in _AXES if name in given}
        for name, buffer in self.inputs.items():
            setattr(p, name, self.broadcast(buffer, _AXES[name]))
        if is_tensor(given.get("scale")):
            scale = self.borrow("scale", given["scale"])
            _check_shape(scale, [])
            p.runtime_scale = scale.view([])
        if "dropout_seed" in given:
            _check_shape(self._table("dropout_seed", "2"), [2])
        if "probabilities" in given:
            probabilities = self.borrow("probabilities", given["probabilities"], written=True)
            _check_shape(probabilities, self._sizes("bhij"))
            p.probabilities = probabilities.view(probabilities.strides)

"""Describes a call to the runtime, and makes it.

The runtime trusts strides and never learns a buffer's size, so every shape is checked here, against
the axes that the table of operands gives it.
"""

import ctypes
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _abi, _settings, _sizes, _torch_tensors
from ._buffer import Buffer, borrow
from ._launch import Launch, stream_for
from ._operands import INPUTS, OPERANDS, OPTIONAL_INPUTS, PROBES, Operand, Role
from ._options import Tensor
from ._torch_tensors import is_torch


class Problem:
    """The parameters of one call, and the buffers that they point into."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        """Binds the inputs and probes in `given`, which also holds the settings that are not None."""
        self.params = _abi.Params(ctypes.sizeof(_abi.Params))
        self.gradients = _abi.GradientViews(ctypes.sizeof(_abi.GradientViews))
        self._given = {
            name: _settings.check(name, item) if name in _settings.SETTINGS else item
            for name, item in given.items()
        }
        self._stream = stream_for(given["query"], given.get("stream"))
        self._buffers: dict[str, Buffer] = {}
        self.bound: dict[str, Buffer] = {}  # By operand.
        self.written: list[str] = []  # The operands that are destinations of the caller's.
        self.blanks: dict[str, float | None] = {}  # Those made here, and what they start as.

        inputs = [name for name in (*INPUTS, *OPTIONAL_INPUTS) if name in given]
        for name in inputs:
            self._borrow(name, given[name])
        self.card = self._buffers["query"].card
        _settings.store(self.params, self._given)
        self.params.functions = given.get("functions")  # See bridge/functions.py.
        self._choose_device()
        self._sizes = _sizes.measure(self.params, self._buffers, self._given)
        for name in inputs:
            self._bind(OPERANDS[name], self._buffers[name])
        for name in given.keys() & PROBES:
            self.write(name, given[name])

    def read(self, name: str, tensor: Tensor) -> None:
        self._bind(OPERANDS[name], self._borrow(name, tensor))

    def write(self, name: str, tensor: Tensor, called: str | None = None) -> None:
        """Binds a destination of the caller's, which keeps whatever the runtime does not write."""
        buffer = self._borrow(called or name, tensor)
        self._bind(OPERANDS[name], buffer)
        buffer.check_writable(self._buffers.values())
        self.written.append(name)

    def result(self, name: str, fresh: Tensor | None = None) -> Tensor:
        """Binds and returns a new tensor, `fresh` if that is given, of which no element is stale."""
        operand = OPERANDS[name]
        shape, dtype = self.shape(name), operand.result_type(self._buffers["query"].dtype)
        # The runtime skips packed tokens in no sequence, and a sum over no scores.
        skips = self._is_packed(operand) if operand.follows else operand.role is Role.GRADIENT
        blank = -math.inf if name == "lse" else 0.0
        if "allocate" in self._given:  # It gives zeros.
            tensor = self._given["allocate"](shape, dtype)
            self.write(name, tensor)
            if skips and blank:
                self._buffers[name].fill(blank, self._stream)
            return tensor
        tensor = self._allocate(shape, dtype) if fresh is None else fresh
        if skips:
            (tensor.fill_ if is_torch(tensor) else tensor.fill)(blank)
        self.blanks[name] = blank if skips else None
        self._bind(operand, self._borrow(name, tensor))
        return tensor

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape that an operand has if it is not broadcast.

        Kernels sum a pairwise gradient over the axes that its input lacks, so it has that shape.
        """
        operand = OPERANDS[name]
        if operand.follows:
            widths = (self._sizes[axis] for axis in operand.axes[3:])
            return (*self._buffers[operand.follows].shape[:-1], *widths)
        if operand.role is Role.GRADIENT and operand.is_pairwise:
            return self._buffers[name.removeprefix("grad_")].shape
        return tuple(self._sizes[axis] for axis in operand.axes)

    def check_gradient(self, name: str) -> None:
        """Raises unless the kernels give this input a gradient of its own shape."""
        if self._buffers[name].shape != (shape := self.shape(f"grad_{name}")):
            raise ValueError(f"{name} must be {list(shape)} to have a gradient")

    def run(self, backward: bool = False) -> None:
        self.launch = Launch(backward, self.card, bool(self._given.get("check_tables")))
        self.launch.run(self.params, self.gradients, self._reserve)
        for name in self.written:
            _torch_tensors.note_write(self.bound[name].owner)

    def _reserve(self, size: int) -> tuple[object, int, int]:
        allocate = self._given.get("allocate", self._allocate)
        room = self._borrow("the workspace", allocate((-(-size // 4),), "float32"))
        return room.owner, room.address, len(room.extent())

    def _allocate(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        """An uninitialised tensor beside the query."""
        like = self._given["query"]
        if is_torch(like):
            import torch

            return like.new_empty(shape, dtype=getattr(torch, dtype))
        if self.card is not None:
            raise TypeError("CUDA tensors other than PyTorch's need the option `allocate`")
        if dtype == self._buffers["query"].dtype and isinstance(like, np.ndarray):
            dtype = like.dtype
        elif dtype == "bfloat16":
            raise TypeError("NumPy has no bfloat16 for the result; give the option `allocate`")
        return np.empty(shape, dtype)

    def _borrow(self, name: str, tensor: Tensor) -> Buffer:
        buffer = self._buffers[name] = borrow(name, tensor, self._stream)
        if buffer.card != (query := self._buffers["query"]).card:
            raise ValueError(f"{name} is on {buffer.place()} but query is on {query.place()}")
        return buffer

    def _bind(self, operand: Operand, buffer: Buffer) -> None:
        if not (operand.broadcasts and operand.axes):
            buffer.check_shape(self.shape(operand.name))
        strides = buffer.strides
        if operand.broadcasts or not operand.follows:
            strides = self._broadcast(operand, buffer)
        if self._is_packed(operand):
            # It is [token, head, ...], whereas every view is [sequence, head, token, ...].
            token, head, *rest = strides
            strides = (0, head, token, *rest)
        struct = self.gradients if operand.in_gradients else self.params
        setattr(struct, operand.name, buffer.view(strides))
        self.bound[operand.name] = buffer

    def _is_packed(self, operand: Operand) -> bool:
        return operand.follows is not None and f"{operand.follows}_starts" in self._given

    def _broadcast(self, operand: Operand, buffer: Buffer) -> tuple[int, ...]:
        """The buffer's strides along the operand's axes, with 0 where it lacks one or has size 1."""
        sizes = (
            list(self.shape(operand.name))
            if operand.follows
            else [self._sizes[axis] for axis in operand.axes]
        )
        missing = len(sizes) - len(buffer.shape)
        shape, strides = (1,) * missing + buffer.shape, (0,) * missing + buffer.strides
        if missing < 0 or any(n not in (1, size) for n, size in zip(shape, sizes, strict=True)):
            axes = (
                "the key's shape less its width"
                if operand.follows
                else _sizes.describe(operand.axes)
            )
            raise ValueError(
                f"{buffer.name} is {list(buffer.shape)}, which does not broadcast to {axes} = {sizes}"
            )
        return tuple(0 if n == 1 else stride for n, stride in zip(shape, strides, strict=True))

    def _choose_device(self) -> None:
        device = self._given.get("backend", "cpu" if self.card is None else "cuda")
        self.params.device = _abi.DEVICES[device]
        if self.card is not None and device != "cuda":
            raise ValueError(f"device {device!r} cannot read tensors on cuda:{self.card}")
        if self._stream and device != "cuda":
            raise ValueError(f"a stream is for CUDA, but the device is {device!r}")
        self.params.stream = self._stream

"""The call into the runtime, once its parameters are complete."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import _abi, _library, _settings
from ._context import on_card
from ._options import Tensor
from ._torch_tensors import current_stream, is_torch

# From a number of bytes to the owner, the address and the size of at least that much card memory.
Reserve = Callable[[int], tuple[object, int, int]]

_CUDA = _abi.DEVICES["cuda"]


def stream_for(tensor: Tensor, chosen: object) -> int:
    stream = 0 if chosen is None else _settings.count("stream", chosen, bits=64)
    if not (is_torch(tensor) and tensor.is_cuda):
        return stream
    current = current_stream(tensor)
    if chosen is not None and stream != current:
        raise ValueError("PyTorch's tensors use its current stream; set it with torch.cuda.stream")
    return current


@dataclass(frozen=True, slots=True)
class Launch:
    backward: bool
    card: int | None  # Where the tensors are; None in CPU memory.
    check_tables: bool

    def run(self, params: Any, gradients: Any, reserve: Reserve) -> None:
        arguments: tuple[Any, ...]
        if self.backward:
            function, arguments = "flashrt_attention_backward", (params, gradients)
            sizer = "flashrt_attention_backward_workspace_size"
        else:
            function, arguments = "flashrt_attention_forward", (params,)
            sizer = "flashrt_attention_workspace_size"
        if self.card is None:
            _library.call(f"{function}_staged" if params.device == _CUDA else function, *arguments)
            return
        with on_card(self.card):
            if self.check_tables:
                _library.call("flashrt_attention_validate", params, None)
            size = ctypes.c_uint64()
            _library.call(sizer, *arguments, size)
            if size.value:
                _owner, params.workspace, params.workspace_size = reserve(size.value)
            _library.call(function, *arguments)

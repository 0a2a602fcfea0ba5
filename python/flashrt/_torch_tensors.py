"""PyTorch's rules for code that reads and writes a tensor's memory behind its back.

Nothing here imports PyTorch: if the program has not, it has no such tensor.
"""

import sys
from typing import Any

from ._library import UnsupportedError


def is_torch(source: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.Tensor)


def _why_unreadable(tensor: Any) -> str | None:
    """Why the tensor's values are not those at its address, if they are not."""
    torch = sys.modules["torch"]
    if tensor.is_nested or tensor.layout != torch.strided:
        return "it is nested" if tensor.is_nested else f"its layout is {tensor.layout}"
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return f"it is a {type(tensor).__name__}, whose values only PyTorch's operators can read"
    if isinstance(tensor, getattr(sys.modules.get("torch.nn.attention.bias"), "CausalBias", ())):
        return "it is a CausalBias, which holds no values; use the options `causal` and `alignment`"
    if tensor.is_meta or tensor._is_zerotensor():
        return "it has a shape but no memory"
    if torch._is_functional_tensor(tensor) or torch._C._functorch.is_functorch_wrapped_tensor(
        tensor
    ):
        return "it belongs to a transform of torch.func; use flashrt.torch.attention"
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    needed = (tensor.storage_offset() + last + 1) * tensor.element_size()
    if tensor.numel() and tensor.untyped_storage().nbytes() < needed:
        return "its storage has been freed or shrunk"
    return None


def check(name: str, tensor: Any) -> None:
    torch = sys.modules["torch"]
    if reason := _why_unreadable(tensor):
        raise BufferError(f"{name} cannot be shared: {reason}")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise UnsupportedError(f"{name} is on {tensor.device}, neither the CPU nor CUDA")
    if tensor.is_neg():
        raise ValueError(f"{name} is negated lazily; call resolve_neg() on it")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{name} requires a gradient; use flashrt.torch.attention, or detach it")
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise UnsupportedError(f"{name} has a tangent, but Flash has no forward-mode derivative")


def is_traced() -> bool:
    """Whether make_fx, torch.export or torch.jit.trace is recording the operators that run."""
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return sys.modules["torch"].jit.is_tracing() or bool(proxies and proxies.get_proxy_mode())


def in_forward_mode() -> bool:
    """Whether any tensor may have a tangent."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.autograd.forward_ad._current_level >= 0


def current_stream(tensor: Any) -> int:
    """As Inductor's code gets it; torch.cuda.current_stream would build an object each time."""
    return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(tensor.device.index))


def note_write(tensor: object) -> None:
    """Autograd then refuses a backward pass that had saved what the tensor held before."""
    if is_torch(tensor):
        sys.modules["torch"].autograd.graph.increment_version(tensor)

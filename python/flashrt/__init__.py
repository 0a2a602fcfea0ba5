"""Flash's attention runtime, on NumPy arrays, PyTorch tensors and any other DLPack tensor.

`flashrt.torch` adds autograd, and `flashrt.transformers` plugs it into pretrained models.
"""

from ._attention import (
    Gradients,
    attention,
    attention_backward,
    attention_with_lse,
    kernel_name,
    raise_deferred_error,
)
from ._library import DeviceError, UnsupportedError, is_available
from ._options import Options

__all__ = [
    "DeviceError",
    "Gradients",
    "Options",
    "UnsupportedError",
    "attention",
    "attention_backward",
    "attention_with_lse",
    "is_available",
    "kernel_name",
    "raise_deferred_error",
]

"""Flash's attention runtime, on NumPy arrays, PyTorch tensors and any other DLPack tensor.

`flashrt.load` compiles a whole graph. `flashrt.torch` adds autograd, and `flashrt.transformers` plugs
attention into pretrained models.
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
from ._loader import CompileError, Function, GraphError, load
from ._options import Options
from ._parameters import Parameter

__all__ = [
    "CompileError",
    "DeviceError",
    "Function",
    "Gradients",
    "GraphError",
    "Options",
    "Parameter",
    "UnsupportedError",
    "attention",
    "attention_backward",
    "attention_with_lse",
    "is_available",
    "kernel_name",
    "load",
    "raise_deferred_error",
]

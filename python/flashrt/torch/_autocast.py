"""Under autocast, query, key and value take its type, as in scaled_dot_product_attention."""

from typing import Any

import torch

from .._operands import INPUTS
from ._schema import FORWARD, LIBRARY, PROBABILITIES, Operator


def _register(operator: Operator, device: str, key: torch.DispatchKey) -> None:
    """torch.library.register_autocast fixes one type, and would round biases and sinks to it too."""

    def cast(tensor: torch.Tensor) -> torch.Tensor:
        eligible = tensor.is_floating_point() and tensor.itemsize in (2, 4)
        return tensor.to(torch.get_autocast_dtype(device)) if eligible else tensor

    def rule(*args: Any, **kwargs: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key)):
            return operator.op(*map(cast, args[: len(INPUTS)]), *args[len(INPUTS) :], **kwargs)

    LIBRARY.impl(operator.op, rule, key.name)


for _operator in (FORWARD, PROBABILITIES):
    _register(_operator, "cpu", torch.DispatchKey.AutocastCPU)
    _register(_operator, "cuda", torch.DispatchKey.AutocastCUDA)

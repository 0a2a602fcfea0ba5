"""Masks that a module stores. The passes are given their values, and a guard holds those fixed."""

from typing import Any

import torch
from torch import fx
from torch._dynamo.guards import install_guard
from torch.fx.experimental.symbolic_shapes import optimization_hint

from ...bridge.scalars import ORDINARY
from .sizes import ELEMENTS
from .trace import example, tensors_in

_MAX_ELEMENTS = 2**22  # The guard compares them all in every call.
_GREATEST_MASK = -9984  # As in flashrt/thresholds.h.

_changing: set[Any] = set()  # The code objects in which a guard has failed.


def _code() -> Any:
    return torch._guards.TracingContext.get_traced_code()[0]


def is_stored_mask(node: fx.Node, tensor: Any) -> bool:
    """On a card the guard would have to wait for the stream, so there a mask stays an operand."""
    source = getattr(node, "_dynamo_source", None)
    if (
        type(tensor) is not torch.Tensor
        or not tensor.is_cpu
        or tensor.requires_grad
        or source is None
    ):
        return False
    if (
        not source.guard_source.is_unspecialized_nn_module()
        or ELEMENTS.get(tensor.dtype) not in ORDINARY
    ):
        return False
    if not 0 < tensor.numel() <= _MAX_ELEMENTS or _code() in _changing:
        return False
    if tensor.shape != tuple(n if isinstance(n, int) else None for n in example(node).shape):
        return False
    # A step of decoding cuts one row out of the mask, and should not pay for comparing all the rest.
    used = [optimization_hint(x.numel()) for user in node.users for x in tensors_in(example(user))]
    if tensor.numel() > 2**16 + 64 * max(used, default=0):
        return False
    with torch.utils._mode_utils.no_dispatch():
        least, greatest = tensor.aminmax()
        is_square = tensor.ndim > 1 and min(tensor.shape[-2:]) > 1
        has_two_values = is_square and bool(((tensor == least) | (tensor == greatest)).all())
        return has_two_values or (tensor.is_floating_point() and bool(least <= _GREATEST_MASK))


def contents(tensor: torch.Tensor) -> bytes:
    with torch.utils._mode_utils.no_dispatch():
        return tensor.contiguous().view(-1).view(torch.uint8).numpy().tobytes()


def guard(node: fx.Node, tensor: torch.Tensor) -> None:
    """Has Dynamo compile again if the mask changes, however that is done."""
    code, known = _code(), contents(tensor)

    def holds(now: torch.Tensor) -> bool:
        if not now.is_cpu or now.dtype != tensor.dtype or now.shape != tensor.shape:
            return False
        if not known.startswith(now.detach().contiguous().view(-1).view(torch.uint8).numpy().data):
            _changing.add(code)
            return False
        return True

    def stored_mask(builder: Any, guard: Any) -> None:
        text = f"the mask in {node._dynamo_source.name} is unchanged"
        builder.get_guard_manager(guard).add_lambda_guard(holds, [text], guard.user_stack)

    install_guard(node._dynamo_source.make_guard(stored_mask))

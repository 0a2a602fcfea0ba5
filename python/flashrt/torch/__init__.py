"""Attention as a differentiable PyTorch function, over the operators in `torch.ops.flashrt`.

_schema.py defines those, and each other module here registers one kind of rule for them.
"""

from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import torch
from torch.distributed.tensor import DTensor

from .. import _settings
from .._operands import INPUTS, OPERANDS
from .._options import Options, arguments, is_tensor
from . import _autocast, _autograd, _functions, _kernels, _quantized, _vmap  # noqa: F401

if TYPE_CHECKING:
    from ..bridge.report import Report

__all__ = ["attention", "attention_with_lse", "explain"]


def _is_symbolic(value: object) -> bool:
    """Dynamo shows a symbol as a plain number. The kernel checks either once it has a value."""
    if torch.compiler.is_dynamo_compiling():
        return isinstance(value, (int, float))
    return isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool))


def _copy_of(array: Any) -> torch.Tensor:
    """Autograd could not tell if another library's array changed before the backward pass."""
    if torch.compiler.is_dynamo_compiling():
        return torch.as_tensor(array).clone()
    if not isinstance(array, np.ndarray):
        return torch.from_dlpack(array).clone()
    distinct = array[(..., *(slice(None if stride else 1) for stride in array.strides))]
    return torch.from_numpy(np.array(distinct)).expand(array.shape)


def _operand(name: str, item: Any) -> torch.Tensor:
    if not isinstance(item, torch.Tensor):
        if name in INPUTS or not is_tensor(item) or isinstance(item, np.ma.MaskedArray):
            raise TypeError(f"{name} must be a torch.Tensor, but is a {type(item).__name__}")
        item = _copy_of(item)
    if OPERANDS[name].types == ("F32",) and not item.is_complex():
        return item.float()  # A model keeps its slopes and sinks in its own precision.
    return item


def _store_probabilities(destination: Any, given: dict[str, Any]) -> None:
    if not isinstance(destination, torch.Tensor):
        destination = torch.from_dlpack(destination)
    with torch.no_grad():
        found = torch.ops.flashrt.attention_probabilities.default(**given)
    if isinstance(found, DTensor) and not isinstance(destination, DTensor):
        found = found.full_tensor()
    if destination.shape != found.shape or destination.dtype != found.dtype:
        raise ValueError(
            f"probabilities must be {list(found.shape)} of {found.dtype}, "
            f"but is {list(destination.shape)} of {destination.dtype}"
        )
    destination.copy_(found)


def attention_with_lse(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **options: Unpack[Options]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the result of `attention` and each row's log-sum-exp, both differentiable."""
    if "out" in options:
        raise TypeError("`out` cannot be differentiated; use flashrt.attention")
    given = {"query": query, "key": key, "value": value, **arguments(options)}
    probabilities = given.pop("probabilities", None)
    for name, item in list(given.items()):
        if name in OPERANDS:
            given[name] = _operand(name, item)
        elif name not in _settings.SETTINGS:
            raise TypeError(f"PyTorch's own stream and allocator are used, so there is no `{name}`")
        elif not _is_symbolic(item):
            given[name] = _settings.check(name, item)
    if given.get("dropout") and "dropout_seed" not in given:
        given["dropout_seed"] = torch.randint(2**62, (2,), device=query.device)

    if (
        key.dtype in _quantized.DTYPES
        and torch.is_grad_enabled()
        and any(given[name].requires_grad for name in given if name in OPERANDS)
    ):
        for name in ("key", "value"):  # The backward kernels take no 8-bit rows.
            scale = given.pop(f"{name}_scale", None)
            given[name] = _quantized.dequantize(given[name], scale, query.dtype)
    results = torch.ops.flashrt.attention.default(**given)
    if probabilities is not None:
        _store_probabilities(probabilities, given)
    return results


def attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **options: Unpack[Options]
) -> torch.Tensor:
    """`flashrt.attention`, with gradients for query, key, value, bias and sinks.

    It follows PyTorch's stream, thread count, autocast and, for dropout, random generator.
    """
    return attention_with_lse(query, key, value, **options)[0]


def explain(model: Any, /, *inputs: Any, **keywords: Any) -> "Report":
    """Calls `model(*inputs, **keywords)` once, and says what torch.compile's backend would fuse.

    The keyword `options` takes those of the backend.
    """
    from .compile import explain  # Importing Dynamo takes seconds.

    return explain(model, *inputs, **keywords)

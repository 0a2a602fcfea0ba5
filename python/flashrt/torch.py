"""Attention as a differentiable PyTorch function."""

from typing import Any, Literal, Unpack

import torch

from . import _attention
from ._library import UnsupportedError
from ._options import Options

__all__ = ["attention", "attention_with_lse"]

_DIFFERENTIABLE: tuple[Literal["bias", "sinks"], ...] = ("bias", "sinks")


def _output_for(query: torch.Tensor, value: torch.Tensor) -> torch.Tensor | None:
    """If the query lies token by token so does the result, whose heads then merge with no copy."""
    if query.ndim != 4 or value.ndim == 0 or query.stride(1) >= query.stride(2):
        return None
    shape = (*query.shape[:3], value.shape[-1])
    return torch.empty_permuted(shape, (0, 2, 1, 3), dtype=query.dtype, device=query.device)


class _Attention(torch.autograd.Function):
    """`tensors` are query, key and value, then the options that `names` lists."""

    @staticmethod
    def forward(
        ctx: Any, scalars: dict[str, Any], names: list[str], *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        query, key, value, *others = tensors
        options: dict[str, Any] = scalars | dict(zip(names, others, strict=True))
        out = _output_for(query, value)
        output, lse = _attention.attention_with_lse(query, key, value, out=out, **options)
        ctx.scalars, ctx.names = scalars, names
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(output, lse, *tensors)
        return output, lse

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(
        ctx: Any, grad_output: torch.Tensor | None, grad_lse: torch.Tensor | None
    ) -> tuple[torch.Tensor | None, ...]:
        output, lse, query, key, value, *others = ctx.saved_tensors
        options = ctx.scalars | dict(zip(ctx.names, others, strict=True))
        needed = dict(zip(ctx.names, ctx.needs_input_grad[5:], strict=True))
        also = [name for name in _DIFFERENTIABLE if needed.get(name)]
        if grad_output is None:
            grad_output = torch.zeros_like(output)
        gradients = _attention.attention_backward(
            query, key, value, output, lse, grad_output, grad_lse, also=also, **options
        )
        return None, None, *gradients[:3], *(getattr(gradients, name, None) for name in ctx.names)


def _check_differentiable(inputs: list[torch.Tensor], tensors: dict[str, torch.Tensor]) -> None:
    for name, tensor in tensors.items():
        if tensor.requires_grad and name not in _DIFFERENTIABLE:
            raise UnsupportedError(f"{name} requires a gradient, but Flash computes none for it")
    if "page_table" in tensors and any(t.requires_grad for t in (*inputs, *tensors.values())):
        raise UnsupportedError("paged attention has no gradient; call it under torch.no_grad()")


@torch.compiler.disable
def attention_with_lse(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **options: Unpack[Options]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the result of `attention` and each row's log-sum-exp, both differentiable."""
    inputs = [query, key, value]
    for name, tensor in zip(("query", "key", "value"), inputs, strict=True):
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"{name} must be a torch.Tensor, but is a {type(tensor).__name__}")
    if "out" in options:
        raise TypeError("`out` cannot be differentiated; use flashrt.attention")
    kind = query.device.type
    if kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind):
        inputs = [tensor.to(torch.get_autocast_dtype(kind)) for tensor in inputs]

    given: dict[str, Any] = {name: item for name, item in options.items() if item is not None}
    given.setdefault("threads", torch.get_num_threads())
    if given.get("dropout") and "dropout_seed" not in given:
        given["dropout_seed"] = torch.randint(2**62, (2,), device=query.device)
    tensors = {name: item for name, item in given.items() if isinstance(item, torch.Tensor)}
    scalars = {name: item for name, item in given.items() if name not in tensors}
    for name in tensors.keys() & {"scale", "slopes", "sinks"}:
        tensors[name] = tensors[name].float()  # A model keeps these in its own precision.
    if torch.is_grad_enabled():
        _check_differentiable(inputs, tensors)
    return _Attention.apply(scalars, list(tensors), *inputs, *tensors.values())


def attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **options: Unpack[Options]
) -> torch.Tensor:
    """`flashrt.attention`, with gradients for query, key, value, bias and sinks.

    It follows PyTorch's stream, thread count, autocast and, for dropout, random generator.
    """
    return attention_with_lse(query, key, value, **options)[0]

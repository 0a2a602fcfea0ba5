"""Derivatives. The first, in reverse mode, is the backward operator; every other one raises.

torch.library.register_autograd would not do: its node fails under torch.func.grad, and it drops
forward-mode tangents without a word. So each operator here does what those of ATen do. It computes
its results below autograd, then hangs them on a node of the current level of torch.func alone.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.function import _SingleLevelFunction

from .._library import UnsupportedError
from .._operands import DIFFERENTIABLE, OPTIONAL_GRADIENTS
from . import _distributed
from ._kernels import KERNELS
from ._schema import BACKWARD, FORWARD, LIBRARY, PROBABILITIES, Operator

_KEY = torch.DispatchKey
# With just these keys, only the kernel lies below autograd: no mode, subclass or transform.
_PLAIN_KEYS = {
    torch._C.DispatchKeySet(device).add(autograd).raw_repr()
    for device, autograd in [(_KEY.CPU, _KEY.AutogradCPU), (_KEY.CUDA, _KEY.AutogradCUDA)]
}


class _NoDerivative(_SingleLevelFunction):
    """Its inputs are a function that gives the results, the keywords, and the operator's tensors."""

    _compiled_autograd_key = staticmethod(torch.autograd.Function._compiled_autograd_key)

    @staticmethod
    def forward(results: Callable[[], Any], *_: Any) -> Any:
        return results()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise UnsupportedError("Flash has no second derivative, and none of the probabilities")

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise UnsupportedError("Flash has no forward-mode derivative")


class Attention(_NoDerivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _, ctx.settings, *tensors = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*output, *tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return Attention.pull_back(ctx, BACKWARD.op, *gradients)

    @staticmethod
    def pull_back(ctx: Any, call: Callable[..., Any], grad_output: Any, grad_lse: Any) -> Any:
        output, lse, *tensors = ctx.saved_tensors[: 2 + len(FORWARD.tensors)]
        needed = dict(zip(FORWARD.tensors, ctx.needs_input_grad[2:], strict=False))
        flags = {f"{name}_grad": True for name in OPTIONAL_GRADIENTS if needed.get(name)}
        if grad_output is None:
            grad_output = torch.zeros_like(output)
        results = call(grad_output, grad_lse, output, lse, *tensors, **flags, **ctx.settings)
        found = dict(zip(DIFFERENTIABLE, results, strict=True))
        return None, None, *(found[name] if needed[name] else None for name in needed)


def check_differentiable(tensors: dict[str, torch.Tensor]) -> None:
    for name, tensor in tensors.items():
        if tensor.requires_grad and name not in DIFFERENTIABLE:
            raise UnsupportedError(f"{name} requires a gradient, but Flash computes none for it")
        if tensor.requires_grad and "page_table" in tensors:
            raise UnsupportedError("paged attention has no gradient; call it under torch.no_grad()")


def needs_node(tensors: tuple[torch.Tensor | None, ...]) -> bool:
    forward_mode = torch.autograd.forward_ad._current_level >= 0
    return forward_mode or (torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors))


def _register(operator: Operator, node: type[_NoDerivative]) -> None:
    kernel = KERNELS[operator]

    def rule(keys: Any, *tensors: Any, **settings: Any) -> Any:
        records = needs_node(tensors)
        if records and operator is FORWARD and torch.is_grad_enabled():
            check_differentiable(operator.given(tensors, {}))
        if keys.raw_repr() in _PLAIN_KEYS:  # The dispatcher would take longer than the rest.
            results = kernel(tensors, settings)
        elif operator is FORWARD and _distributed.is_distributed(tensors):
            return _distributed.attention(tensors, settings)
        else:
            with torch._C._AutoDispatchBelowAutograd():
                below = keys & torch._C._after_autograd_keyset
                results = operator.op.redispatch(below, *tensors, **settings)
        if not records:
            return results
        with enable_single_level_autograd_function():
            return node.apply(lambda: results, settings, *tensors)

    LIBRARY.impl(operator.op, torch.compiler.disable(rule), "Autograd", with_keyset=True)


_register(FORWARD, Attention)
_register(BACKWARD, _NoDerivative)
_register(PROBABILITIES, _NoDerivative)

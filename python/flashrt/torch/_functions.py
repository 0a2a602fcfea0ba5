"""The operators for attention with score and mask functions, which torch.compile's backend calls.

    function_attention(captures, inputs, optional inputs, *, functions, settings) -> (output, lse)
    function_attention_backward(captures, grad_output, ..., *, functions, differentiated, ...)
        -> the results of attention_backward, and a float32 gradient for each `differentiated`

`functions` is text that the compiler wrote, and `captures` are the tensors that it reads. The other
arguments are those of the plain operators, whose kernels these call.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function

from .._buffer import view_of
from ..bridge.functions import bind
from ._autograd import Attention, check_differentiable, needs_node
from ._kernels import KERNELS, SHAPES
from ._schema import BACKWARD, FORWARD, FUNCTION_BACKWARD, FUNCTION_FORWARD, LIBRARY, Operator


def _run(
    plain: Operator,
    captures: Sequence[Tensor],
    args: Sequence[Any],
    settings: Mapping[str, Any],
    gradients: Mapping[int, Tensor] | None = None,
) -> Any:
    query = args[plain.tensors.index("query")]
    dense = [capture.detach().to(query.device).contiguous() for capture in captures]
    address = bind(
        settings["functions"],
        query.device.index if query.is_cuda else None,
        [view_of(f"capture {number}", x, 0) for number, x in enumerate(dense)],
        gradients and {number: view_of("a gradient", x, 0) for number, x in gradients.items()},
    )
    return KERNELS[plain](args, {**settings, "functions": address})


def _zero_gradients(
    captures: Sequence[Tensor], like: Tensor, numbers: Sequence[int]
) -> dict[int, Tensor]:
    return {
        number: like.new_zeros(captures[number].shape, dtype=torch.float32) for number in numbers
    }


def _forward(captures: Sequence[Tensor], *args: Any, **settings: Any) -> Any:
    return _run(FORWARD, captures, args, settings)


def _backward(
    captures: Sequence[Tensor], *args: Any, differentiated: Sequence[int], **settings: Any
) -> list[Tensor]:
    gradients = _zero_gradients(captures, args[0], differentiated)
    return [*_run(BACKWARD, captures, args, settings, gradients), *gradients.values()]


def _forward_shapes(_: Sequence[Tensor], *args: Any, **settings: Any) -> Any:
    return SHAPES[FORWARD](*args, **settings)


def _backward_shapes(
    captures: Sequence[Tensor], *args: Any, differentiated: Sequence[int], **settings: Any
) -> list[Tensor]:
    gradients = _zero_gradients(captures, args[0], differentiated)
    return [*SHAPES[BACKWARD](*args, **settings), *gradients.values()]


class _FunctionAttention(Attention):
    """Its tensors are all those of the plain operator, absent ones included, and then the captures."""

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        count = len(FORWARD.tensors)
        captures, needed = ctx.saved_tensors[2 + count :], ctx.needs_input_grad[2 + count :]
        numbers = [number for number, is_needed in enumerate(needed) if is_needed]
        found: dict[int, Tensor] = {}

        def call(*args: Any, **settings: Any) -> Sequence[Tensor]:
            results = FUNCTION_BACKWARD.op(captures, *args, differentiated=numbers, **settings)
            own = len(results) - len(numbers)
            found.update(zip(numbers, results[own:], strict=True))
            return results[:own]

        return *Attention.pull_back(ctx, call, *gradients), *map(found.get, range(len(captures)))


def _with_autograd(keys: Any, captures: Sequence[Tensor], *tensors: Any, **settings: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        below = keys & torch._C._after_autograd_keyset
        results = FUNCTION_FORWARD.op.redispatch(below, captures, *tensors, **settings)
    if not needs_node((*tensors, *captures)):
        return results
    check_differentiable(FORWARD.given(tensors, {}))
    absent = [None] * (len(FORWARD.tensors) - len(tensors))
    with enable_single_level_autograd_function():
        return _FunctionAttention.apply(lambda: results, settings, *tensors, *absent, *captures)


def _register(operator: Operator, kernel: Callable[..., Any], shapes: Callable[..., Any]) -> None:
    LIBRARY.impl(operator.op, torch.compiler.disable(kernel), "CompositeExplicitAutograd")
    torch.library.register_fake(operator.op, shapes, lib=LIBRARY)


_register(FUNCTION_FORWARD, _forward, _forward_shapes)
_register(FUNCTION_BACKWARD, _backward, _backward_shapes)
LIBRARY.impl(
    FUNCTION_FORWARD.op, torch.compiler.disable(_with_autograd), "Autograd", with_keyset=True
)

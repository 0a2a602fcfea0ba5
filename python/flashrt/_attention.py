"""The forward and backward passes."""

import ctypes
from collections import namedtuple
from collections.abc import Collection
from typing import Unpack

from . import _abi, _library, _torch_tensors
from ._buffer import borrow
from ._context import on_card
from ._operands import DIFFERENTIABLE, INPUTS, OPTIONAL_GRADIENTS
from ._options import Options, Tensor, arguments
from ._problem import Problem, stream_for

_ABSENT = [None] * len(OPTIONAL_GRADIENTS)
Gradients = namedtuple("Gradients", DIFFERENTIABLE, defaults=_ABSENT)  # type: ignore[misc]
Gradients.__doc__ = "Each has the shape of its input. Those that `also` names are float32."


def _problem(query: Tensor, key: Tensor, value: Tensor, options: Options) -> Problem:
    # A trace would record the allocation of the result, and not the call that fills it.
    if _torch_tensors.is_torch(query) and _torch_tensors.is_traced():
        raise _library.UnsupportedError("this call cannot be traced; use flashrt.torch.attention")
    return Problem({"query": query, "key": key, "value": value} | arguments(options))


def _forward(problem: Problem, out: Tensor | None) -> Tensor:
    if out is None:
        out = problem.result("output")
    else:
        problem.write("output", out, called="out")
    problem.run_forward()
    return out


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Computes softmax(scale * query @ key.T) @ value, on tensors with any strides.

    Dense tensors are [batch, heads, tokens, width], packed ones [tokens, heads, width], and paged
    keys and values [pages, heads, slots, width]. The result has the query's axes.
    """
    return _forward(_problem(query, key, value, options), out)


def attention_with_lse(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor]:
    """Returns the result of `attention`, and the natural log of each row's sum in float32."""
    problem = _problem(query, key, value, options)
    lse = problem.result("lse")
    return _forward(problem, out), lse


def attention_backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    lse: Tensor,
    grad_output: Tensor,
    grad_lse: Tensor | None = None,
    *,
    also: Collection[str] = (),
    **options: Unpack[Options],
) -> Gradients:
    """The gradients of query, key and value, and `also` of those options that it names.

    `output` and `lse` come from `attention_with_lse` on the same inputs and options.
    """
    problem = _problem(query, key, value, options)
    problem.read("output", output)
    problem.read("lse", lse)
    problem.read("grad_output", grad_output)
    if grad_lse is not None:
        problem.read("grad_lse", grad_lse)
    if stray := set(also) - (arguments(options).keys() & OPTIONAL_GRADIENTS):
        names = " and ".join(map(repr, OPTIONAL_GRADIENTS))
        raise ValueError(f"`also` takes {names}, if given, but has {sorted(stray)}")
    for name in also:
        problem.check_gradient(name)
    gradients = {name: problem.result(f"grad_{name}") for name in (*INPUTS, *set(also))}
    problem.run_backward()
    return Gradients(**gradients)


def kernel_name(query: Tensor, key: Tensor, value: Tensor, **options: Unpack[Options]) -> str:
    """Names the kernel that `attention` would run, or raises the reason that there is none."""
    problem = _problem(query, key, value, options)
    problem.params.output = problem.params.query  # Nothing is written.
    name = ctypes.c_char_p()
    with on_card(problem.card):
        _library.call("flashrt_attention_supported", problem.params, name)
    return (name.value or b"").decode()


def raise_deferred_error(tensor: Tensor, stream: int | None = None) -> None:
    """Waits for the stream, and raises the first bad table that a call on `tensor`'s card has met.

    The error is then forgotten. Calls on the host raise at once, so there this does nothing.
    """
    stream = stream_for(tensor, stream)
    if (card := borrow("tensor", tensor, stream).card) is not None:
        with on_card(card):
            _library.call("flashrt_deferred_error", _abi.DEVICES["cuda"], stream)

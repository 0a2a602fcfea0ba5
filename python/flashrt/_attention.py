"""The forward and backward passes."""

import ctypes
from collections import namedtuple
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Unpack

from . import _abi, _library, _torch_tensors
from ._buffer import borrow
from ._context import on_card
from ._launch import stream_for
from ._operands import DIFFERENTIABLE, INCOMING, INPUTS, OPTIONAL_GRADIENTS, RESULTS
from ._options import Options, Tensor, arguments
from ._plans import Planned
from ._problem import Problem

_ABSENT = [None] * len(OPTIONAL_GRADIENTS)
Gradients = namedtuple("Gradients", DIFFERENTIABLE, defaults=_ABSENT)  # type: ignore[misc]
Gradients.__doc__ = "Each has the shape of its input. Those that `also` names are float32."


Solved = tuple[Problem, tuple[Tensor, ...]]


def _refuse_tracing(query: Tensor) -> None:
    """A trace would record the allocation of the result, and not the call that fills it."""
    if _torch_tensors.is_torch(query) and _torch_tensors.is_traced():
        raise _library.UnsupportedError("this call cannot be traced; use flashrt.torch.attention")


def _problem(tensors: Sequence[Tensor], options: Mapping[str, Any]) -> Problem:
    return Problem(dict(zip(INPUTS, tensors, strict=False)) | arguments(options))


def _solve_forward(args: Sequence[Any], options: Mapping[str, Any]) -> Solved:
    """Its results are the output, unless that is the caller's, and then `lse` if it is wanted."""
    *inputs, out, wants_lse = args
    problem = _problem(inputs, options)
    made = [problem.result("lse")] if wants_lse else []
    if out is None:
        made.insert(0, problem.result("output"))
    else:
        problem.write("output", out, called="out")
    problem.run()
    return problem, tuple(made)


def _solve_backward(args: Sequence[Any], options: Mapping[str, Any]) -> Solved:
    *tensors, also = args
    problem = _problem(tensors, options)
    for name, tensor in zip((*RESULTS, *INCOMING), tensors[len(INPUTS) :], strict=True):
        if tensor is not None or name != "grad_lse":
            problem.read(name, tensor)
    if stray := set(also) - (arguments(options).keys() & OPTIONAL_GRADIENTS):
        names = " and ".join(map(repr, OPTIONAL_GRADIENTS))
        raise ValueError(f"`also` takes {names}, if given, but has {sorted(stray)}")
    for name in also:
        problem.check_gradient(name)
    gradients = tuple(problem.result(f"grad_{name}") for name in (*INPUTS, *also))
    problem.run(backward=True)
    return problem, gradients


_forward = Planned(_solve_forward, (*INPUTS, "output", "wants_lse"))
_backward = Planned(_solve_backward, (*INPUTS, *RESULTS, *INCOMING, "also"))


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
    _refuse_tracing(query)
    made = _forward((query, key, value, out, False), options)
    return made[0] if out is None else out


def attention_with_lse(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor]:
    """Returns the result of `attention`, and the natural log of each row's sum in float32."""
    _refuse_tracing(query)
    made = _forward((query, key, value, out, True), options)
    return made[0] if out is None else out, made[-1]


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
    _refuse_tracing(query)
    also = tuple(dict.fromkeys(also))
    made = _backward((query, key, value, output, lse, grad_output, grad_lse, also), options)
    return Gradients(**dict(zip((*INPUTS, *also), made, strict=True)))


def kernel_name(query: Tensor, key: Tensor, value: Tensor, **options: Unpack[Options]) -> str:
    """Names the kernel that `attention` would run, or raises the reason that there is none."""
    _refuse_tracing(query)
    problem = _problem((query, key, value), options)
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

"""The forward and backward passes."""

import ctypes
from collections.abc import Collection
from typing import Literal, NamedTuple, Unpack

from . import _abi, _library
from ._context import on_card
from ._options import Options, Tensor
from ._problem import Problem


class Gradients(NamedTuple):
    """Each has the shape of its input. Those of bias and sinks are float32."""

    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None = None
    sinks: Tensor | None = None


def _forward(problem: Problem, out: Tensor | None) -> Tensor:
    query, width = problem.query, problem.params.value_width
    if out is None:
        out = problem.allocate((*query.shape[:-1], width), query.dtype, problem.packed_queries)
    problem.params.output = problem.per_query("out", out, width, written=True)
    problem.run("flashrt_attention_forward", "flashrt_attention_workspace_size")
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
    return _forward(Problem(query, key, value, options), out)


def attention_with_lse(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor]:
    """Returns the result of `attention`, and the natural log of each row's sum in float32."""
    problem = Problem(query, key, value, options)
    lse = problem.allocate(problem.query.shape[:-1], "float32", problem.packed_queries)
    problem.params.lse = problem.per_query("lse", lse)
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
    also: Collection[Literal["bias", "sinks"]] = (),
    **options: Unpack[Options],
) -> Gradients:
    """The gradients of query, key and value, and `also` of those options that it names.

    `output` and `lse` come from `attention_with_lse` on the same inputs and options.
    """
    problem = Problem(query, key, value, options)
    params, views = problem.params, _abi.GradientViews(ctypes.sizeof(_abi.GradientViews))
    params.output = problem.per_query("output", output, params.value_width)
    params.lse = problem.per_query("lse", lse)
    views.grad_output = problem.per_query("grad_output", grad_output, params.value_width)
    if grad_lse is not None:
        views.grad_lse = problem.per_query("grad_lse", grad_lse)

    dtype = problem.query.dtype
    grad_query = problem.allocate(problem.query.shape, dtype, problem.packed_queries)
    grad_key = problem.allocate(problem.key.shape, dtype, problem.packed_keys)
    grad_value = problem.allocate(problem.value.shape, dtype, problem.packed_keys)
    views.grad_query = problem.per_query("grad_query", grad_query, params.key_width)
    views.grad_key = problem.per_key("grad_key", grad_key, params.key_width)
    views.grad_value = problem.per_key("grad_value", grad_value, params.value_width)

    if stray := set(also) - ({"bias", "sinks"} & problem.inputs.keys()):
        raise ValueError(f"`also` takes 'bias' and 'sinks', if given, but has {sorted(stray)}")
    grad_bias = grad_sinks = None
    if "bias" in also:
        grad_bias = problem.allocate(problem.inputs["bias"].shape, "float32", zeroed=True)
        views.grad_bias = problem.broadcast(problem.borrow("grad_bias", grad_bias), "bhij")
    if "sinks" in also:
        grad_sinks = problem.allocate([params.query_heads], "float32", zeroed=True)
        if problem.inputs["sinks"].shape != (params.query_heads,):
            raise ValueError(f"sinks must be [{params.query_heads}] to have a gradient")
        views.grad_sinks = problem.broadcast(problem.borrow("grad_sinks", grad_sinks), "h")

    problem.run("flashrt_attention_backward", "flashrt_attention_backward_workspace_size", views)
    return Gradients(grad_query, grad_key, grad_value, grad_bias, grad_sinks)


def kernel_name(query: Tensor, key: Tensor, value: Tensor, **options: Unpack[Options]) -> str:
    """Names the kernel that `attention` would run, or raises the reason that there is none."""
    problem = Problem(query, key, value, options)
    problem.params.output = problem.params.query  # Nothing is written.
    name = ctypes.c_char_p()
    with on_card(problem.query.card):
        _library.call("flashrt_attention_supported", problem.params, name)
    return (name.value or b"").decode()

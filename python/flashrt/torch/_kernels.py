"""What each operator computes, and the shapes of its results for fake and meta tensors.

A kernel fills the very tensors that its shape rule makes, so the two cannot disagree.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .._operands import DIFFERENTIABLE, INCOMING, INPUTS, OPERANDS, RESULTS
from .._plans import Planned
from .._problem import Problem
from ._schema import BACKWARD, FORWARD, LIBRARY, PROBABILITIES, Operator, gradients_asked

Given = dict[str, Any]
Results = tuple[torch.Tensor, ...]

# Each takes the positional arguments and the keywords of its operator, on real tensors.
KERNELS: dict[Operator, Callable[[Sequence[Any], Given], Any]] = {}
SHAPES: dict[Operator, Callable[..., Any]] = {}  # Its rule for fake tensors.


def _empty_like(tokens: torch.Tensor, width: int) -> torch.Tensor:
    """If `tokens` lies token by token so does the result, whose heads then merge with no copy."""
    shape = (*tokens.shape[:-1], width)
    if tokens.ndim == 4 and tokens.stride(1) < tokens.stride(2):
        return torch.empty_permuted(shape, (0, 2, 1, 3), dtype=tokens.dtype, device=tokens.device)
    return tokens.new_empty(shape)


def _forward_results(given: Given) -> tuple[torch.Tensor, torch.Tensor]:
    query = given["query"]
    lse = query.new_empty(query.shape[:-1], dtype=torch.float32)
    return _empty_like(query, given["value"].shape[-1]), lse


def _backward_results(given: Given) -> tuple[torch.Tensor, ...]:
    asked = gradients_asked(given)

    def gradient(name: str) -> torch.Tensor:
        if name in INPUTS:
            return _empty_like(given[name], given[name].shape[-1])
        if name in asked and name not in given:
            raise ValueError(f"{name}_grad needs {name}")
        shape = given[name].shape if name in asked else (0,)
        return given["query"].new_empty(shape, dtype=torch.float32)

    return tuple(map(gradient, DIFFERENTIABLE))


def _probabilities_result(given: Given) -> torch.Tensor:
    query, key = given["query"], given["key"]
    batch = given["query_starts"].shape[0] - 1 if "query_starts" in given else query.shape[0]
    queries = given.get("max_query_length", query.shape[0 if "query_starts" in given else 2])
    keys = given.get("max_key_length", key.shape[0 if "key_starts" in given else 2])
    return query.new_empty((batch, query.shape[1], queries, keys), dtype=torch.float32)


def _forward(problem: Problem, given: Given) -> Results:
    output, lse = _forward_results(given)
    problem.result("output", output)
    problem.result("lse", lse)
    problem.run()
    return output, lse


def _backward(problem: Problem, given: Given) -> Results:
    for name in given.keys() & {*RESULTS, *INCOMING}:
        problem.read(name, given[name])
    gradients = dict(zip(DIFFERENTIABLE, _backward_results(given), strict=True))
    unsummed = {}  # Where the input is broadcast but the kernels do not sum, as with a shared sink.
    for name in gradients_asked(given):
        if problem.shape(f"grad_{name}") == gradients[name].shape:
            problem.result(f"grad_{name}", gradients[name])
        else:
            unsummed[name] = problem.result(f"grad_{name}")
    problem.run(backward=True)
    for name, terms in unsummed.items():
        gradients[name].copy_(terms.sum_to_size(gradients[name].shape))
    return tuple(gradients.values())


def _probabilities(problem: Problem, given: Given) -> Results:
    problem.result("output")
    probabilities = problem.result("probabilities", _probabilities_result(given))
    problem.run()
    return (probabilities,)


def _check_without_data(given: Given) -> None:
    """One meta tensor sends a call to the shape rule, whose empty results must not pass for real."""
    query = given["query"]
    for name, item in given.items():
        if isinstance(item, torch.Tensor) and item.device != query.device:
            raise ValueError(f"{name} is on {item.device} but query is on {query.device}")
    for name in INPUTS:
        rank = 3 if f"{OPERANDS[name].follows}_starts" in given else 4
        if given[name].ndim != rank:
            raise ValueError(f"{name} must have {rank} axes, but is {list(given[name].shape)}")


def _register(
    operator: Operator, compute: Callable[[Problem, Given], Results], shapes: Callable[[Given], Any]
) -> None:
    def solve(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Problem, Results]:
        with torch.no_grad():  # The autograd rule has dealt with the inputs that need a gradient.
            given = operator.given(args, kwargs)
            problem = Problem(given)
            return problem, compute(problem, given)

    planned = Planned(solve, operator.tensors)

    def run(args: Sequence[Any], kwargs: Given) -> Any:
        results = planned(args, {"threads": torch.get_num_threads(), **kwargs})
        return results if len(results) > 1 else results[0]

    def kernel(*args: Any, **kwargs: Any) -> Any:
        return run(args, kwargs)

    def fake(*args: Any, **kwargs: Any) -> Any:
        given = operator.given(args, kwargs)
        _check_without_data(given)
        return shapes(given)

    KERNELS[operator], SHAPES[operator] = run, fake
    # One kernel takes every device and layout, so that it can say why it refuses one.
    LIBRARY.impl(operator.op, torch.compiler.disable(kernel), "CompositeExplicitAutograd")
    torch.library.register_fake(operator.op, fake, lib=LIBRARY)


_register(FORWARD, _forward, _forward_results)
_register(BACKWARD, _backward, _backward_results)
_register(PROBABILITIES, _probabilities, _probabilities_result)

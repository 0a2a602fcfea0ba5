"""Defines the operators. Their arguments come from the tables of operands and of settings.

    attention(inputs, optional inputs, *, settings) -> (output, lse)
    attention_backward(grad_output, grad_lse, output, lse, inputs, optional inputs,
                       *, bias_grad, sinks_grad, settings) -> (a gradient for each DIFFERENTIABLE)
    attention_probabilities(inputs, optional inputs, *, settings) -> probabilities

All are pure functions: dropout takes its seed as a tensor. A gradient that is not asked for has no
elements; if it were None, `torch.autograd.grad` could not batch the operator.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .._operands import DIFFERENTIABLE, INPUTS, OPTIONAL_GRADIENTS, OPTIONAL_INPUTS
from .._settings import SETTINGS

LIBRARY = torch.library.Library("flashrt", "DEF")


class Operator:
    """An operator whose tensors come first, and whose other arguments are keywords."""

    def __init__(self, name: str, tensors: list[str], keywords: list[str], results: list[str]):
        schema = f"{name}({', '.join([*tensors, '*', *keywords])}) -> ({', '.join(results)})"
        # The layout of a result follows that of an input, so a compiler must keep the latter.
        LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides])
        self.op = getattr(torch.ops.flashrt, name).default
        self.tensors = [item.name for item in self.op._schema.arguments if not item.kwarg_only]

    def given(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that are not None, by name, from those that the dispatcher hands a rule."""
        pairs = (*zip(self.tensors, args, strict=False), *kwargs.items())
        return {name: item for name, item in pairs if item is not None}


_INPUTS = [f"Tensor {name}" for name in INPUTS]
_INPUTS += [f"Tensor? {name}=None" for name in OPTIONAL_INPUTS]
_SETTINGS = [
    f"bool {name}=False" if kind == "bool" else f"{kind}? {name}=None"
    for name, (kind, _) in SETTINGS.items()
]

_RESULTS = ["Tensor output", "Tensor lse"]
_BACKWARD_INPUTS = ["Tensor grad_output", "Tensor? grad_lse", *_RESULTS, *_INPUTS]
_BACKWARD_SETTINGS = [*(f"bool {name}_grad=False" for name in OPTIONAL_GRADIENTS), *_SETTINGS]

FORWARD = Operator("attention", _INPUTS, _SETTINGS, _RESULTS)
BACKWARD = Operator(
    "attention_backward",
    _BACKWARD_INPUTS,
    _BACKWARD_SETTINGS,
    [f"Tensor grad_{name}" for name in DIFFERENTIABLE],
)
PROBABILITIES = Operator("attention_probabilities", _INPUTS, _SETTINGS, ["Tensor"])

# See _functions.py.
FUNCTION_FORWARD = Operator(
    "function_attention", ["Tensor[] captures", *_INPUTS], ["str functions", *_SETTINGS], _RESULTS
)
FUNCTION_BACKWARD = Operator(
    "function_attention_backward",
    ["Tensor[] captures", *_BACKWARD_INPUTS],
    ["str functions", "int[] differentiated", *_BACKWARD_SETTINGS],
    ["Tensor[]"],
)


def gradients_asked(given: Mapping[str, Any]) -> list[str]:
    """The inputs whose gradients a call of the backward operator computes."""
    return [name for name in DIFFERENTIABLE if name in INPUTS or given.get(f"{name}_grad")]

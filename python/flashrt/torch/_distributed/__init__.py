"""The operators on DTensors.

    shares.py    which sequences, heads and tokens a rank has
    exchange.py  the collectives
    spread.py    a call on DTensors as calls on this rank's share

`attention` is a composite above autograd, which reverses its exchanges. So the backward pass finds
the traded query, key and value saved, and sends no more than the forward pass did.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Replicate

from ..._operands import DIFFERENTIABLE
from .._schema import BACKWARD, FORWARD, LIBRARY, PROBABILITIES, Operator, gradients_asked
from .spread import Spread, mesh_of, replicated


def is_distributed(tensors: Sequence[object]) -> bool:
    return any(isinstance(tensor, DTensor) for tensor in tensors)


def attention(args: Sequence[Any], settings: Mapping[str, Any]) -> tuple[DTensor, DTensor]:
    return Spread(FORWARD.given(args, {}), settings).attend()


def _on_whole_tensors(operator: Operator, args: Sequence[Any], settings: Mapping[str, Any]) -> Any:
    """Every rank computes everything. Only a direct call of these operators comes here."""
    tensors = operator.given(args, {})
    mesh = mesh_of(tensors)
    wholes = (x.full_tensor() if isinstance(x, DTensor) else x for x in args)
    results = operator.op(*wholes, **settings)
    if operator is PROBABILITIES:
        return replicated(results, mesh)
    gradients = {
        name: replicated(result, mesh) for name, result in zip(DIFFERENTIABLE, results, strict=True)
    }
    for name in gradients_asked(settings):
        placements = replicated(tensors[name], mesh).placements
        placements = [Replicate() if each.is_partial() else each for each in placements]
        gradients[name] = gradients[name].redistribute(placements=placements)
    return tuple(gradients.values())


def _register(operator: Operator) -> None:
    def rule(_class: Any, _op: Any, _types: Any, args: Any, settings: Any) -> Any:
        if operator is FORWARD:  # Inference mode skips the autograd rule.
            return attention(args, settings)
        return _on_whole_tensors(operator, args, settings)

    torch.library.register_torch_dispatch(operator.op, DTensor, rule, lib=LIBRARY)


for _operator in (FORWARD, BACKWARD, PROBABILITIES):
    _register(_operator)

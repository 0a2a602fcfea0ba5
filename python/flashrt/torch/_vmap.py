"""vmap. Where it can, the mapped axis joins the batch in one call; otherwise each sample has its own."""

from typing import Any

import torch

from .._operands import INPUTS, OPERANDS, Role
from ._schema import BACKWARD, FORWARD, LIBRARY, PROBABILITIES, Operator, gradients_asked

Tensors = dict[str, torch.Tensor]


def _as_samples(name: str, tensor: torch.Tensor, dim: int | None) -> torch.Tensor:
    """A view that is [samples or 1, *the operand's axes], with none of those left implicit."""
    tensor = tensor[None] if dim is None else tensor.movedim(dim, 0)
    while OPERANDS[name].broadcasts and tensor.ndim <= len(OPERANDS[name].axes):
        tensor = tensor.unsqueeze(1)
    return tensor


def _joined(samples: int, tensors: Tensors, dims: dict[str, int]) -> Tensors | None:
    """The tensors of one call on `samples` times the sequences, if that is equivalent and cheap."""
    # Starts, pages and dropout's draws go by a sequence's number, which joining would change.
    if any(OPERANDS[name].role in (Role.TABLE, Role.SEED) for name in tensors):
        return None
    views = {name: _as_samples(name, tensor, dims.get(name)) for name, tensor in tensors.items()}
    if any(view.ndim != 1 + len(OPERANDS[name].axes) for name, view in views.items()):
        return None  # The kernel will say what is wrong.

    batch, joined = views["query"].shape[1], {}
    for name, view in views.items():
        axes = OPERANDS[name].axes
        shared = OPERANDS[name].broadcasts and ("b" not in axes or view.shape[1] == 1)
        if shared and name not in dims:
            joined[name] = tensors[name]
            continue
        if "b" not in axes:
            return None
        whole = view.expand(samples, batch if shared else -1, *view.shape[2:])
        if OPERANDS[name].is_pairwise and whole.shape != view.shape:
            return None  # It would copy a [queries, keys] array.
        joined[name] = whole.flatten(0, 1)
    return joined


def _call(operator: Operator, tensors: Tensors, settings: dict[str, Any]) -> tuple[Any, ...]:
    results = operator.op(*map(tensors.get, operator.tensors), **settings)
    return results if isinstance(results, tuple) else (results,)


def _map(
    operator: Operator,
    samples: int,
    tensors: Tensors,
    dims: dict[str, int],
    settings: dict[str, Any],
) -> list[torch.Tensor]:
    """The results, with the samples on their first axis."""
    if samples == 0:  # Only their shapes are needed, which meta tensors give.
        blanks = {name: tensor.to("meta") for name, tensor in tensors.items()}
        blanks |= {
            name: blanks[name].sum(dim, dtype=blanks[name].dtype) for name, dim in dims.items()
        }
        return [
            tensors["query"].new_empty((0, *blank.shape), dtype=blank.dtype)
            for blank in _call(operator, blanks, settings)
        ]

    # In one call, the gradient of an operand that broadcasts would be summed over the samples.
    sums = len(gradients_asked(settings)) > len(INPUTS)
    if not sums and (joined := _joined(samples, tensors, dims)):
        return [whole.unflatten(0, (samples, -1)) for whole in _call(operator, joined, settings)]

    calls = []
    for sample in range(samples):
        mapped = {name: tensors[name].select(dim, sample) for name, dim in dims.items()}
        calls.append(_call(operator, tensors | mapped, settings))
    return [torch.stack(parts) for parts in zip(*calls, strict=True)]


def _register(operator: Operator) -> None:
    def rule(info: Any, in_dims: tuple[int | None, ...], *args: Any, **settings: Any) -> Any:
        tensors, dims = operator.given(args, {}), operator.given(in_dims, {})
        results = _map(operator, info.batch_size, tensors, dims, settings)
        return tuple(results) if len(results) > 1 else results[0], 0

    torch.library.register_vmap(operator.op, rule, lib=LIBRARY)


for _operator in (FORWARD, BACKWARD, PROBABILITIES):
    _register(_operator)

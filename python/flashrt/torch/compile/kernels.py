"""What computes a fused attention: Flash's operator, or else PyTorch's own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...bridge import ir
from ...bridge.options import card_target
from ...bridge.passes import Goal
from .._quantized import dequantize
from .splice import Proxy, Splicer

_SWALLOWING = -1e30  # As in flashrt/thresholds.h.

# What scaled_dot_product_attention has no way to say.
_NOT_NATIVE = ("cap", "sinks", "lse", "packed", "score-type")


def _distances(query: Tensor, key: Tensor, given: Mapping[str, Any]) -> Tensor:
    """How far each key is behind each query's position: [batch, 1, queries, keys]."""
    queries, keys = query.shape[2], key.shape[2]
    behind = torch.arange(queries, device=query.device)[:, None] - torch.arange(
        keys, device=key.device
    )
    if "offsets" in given:
        return behind + given["offsets"].long().clamp(-(2**62), 2**62)[:, None, None, None]
    return behind[None, None] + (keys - queries if "alignment" in given else 0)


def _as_bias(query: Tensor, key: Tensor, given: dict[str, Any]) -> None:
    alibi = -given.pop("slopes")[:, :, None, None] * _distances(query, key, given).abs()
    given["bias"] = alibi + given["bias"] if "bias" in given else alibi


def _operator(given: Mapping[str, Any]) -> Any:
    operators = torch.ops.flashrt
    return (operators.function_attention if "functions" in given else operators.attention).default


def _with_gradients(query: Tensor, key: Tensor, value: Tensor, **given: Any) -> Any:
    """The operator has none for a scale or slopes, so those that need one take another form."""
    if "runtime_scale" in given and given["runtime_scale"].requires_grad:
        query, given["scale"] = (query.float() * given.pop("runtime_scale")).to(query.dtype), 1.0
    if "slopes" in given and given["slopes"].requires_grad:
        _as_bias(query, key, given)
    return _operator(given)(query=query, key=key, value=value, **given)


def _flash(
    splicer: Splicer, operands: dict[str, Proxy], settings: dict[str, Any]
) -> Sequence[Proxy]:
    if "runtime_scale" in operands:  # A scalar may have come from the CPU.
        operands["runtime_scale"] = splicer.call(
            torch.ops.aten.to.device, operands["runtime_scale"], splicer.device, torch.float32
        )
    # PyTorch caches no graph that calls a function of ours, so that comes only where it must.
    terms = operands.keys() & {"runtime_scale", "slopes"}
    learns = any(splicer.may_need_gradient(operands[name]) for name in terms)
    function = _with_gradients if learns else _operator(settings)
    results = splicer.call(function, **operands, **settings)
    return results[0], results[1]


def _visible(query: Tensor, key: Tensor, given: Mapping[str, Any]) -> Tensor | None:
    behind = _distances(query, key, given)
    tests = {
        "causal": lambda _: behind >= 0,
        "window_left": lambda reach: behind <= reach,
        "window_right": lambda reach: behind >= -reach,
        "query_valid": lambda valid: valid[:, None, :, None],
        "key_valid": lambda valid: valid[:, None, None],
        "query_segments": lambda ids: ids[:, None, :, None] == given["key_segments"][:, None, None],
        "mask": lambda mask: mask,
    }
    visible = None
    for name, test in tests.items():
        if name in given:
            visible = test(given[name]) if visible is None else visible & test(given[name])
    return visible


def _by_pytorch(query: Tensor, key: Tensor, value: Tensor, **given: Any) -> Tensor:
    key = dequantize(key, given.pop("key_scale", None), query.dtype)
    value = dequantize(value, given.pop("value_scale", None), query.dtype)
    if "runtime_scale" in given:
        query, given["scale"] = (query.float() * given["runtime_scale"]).to(query.dtype), 1.0
    if "slopes" in given:
        _as_bias(query, key, given)
    if given.get("scale", 1) < 0:  # Some of PyTorch's kernels scale after they mask.
        query, given["scale"] = -query, -given["scale"]
    kind, mask = given["empty_rows"], given.get("bias")
    is_plain = given.keys() <= {"causal", "scale", "dropout", "dropout_seed", "empty_rows"}
    visible = None if is_plain else _visible(query, key, given)
    if "hidden_score" in given and visible is not None:
        own = torch.zeros((), device=query.device) if mask is None else mask.float()
        mask = torch.where(visible, own, given["hidden_score"] + (0 if kind == "fill" else own))
    elif visible is not None:
        mask = visible if mask is None else torch.where(visible, mask, -torch.inf)
    if mask is not None:
        mask = mask if mask.dtype in (torch.bool, query.dtype) else mask.float()
        mask = mask.expand(*mask.shape[:2], query.shape[2], key.shape[2])

    groups = query.shape[1] // key.shape[1]
    output = functional.scaled_dot_product_attention(
        query, key, value, mask, given.get("dropout", 0.0), is_causal=is_plain and "causal" in given,
        scale=given.get("scale"), enable_gqa=bool(groups > 1),
    )  # fmt: skip
    if mask is None or kind == "zero":
        return output
    sees_a_key = (mask if mask.dtype == torch.bool else mask != -torch.inf).any(-1, keepdim=True)
    otherwise = (
        value.mean(2, keepdim=True).repeat_interleave(groups, 1) if kind == "mean" else torch.nan
    )
    return torch.where(sees_a_key, output, otherwise)


def _native(
    splicer: Splicer, operands: dict[str, Proxy], settings: dict[str, Any]
) -> Sequence[Proxy]:
    return splicer.call(_by_pytorch, **operands, **settings), None


def _native_obstacle(op: ir.Op, trains: bool) -> str | None:
    settings = op.attributes["settings"]
    swallows = settings.get("hidden_score", 0) <= _SWALLOWING
    if settings["empty_rows"] in ("fill", "fill_then_bias") and not swallows:
        return "PyTorch's attention can add a finite mask, but not select one; mask with minus infinity"
    if trains and (swallows or "bias" in op.attributes["operands"]):
        return "PyTorch's fused attention gets the gradients wrong in a row that a finite mask hides whole"
    if (
        settings["empty_rows"] == "mean"
        and "dropout" in settings
        and op.attributes["operands"].keys()
        & {"key_valid", "query_valid", "mask", "offsets", "query_segments"}
    ):
        return "PyTorch's attention has no dropout for a row that a finite mask hides whole"
    return None


@dataclass(frozen=True)
class Kernels:
    goal: Goal
    attention: Callable[[Splicer, dict[str, Proxy], dict[str, Any]], Sequence[Proxy]]
    find_obstacle: Callable[[ir.Op], str | None]
    name: str | None = None  # For the report, if it is not that of one of Flash's kernels.


def has_own_kernels(device: torch.device, native: bool) -> bool:
    return not native and _target(device) is not None


def _target(device: torch.device) -> str | None:
    if device.type == "cpu":
        return "cpu"
    is_nvidia = device.type == "cuda" and not torch.version.hip
    return card_target(*torch.cuda.get_device_capability(device)) if is_nvidia else None


def choose_kernels(
    device: torch.device, native: bool, trains: bool, drops_padding: bool
) -> Kernels:
    if target := None if native else _target(device):
        return Kernels(Goal(target, (), trains, drops_padding), _flash, lambda op: None)
    goal = Goal("cpu", _NOT_NATIVE, trains, functions=False)
    return Kernels(
        goal, _native, lambda op: _native_obstacle(op, trains), "scaled_dot_product_attention"
    )

"""A rule, and the ops that it is for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

Op: TypeAlias = torch._ops.OpOverload


@dataclass(frozen=True, eq=False)
class Rule:
    ops: list[Op]
    apply: Callable[..., Any]


def _overloads(name: str) -> list[Op]:
    name, _, overload = name.partition(".")
    packet = getattr(torch.ops.aten, name)
    found = [getattr(packet, one) for one in ([overload] if overload else packet.overloads())]
    # The others serve `out=`, or TorchScript's numbers and lists.
    return [
        op for op in found if torch._C._dispatch_has_kernel(op.name()) and not op._schema.is_mutable
    ]


def rule(names: str) -> Callable[[Callable[..., Any]], Rule]:
    """Each name is an overload, such as `max.dim`, or stands for all, such as `max`."""
    return lambda apply: Rule([op for name in names.split() for op in _overloads(name)], apply)

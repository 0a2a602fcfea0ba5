"""What a rule is given, and how it enters the table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from ....bridge.writer import Shape, Type
from ..sizes import SYMBOLS, SymbolicWriter
from ..trace import Step

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[Any, Callable[..., Any]] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def enter(function: Rule) -> Rule:
        RULES.update(dict.fromkeys((getattr(torch.ops.aten, name) for name in names), function))
        return function

    return enter


@dataclass
class Site:
    writer: SymbolicWriter
    step: Step
    results: list[Type]
    trains: bool

    @property
    def name(self) -> str:
        return self.step.op.overloadpacket.__name__

    @property
    def type(self) -> Type:
        return self.results[0]

    @property
    def shape(self) -> Shape:
        return self.type.shape or ()

    @property
    def element(self) -> str:
        return self.type.element

    def operand(self, item: Any) -> Any:
        """A tensor or a number as the writer takes it."""
        return self.writer.number(item) if isinstance(item, SYMBOLS) else item

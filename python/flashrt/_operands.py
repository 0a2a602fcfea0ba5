"""The runtime's table of operands, read from operands.def. operands.h defines its words.

Every list of tensors in the package comes from here. A new row needs one more line: its keyword in
`Options`.
"""

import re
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from ._abi import INCLUDE


class Role(Enum):
    INPUT = "Input"
    SCALE = "Scale"
    TERM = "Term"
    MASK = "Mask"
    TABLE = "Table"
    SEED = "Seed"
    RESULT = "Result"
    PROBE = "Probe"
    INCOMING = "Incoming"
    GRADIENT = "Gradient"


@dataclass(frozen=True)
class Operand:
    name: str  # That of its field in C.
    role: Role
    axes: tuple[str, ...]
    types: tuple[str, ...]

    @cached_property
    def in_gradients(self) -> bool:
        """Whether its field is in flashrt_attention_gradients, and not among the parameters."""
        return self.role in (Role.INCOMING, Role.GRADIENT)

    @cached_property
    def follows(self) -> str | None:
        """The input whose addressing it shares, dense, packed or paged, if it holds tokens."""
        return "query" if "q" in self.axes else "key" if "k" in self.axes else None

    @cached_property
    def broadcasts(self) -> bool:
        return self.role in (Role.SCALE, Role.TERM, Role.MASK)

    @cached_property
    def is_pairwise(self) -> bool:
        """Whether it has an element for each query and key."""
        return "i" in self.axes and "j" in self.axes

    def result_type(self, of_query: str) -> str:
        (only,) = self.types
        return {"LikeQuery": of_query, "F32": "float32"}[only]


def _parse(row: str) -> Operand:
    field, _, role, axes, types, _ = map(str.strip, row.split(","))
    alternatives = tuple(map(str.strip, types.split("|")))
    return Operand(field, Role(role), tuple(axes.strip('"').split()), alternatives)


def _named(*roles: Role) -> tuple[str, ...]:
    return tuple(name for name, operand in OPERANDS.items() if operand.role in roles)


_TABLE = (INCLUDE / "operands.def").read_text("utf-8")
_ROWS = re.findall(r"^FLASHRT_(?:VIEW|GRADIENT)\((.*?)\)", _TABLE, re.MULTILINE | re.DOTALL)
OPERANDS = {operand.name: operand for operand in map(_parse, _ROWS)}

INPUTS = _named(Role.INPUT)
OPTIONAL_INPUTS = _named(Role.TERM, Role.MASK, Role.TABLE, Role.SEED, Role.SCALE)
RESULTS = _named(Role.RESULT)
PROBES = _named(Role.PROBE)
INCOMING = _named(Role.INCOMING)
DIFFERENTIABLE = tuple(name.removeprefix("grad_") for name in _named(Role.GRADIENT))
OPTIONAL_GRADIENTS = tuple(name for name in DIFFERENTIABLE if name not in INPUTS)

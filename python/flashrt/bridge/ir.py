"""The function as the passes leave it. lib/Bridge/Json.cpp writes what this reads."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class Defined(NamedTuple):
    number: int
    element: str
    shape: list[int | None] | None  # None for a scalar, and for a size that is dynamic.


@dataclass(eq=False)
class Op:
    name: str
    operands: list[int]
    results: list[Defined]
    attributes: dict[str, Any]
    blocks: list["Block"]
    place: int
    reads: list[int]  # Each use, by this op or within it, of a value of the function's own block.
    origin: int | None = None  # Its position in the description, unless a pass made it.
    old_reads: list[int] | None = None  # What `reads` was there.

    @property
    def is_attention(self) -> bool:
        return "layouts" in self.attributes


@dataclass
class Block:
    arguments: list[Defined]
    ops: list[Op]


def parse(block: dict[str, Any]) -> Block:
    def parse_op(op: dict[str, Any]) -> Op:
        results = [Defined(*value) for value in op["results"]]
        op.update(results=results, blocks=[*map(parse, op["blocks"])])
        return Op(**op)

    return Block([Defined(*value) for value in block["arguments"]], [*map(parse_op, block["ops"])])

"""Spells out the views that torch-mlir would lower wrongly.

Given several dynamic sizes to merge into one, as in [?, ?, 32] to [?, 32], torch-mlir guesses which
axes belong together, and casts the operand to fit its guess: [?, 1, 32]. Nothing checks that cast.
A flatten and an unflatten name their axes, and leave nothing to guess.
"""

from itertools import takewhile

from torch_mlir import ir
from torch_mlir.dialects import torch as torch_dialect

_DYNAMIC = "?"


def _sizes(value: ir.Value) -> list[str]:
    return str(value.type).partition("[")[2].partition("]")[0].split(",")


def _common_static_sizes(first: list[str], second: list[str]) -> int:
    pairs = zip(first, second, strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1] != _DYNAMIC, pairs)))


def _int(value: int) -> ir.Value:
    return torch_dialect.ConstantIntOp(value).result


def is_ambiguous(op: ir.Operation) -> bool:
    if op.name not in ("torch.aten.view", "torch.aten.reshape"):
        return False
    return _sizes(op.operands[0]).count(_DYNAMIC) > 1 and _sizes(op.result).count(_DYNAMIC) == 1


def rewrite(op: ir.Operation) -> None:
    """Flattens all but the static axes that both shapes start and end with, then unflattens."""
    source = op.operands[0]
    old, new = _sizes(source), _sizes(op.result)
    start = _common_static_sizes(old, new)
    kept = _common_static_sizes(old[::-1], new[::-1])
    middle = new[start : len(new) - kept]
    flat = ",".join([*new[:start], _DYNAMIC, *new[len(new) - kept :]])
    element = str(source.type).partition("]")[2]
    with op.context, op.location, ir.InsertionPoint(op):
        flat_type = ir.Type.parse(f"!torch.vtensor<[{flat}]{element}")
        last = _int(len(old) - kept - 1)
        result = torch_dialect.AtenFlattenUsingIntsOp(flat_type, source, _int(start), last).result
        if len(middle) > 1:
            sizes = [_int(-1 if size == _DYNAMIC else int(size)) for size in middle]
            listed = torch_dialect.PrimListConstructOp(ir.Type.parse("!torch.list<int>"), sizes)
            unflatten = torch_dialect.AtenUnflattenIntOp
            result = unflatten(op.result.type, result, _int(start), listed.result).result
        op.result.replace_all_uses_with(result)
    op.erase()

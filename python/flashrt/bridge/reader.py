"""Gives a transformed function back to its framework.

Wherever the passes left a node's ops as they were, the framework gets that node again, with whatever
now takes the place of its inputs. So nothing that the description leaves out can be lost. Every other
op that is still needed is evaluated on the framework's arrays.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from . import ir
from .evaluator import Evaluator
from .writer import Unit, Writer

# Given a unit and the arrays for the values that it was described on, gives those of its outputs.
Keep: TypeAlias = Callable[[Unit, Mapping[int, Any]], Sequence[Any]]


class _Survivor:
    """What is left of a unit."""

    def __init__(self, unit: Unit, ops: Sequence[ir.Op]) -> None:
        self.unit = unit
        self.ops = ops
        self.outputs = {x.number for x in unit.outputs if x and x.number >= unit.first_value}
        self.inputs: dict[int, int] = {}  # From each value that it read to the one that it reads.
        self.is_intact = True
        for op in ops:
            for old, new in zip(op.old_reads or (), op.reads, strict=True):
                if old < unit.first_value:
                    self.inputs[old] = new
                elif old != new and op.name != "tensor.dim":
                    self.is_intact = False


def _find_survivors(writer: Writer, body: ir.Block) -> dict[ir.Op, _Survivor]:
    originals = {op.origin: op for op in body.ops if op.origin is not None}
    survivors: dict[ir.Op, _Survivor] = {}
    for unit in writer.units:
        survivor = _Survivor(unit, [originals[n] for n in unit.ops if n in originals])
        if survivor.is_intact:
            survivors |= dict.fromkeys(survivor.ops, survivor)
    return survivors


def _has_effect(op: ir.Op) -> bool:
    """The description's own assertions only tell the analysis which sizes are equal."""
    return "effects" in op.attributes or (op.name == "cf.assert" and op.origin is None)


def _schedule(body: ir.Block, survivors: Mapping[ir.Op, _Survivor]) -> list[ir.Op | _Survivor]:
    """What must be done to get the results, in order."""
    needed = set(body.ops[-1].reads)
    steps: list[ir.Op | _Survivor] = []
    for op in reversed(body.ops[:-1]):
        wanted = needed.intersection(x.number for x in op.results)
        if not wanted and not _has_effect(op):
            continue
        survivor = survivors.get(op)
        if survivor and wanted <= survivor.outputs:
            steps.append(survivor)
            needed.update(survivor.inputs.values())
        else:
            steps.append(op)
            needed.update(op.reads)
    return list(dict.fromkeys(reversed(steps)))


def read_back(
    writer: Writer, body: ir.Block, evaluator: Evaluator, arguments: Sequence[Any], keep: Keep
) -> list[Any]:
    """The arrays of the function's results."""
    survivors = _find_survivors(writer, body)
    while True:
        steps = _schedule(body, survivors)
        # A node would draw other numbers than the evaluation of its op, so both must use the latter.
        drawn_twice = {
            survivors[op] for op in steps
            if isinstance(op, ir.Op) and op in survivors and any(x.number in writer.random for x in op.results)
        }  # fmt: skip
        if not drawn_twice:
            break
        survivors = {op: x for op, x in survivors.items() if x not in drawn_twice}

    evaluator.bind(body.arguments, arguments)
    for step in steps:
        if isinstance(step, ir.Op):
            evaluator.run(step)
            continue
        inputs = {
            old: evaluator.array(new)
            for old, new in step.inputs.items()
            if evaluator.is_tensor(new)
        }
        arrays = {
            x.number: array
            for x, array in zip(step.unit.outputs, keep(step.unit, inputs), strict=True)
            if x
        }
        outputs = [x for op in step.ops for x in op.results if x.number in step.outputs]
        evaluator.bind(outputs, [arrays[x.number] for x in outputs])
    return [evaluator.array(number) for number in body.ops[-1].operands]

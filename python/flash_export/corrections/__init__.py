"""Where torch-mlir computes something else than PyTorch does, rules that spell the op otherwise.

A rule takes an ATen op and its arguments. It returns what the op would, or `NotImplemented` to leave
the op alone. It may call its own op, which then goes on to the remaining rules and to torch-mlir.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from . import arithmetic, complex_numbers, indexing, widening
from .rule import Op, Rule

Decompositions = dict[Op, Callable[..., Any]]


def _decomposition(op: Op, rules: list[Rule], otherwise: Callable[..., Any] | None) -> Any:
    running = set()

    def decompose(*args: Any, **kwargs: Any) -> Any:
        for rule in [rule for rule in rules if rule not in running]:
            running.add(rule)
            try:
                result = rule.apply(op, *args, **kwargs)
            finally:
                running.remove(rule)
            if result is not NotImplemented:
                return result
        return otherwise(*args, **kwargs) if otherwise else NotImplemented

    return decompose


def applied_to(decompositions: Decompositions, graph: torch.fx.Graph) -> Decompositions:
    """Extends a table of decompositions for `graph`."""
    rules = defaultdict(list)
    for_this_graph = *complex_numbers.rules_for(graph), *widening.rules_for(graph)
    for rule in [*for_this_graph, *arithmetic.RULES, *indexing.RULES]:
        for op in rule.ops:
            rules[op].append(rule)
    return decompositions | {
        op: _decomposition(op, rules[op], decompositions.get(op)) for op in rules
    }

"""Has a call of flex_attention traced as its formula. If that is not fused, the call stays."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from .flex_formula import WHOLE_BLOCK, flex_attention, with_bodies


def is_flex(node: fx.Node) -> bool:
    return node.target is torch.ops.higher_order.flex_attention


def _lists_follow_from_mask_mod(block_mask: Any) -> bool:
    """Then they add nothing to it, and the quadratic work of making them can go."""
    return all(
        isinstance(node, fx.Node) and "in create_block_mask\n" in (node.stack_trace or "")
        for node in block_mask[2:10]
    )


def formula_of(module: fx.GraphModule, node: fx.Node) -> Callable[..., Any] | None:
    """Takes the examples of the node's arguments. None if it wants what no kernel gives."""
    given: Any = node.args
    score_mod, block_mask, _, options = given[3:7]
    if options.get("OUTPUT_MAX"):
        return None
    score, mask = (operator.attrgetter(x.target)(module) for x in (score_mod, block_mask[-1]))

    def without_lists(query: Any, key: Any, value: Any, body: Any, blocks: Any, *rest: Any) -> Any:
        blocks = *blocks[:-3], WHOLE_BLOCK, WHOLE_BLOCK, blocks[-1]
        return flex_attention(query, key, value, body, blocks, *rest)

    formula = without_lists if _lists_follow_from_mask_mod(block_mask) else flex_attention
    return with_bodies(formula, score, mask)

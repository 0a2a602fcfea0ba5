"""Calls of flex_attention, which torch-mlir lacks. Each is exported as its formula."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor, fx
from torch.nn.attention import flex_attention as flex

from . import flex_formula

_OP = torch.ops.higher_order.flex_attention


@contextlib.contextmanager
def without_block_lists() -> Iterator[None]:
    """A mask that the model makes from a `mask_mod` gets no lists, which would only repeat it."""

    def create(_: Any, mask_mod: Any, lengths: tuple[int, int], *__: Any) -> flex.BlockMask:
        counts, numbers = (torch.zeros((1,) * rank, dtype=torch.int32) for rank in (3, 4))
        return flex.BlockMask.from_kv_blocks(
            counts + 1, numbers, None, None, flex_formula.WHOLE_BLOCK, mask_mod, lengths
        )

    with mock.patch.object(flex, "_create_sparse_block_from_block_mask", create):
        yield


def _as_compiled(
    query: Tensor, key: Tensor, value: Tensor, score_mod: Any, block_mask: Sequence[Any], *rest: Any
) -> Any:
    """PyTorch's own eager code, but held to the lists of blocks, as its kernels are."""
    *others, mask_captures = rest
    visible = flex_formula.whole_mask(block_mask, key.shape[2], mask_captures)
    return _OP(query, key, value, score_mod, (*block_mask[:-1], visible), *others, ())


def _replace(module: fx.GraphModule, function: Callable[..., Any]) -> None:
    """Only a higher-order op may refer to subgraphs, so the new target holds its own."""
    for node in module.graph.find_nodes(op="call_function", target=_OP):
        *inputs, score_mod, (*lists, mask_mod) = node.args[:5]
        score, mask = (module.get_submodule(x.target) for x in (score_mod, mask_mod))
        node.args = (*inputs, None, (*lists, None), *node.args[5:])
        node.target = flex_formula.with_bodies(function, score, mask)
        for body in score_mod, mask_mod:
            module.graph.erase_node(body)
    module.recompile()


def spell_out(module: fx.GraphModule) -> None:
    _replace(module, flex_formula.flex_attention)


def runnable(program: torch.export.ExportedProgram) -> fx.GraphModule:
    """The program as a module, which gives the expected outputs."""
    module: fx.GraphModule = program.module(check_guards=False)
    _replace(module, _as_compiled)
    return module

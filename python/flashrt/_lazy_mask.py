"""The masks of transformers, kept as descriptions so that no [queries, keys] array is built."""

import inspect
from collections.abc import Callable
from typing import Any, Self

import torch
from torch.utils._pytree import tree_map_only
from transformers import masking_utils as masks

from ._options import Options
from ._torch_tensors import is_traced

# Every closure from one factory shares its code.
_AND = masks.and_masks().__code__
_WINDOW = masks.sliding_window_overlay(1).__code__
_TWO_SIDED_WINDOW = masks.sliding_window_bidirectional_overlay(1).__code__


def _recognise(function: Callable[..., Any]) -> Options | None:
    """Options that hide the same keys as a mask function, if it is made of known parts."""
    if function is masks.causal_mask_function:
        return {"causal": True}
    if function is masks.bidirectional_mask_function:
        return {}
    code = getattr(function, "__code__", None)
    if code not in (_AND, _WINDOW, _TWO_SIDED_WINDOW):
        return None
    (captured,) = inspect.getclosurevars(function).nonlocals.values()
    if code is not _AND:
        if not isinstance(captured, int) or captured < 1:
            return None
        return {"window": (captured - 1, None) if code is _WINDOW else (captured, captured)}
    options: Options = {}
    for part in map(_recognise, captured):
        if part is None or part.keys() & options.keys():
            return None
        options.update(part)
    return options


def _describe(request: dict[str, Any]) -> Options:
    options = _recognise(request["mask_function"])
    if options is None:
        return {"mask": masks.sdpa_mask(**request)}

    first, keys = request.get("kv_offset", 0), request["kv_length"]
    if options:
        offset = request.get("q_offset", 0) - first
        options["offsets"] = torch.as_tensor(offset, device=request["device"])
    padding = masks.prepare_padding_mask(request.get("attention_mask"), keys, first)
    if padding is not None:
        options["key_valid"] = padding[:, first : first + keys].bool()
    return options


def _additive(visible: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    zeros = torch.zeros(visible.shape, dtype=dtype, device=visible.device)
    return zeros.masked_fill(~visible, torch.finfo(dtype).min)


class LazyMask(torch.Tensor):
    """Stands for the additive mask of eager attention, and builds it if anything reads it.

    So a model that slices its mask, or adds it to scores of its own, computes what it always did.
    """

    _request: dict[str, Any]
    _options: Options
    _dense: torch.Tensor | None

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, request: dict[str, Any]) -> Self:
        shape = (request["batch_size"], 1, request["q_length"], request["kv_length"])
        self = cls._make_wrapper_subclass(
            cls, shape, dtype=request["dtype"], device=request["device"]
        )
        self._request, self._options, self._dense = request, _describe(request), None
        return self

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(cls, cls.dense, (args, kwargs or {}))
        return op(*args, **kwargs)

    def dense(self) -> torch.Tensor:
        if self._dense is None:
            if (visible := self._options.get("mask")) is None:
                visible = masks.sdpa_mask(**self._request)
            self._dense = _additive(visible, self.dtype)
        return self._dense

    def options(self, queries: int, keys: int) -> Options:
        """What the mask does to that many queries and keys.

        Once the array exists it may have been changed in place, so it is what counts. It also
        counts if positions matter and the sizes are not those that the mask was made for.
        """
        misplaced = "offsets" in self._options and self.shape[2:] != (queries, keys)
        return self._options.copy() if self._dense is None and not misplaced else {"bias": self}


def make_mask(**request: Any) -> torch.Tensor:
    """Takes the arguments of transformers' mask functions."""
    request = {
        "mask_function": masks.causal_mask_function,
        "dtype": torch.float32,
        "device": "cpu",
        **request,
        "allow_is_causal_skip": False,
        "allow_is_bidirectional_skip": False,
    }
    if (
        torch.compiler.is_compiling() or is_traced()
    ):  # A trace would take a LazyMask for a constant.
        return _additive(masks.sdpa_mask(**request), request["dtype"])
    # The array may be built after its sources have changed in place, as a static cache's count does.
    return LazyMask(tree_map_only(torch.Tensor, torch.clone, request))

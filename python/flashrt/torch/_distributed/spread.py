"""A call of attention on DTensors, as calls on this rank's share.

The query's placements say what each axis of the mesh divides: the batch, the heads, the tokens, or
nothing. Another operand that is sharded likewise stays where it lies. Any other is made whole, the
rank takes a view of its part, and the ranks' gradients are summed. Tokens are then traded for heads.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from ..._operands import INPUTS, OPERANDS
from .._schema import FORWARD
from . import exchange
from .shares import Span, chunks, deal, key_heads, runs

BATCH, HEADS, TOKENS = "sequences", "heads", "tokens"
# By the names in operands.def.
_DIVISIBLE = {"b": BATCH, "h": HEADS, "g": HEADS, "q": TOKENS, "i": TOKENS, "k": TOKENS}


def mesh_of(tensors: Mapping[str, Tensor]) -> DeviceMesh:
    meshes = [(name, x.device_mesh) for name, x in tensors.items() if isinstance(x, DTensor)]
    first, mesh = meshes[0]
    for name, other in meshes:
        if other != mesh:
            raise ValueError(f"{name} is on {other} but {first} is on {mesh}")
    if mesh.get_coordinate() is None:
        raise ValueError(f"this rank is not in {mesh}, where {first} is")
    return mesh


def replicated(tensor: Tensor, mesh: DeviceMesh) -> DTensor:
    """A plain tensor is taken to be whole, and the same on every rank."""
    return tensor if isinstance(tensor, DTensor) else DTensor.from_local(tensor, mesh)


class _Part(NamedTuple):
    """What a rank holds of an operand."""

    tensor: Tensor
    dims: dict[str, int]  # Of the divisible axes that it has.
    first_head: int


class Spread:
    def __init__(self, tensors: dict[str, Tensor], settings: Mapping[str, Any]) -> None:
        self._mesh = mesh = mesh_of(tensors)
        self._rank = mesh.get_coordinate()
        self._settings = settings
        if "dropout_seed" in tensors and not isinstance(tensors["dropout_seed"], DTensor):
            tensors["dropout_seed"] = exchange.from_first_rank(tensors["dropout_seed"], mesh)
        self._tensors = {name: replicated(tensor, mesh) for name, tensor in tensors.items()}

        query, dims = self._tensors["query"], self._dims("query")
        if "key_starts" in tensors:  # Only the table knows which keys go with a shard of the batch.
            dims.pop(BATCH, None)
        self._divides = [
            next((axis for axis, dim in dims.items() if placement == Shard(dim)), None)
            for placement in query.placements
        ]
        self._sizes = {axis: query.shape[dim] for axis, dim in dims.items() if axis != TOKENS}
        heads, groups = (int(tensors[name].shape[self._dims(name)[HEADS]]) for name in INPUTS[:2])
        if not 0 < groups <= heads or heads % groups:
            raise ValueError(f"cannot share {groups} KV heads evenly among {heads} query heads")
        self._group = heads // groups

        self._batch = self._share(BATCH, self._sizes.get(BATCH, 1))
        self._heads = self._share(HEADS, heads)
        # Each rank's query heads after each trade. The innermost axis has neighbouring tokens.
        self._trades: dict[int, list[Span]] = {}
        for mesh_dim in reversed(self._mesh_dims(TOKENS)):
            if mesh.get_local_rank(mesh_dim) != self._rank[mesh_dim]:  # Groups sort their ranks.
                raise ValueError(f"to shard tokens, the ranks must ascend along an axis of {mesh}")
            self._trades[mesh_dim] = deal(self._heads, self._group, mesh.size(mesh_dim))
            self._heads = self._trades[mesh_dim][self._rank[mesh_dim]]

    def attend(self) -> tuple[DTensor, DTensor]:
        for mesh_dim in self._trades:
            exchange.check_agreement(self._tensors.values(), (self._mesh, mesh_dim))
        parts = {name: self._take(name) for name in self._tensors}
        calls = [self._call(parts, run) for run in runs(self._heads, self._group)]
        if len(calls) > 1:
            output, lse = (torch.cat(results, 1) for results in zip(*calls, strict=True))
        else:
            output, lse = calls[0] if calls else self._no_results(parts)
        query = self._tensors["query"]
        by_token = query.ndim == 4 and query.stride(1) < query.stride(2)
        return self._give_back(output, by_token), self._give_back(lse, by_token=False)

    # Who has what.

    def _mesh_dims(self, axis: str) -> list[int]:
        return [mesh_dim for mesh_dim, divided in enumerate(self._divides) if divided == axis]

    def _cuts(self, axis: str, size: int) -> dict[int, list[Span]]:
        """Each mesh axis cuts the share that the one before it left to this rank."""
        cuts, share = {}, Span(0, size)
        for mesh_dim in self._mesh_dims(axis):
            cuts[mesh_dim] = chunks(share, self._mesh.size(mesh_dim))
            share = cuts[mesh_dim][self._rank[mesh_dim]]
        return cuts

    def _share(self, axis: str, size: int) -> Span:
        shares = [spans[self._rank[mesh_dim]] for mesh_dim, spans in self._cuts(axis, size).items()]
        return shares[-1] if shares else Span(0, size)

    def _dims(self, name: str) -> dict[str, int]:
        operand, tensor = OPERANDS[name], self._tensors[name]
        axes = operand.axes
        if operand.follows and f"{operand.follows}_starts" in self._tensors:
            axes = (axes[2], axes[1], *axes[3:])
        elif operand.follows == "key" and "page_table" in self._tensors:
            axes = ("page", axes[1], "slot", *axes[3:])
        missing = len(axes) - tensor.ndim
        if missing < 0 or (missing and not operand.broadcasts):
            raise ValueError(f"{name} must have {len(axes)} axes, but is {list(tensor.shape)}")
        return {_DIVISIBLE[a]: dim for dim, a in enumerate(axes[missing:]) if a in _DIVISIBLE}

    def _divisible_dims(self, name: str) -> dict[str, int]:
        """Leaves out those that broadcast. A wrong size could pass for the size of a share."""
        dims, shape = self._dims(name), self._tensors[name].shape
        if BATCH not in self._sizes:
            dims.pop(BATCH, None)
        for axis, size in self._sizes.items():
            size //= self._group if axis == HEADS and "g" in OPERANDS[name].axes else 1
            if axis in dims and shape[dims[axis]] != size:
                if shape[dims[axis]] != 1 or not OPERANDS[name].broadcasts:
                    raise ValueError(f"{name} must have {size} {axis}, but is {list(shape)}")
                del dims[axis]
        return dims

    def _heads_of(self, name: str, heads: Span) -> Span:
        return key_heads(heads, self._group) if "g" in OPERANDS[name].axes else heads

    def _stays(self, name: str, dims: dict[str, int]) -> set[str]:
        """The axes along which an operand's shards are the ones that their ranks can use."""
        tensor = self._tensors[name]
        stays = {
            axis
            for axis, dim in dims.items()
            if all(tensor.placements[each] == Shard(dim) for each in self._mesh_dims(axis))
        }
        if HEADS not in dims:  # It has nothing to trade its tokens for.
            stays.discard(TOKENS)
        elif "g" in OPERANDS[name].axes and self._group > 1:
            count = tensor.shape[dims[HEADS]]
            for mesh_dim in self._mesh_dims(HEADS):
                count, rest = divmod(count, self._mesh.size(mesh_dim))
                if rest:
                    stays.discard(HEADS)
        return stays

    # From DTensors to a rank's parts, and back.

    def _take(self, name: str) -> _Part:
        whole, dims = self._tensors[name], self._divisible_dims(name)
        stays = self._stays(name, dims)
        placements = [Shard(dims[axis]) if axis in stays else Replicate() for axis in self._divides]
        gradients = [
            Partial() if axis and axis not in stays else placement
            for axis, placement in zip(self._divides, placements, strict=True)
        ]
        # In reverse this returns the gradient to the operand's placements, so it is never skipped.
        tensor = whole.redistribute(placements=placements).to_local(grad_placements=gradients)

        shares = {axis: self._share(axis, whole.shape[dims[axis]]) for axis in stays}
        for axis, share in shares.items():
            if tensor.shape[dims[axis]] != share.size:
                raise ValueError(
                    f"this rank holds {tensor.shape[dims[axis]]} of the {whole.shape[dims[axis]]} "
                    f"{axis} of {name}, but its shard, as torch.chunk cuts them, has {share.size}"
                )
        if BATCH in dims and BATCH not in stays:
            tensor = tensor.narrow(dims[BATCH], *self._batch)
        first_head = shares[HEADS].start if HEADS in stays else 0
        if TOKENS in stays:
            tokens = self._cuts(TOKENS, whole.shape[dims[TOKENS]])
            for mesh_dim, dealt in self._trades.items():
                heads = [self._heads_of(name, share) for share in dealt]
                cut = dims[HEADS], [Span(start - first_head, size) for start, size in heads]
                join = dims[TOKENS], [share.size for share in tokens[mesh_dim]]
                tensor = exchange.trade(tensor, (self._mesh, mesh_dim), cut, join)
                first_head = heads[self._rank[mesh_dim]].start
        return _Part(tensor, dims, first_head)

    def _give_back(self, result: Tensor, by_token: bool) -> DTensor:
        """Shards a result like the query. With `by_token`, tokens come before heads in memory."""
        query, dims = self._tensors["query"], self._dims("query")
        placements = [Shard(dims[axis]) if axis else Replicate() for axis in self._divides]
        shape = (*query.shape[:-1], *result.shape[query.ndim - 1 :])
        layout = torch.empty_permuted(
            shape, (0, 2, 1, 3) if by_token else tuple(range(len(shape))), device="meta"
        )
        head_dim, token_dim = (2, 1) if by_token else (dims[HEADS], dims[TOKENS])
        result = result.transpose(1, 2) if by_token else result
        for mesh_dim, tokens in self._cuts(TOKENS, query.shape[dims[TOKENS]]).items():
            cut = token_dim, [Span(start - tokens[0].start, size) for start, size in tokens]
            join = head_dim, [share.size for share in self._trades[mesh_dim]]
            result = exchange.trade(result, (self._mesh, mesh_dim), cut, join)
        result = result.contiguous().transpose(1, 2) if by_token else result.contiguous()
        return DTensor.from_local(
            result, self._mesh, placements, shape=layout.shape, stride=layout.stride()
        )

    # Attention on a rank's parts.

    def _call(self, parts: dict[str, _Part], run: Span) -> tuple[Tensor, Tensor]:
        tensors = {}
        for name, (tensor, dims, first_head) in parts.items():
            start, size = self._heads_of(name, run)
            if HEADS in dims and size != tensor.shape[dims[HEADS]]:
                tensor = tensor.narrow(dims[HEADS], start - first_head, size)
            tensors[name] = tensor
        settings = dict(self._settings)
        if settings.get("dropout"):
            settings["first_head"] = (settings.get("first_head") or 0) + run.start
            if self._batch.start and self._batch.size and "page_table" not in tensors:
                batched = {name for name, part in parts.items() if BATCH in part.dims}
                return _after_empty_sequences(self._batch, tensors, batched, settings)
        return FORWARD.op(**tensors, **settings)

    def _no_results(self, parts: dict[str, _Part]) -> tuple[Tensor, Tensor]:
        """A rank with no heads still joins the backward exchanges, so these depend on its parts."""
        rows = parts["query"].tensor.sum(-1, dtype=torch.float32)
        for part in parts.values():
            if part.tensor.requires_grad:
                rows = rows + part.tensor.sum()
        output = rows[..., None].expand(*rows.shape, self._tensors["value"].shape[-1])
        return output.to(self._tensors["query"].dtype), rows


def _after_empty_sequences(
    batch: Span, tensors: dict[str, Tensor], batched: set[str], settings: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    """Dropout draws by a sequence's number. Packed behind empty ones, a shard's keep theirs."""
    query, key = tensors["query"], tensors["key"]
    for name in batched:
        tensor = tensors[name]
        if name in INPUTS:
            tensors[name] = tensor.transpose(1, 2).flatten(0, 1)
        else:
            tensors[name] = torch.cat([tensor.new_zeros(batch.start, *tensor.shape[1:]), tensor])
    before = (torch.arange(batch.stop + 1, device=query.device) - batch.start).clamp(min=0)
    tensors |= {"query_starts": before * query.shape[2], "key_starts": before * key.shape[2]}
    settings |= {"max_query_length": query.shape[2], "max_key_length": key.shape[2]}
    output, lse = (
        result.unflatten(0, (batch.size, query.shape[2])).transpose(1, 2)
        for result in FORWARD.op(**tensors, **settings)
    )
    return output, lse

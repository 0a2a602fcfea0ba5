"""Makes a graph that changes tensors in place safe to describe as one that does not.

    s.masked_fill_(m, c)     Nothing else looks at that memory later, so a node that works on a copy
                             takes its place, and later nodes read the copy.
    cache.index_copy_(...)   Something does. Every node that gives that memory up to its last change is
                             *volatile*: it stays as it is, and each state of it is an opaque value.

A node that cannot be traced and returns nothing, such as one that registers a hook, counts as changing
its inputs. So no rewrite can lead a gradient around a tensor that has a hook.
"""

import bisect
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from .trace import (
    Trace,
    example,
    function_of,
    is_getitem,
    is_plain,
    memory_of,
    tensors_in,
    trace_node,
)

Traces = dict[fx.Node, Trace]


def _memories(node: fx.Node) -> set[int]:
    return {memory_of(x) for x in tensors_in(example(node)) if is_plain(x)}


def changes_metadata(node: fx.Node) -> bool:
    """As `unsqueeze_` and `detach_` do. The examples then show only a tensor's last state."""
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    packet = getattr(torch.ops.aten, name, None) if re.fullmatch(r"[a-z]\w*_", name) else None
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return name == "requires_grad_" or any(torch.Tag.inplace_view in op.tags for op in overloads)


def written_by(node: fx.Node, traces: Traces) -> list[fx.Node]:
    if node in traces:
        return traces[node].written
    if node.op not in ("call_function", "call_method", "call_module") or node.target is getattr:
        return []
    if is_getitem(node):
        return []
    schemas = getattr(node.target, "_schemas", None) or {"": getattr(node.target, "_schema", None)}
    is_effect = example(node) is None or any(x and x.is_mutable for x in schemas.values())
    is_effect |= "hook" in str(node.target) or node.target == "retain_grad"
    if not is_effect and not tensors_in(example(node)):
        return []  # It asks for a size or a number.
    return [
        source for source in node.all_input_nodes
        if any(is_effect or x.is_inference() or x._version for x in tensors_in(example(source)) if is_plain(x))
    ]  # fmt: skip


def _on_a_copy(function: Callable[..., Any]) -> Callable[..., torch.Tensor]:
    def out_of_place(x: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        x = x.clone()
        function(x, *args, **kwargs)
        return x

    return out_of_place


class Mutations:
    """Rewrites the graph and its traces, and then answers for what is left."""

    def __init__(self, graph: fx.Graph, traces: Traces) -> None:
        self._graph, self._traces = graph, traces
        self._order = {node: float(position) for position, node in enumerate(graph.nodes)}
        self._holders: dict[int, list[fx.Node]] = defaultdict(list)
        for node in graph.nodes:
            for memory in _memories(node):
                self._holders[memory].append(node)

        self._changes: dict[int, list[float]] = defaultdict(list)
        self.writers: set[fx.Node] = set()
        for node in list(graph.nodes):
            written = written_by(node, traces)
            if written and not self._rewrite(node, written):
                self.writers.add(node)
                for memory in set().union(*map(_memories, written)):
                    self._changes[memory].append(self._order[node])

        self.volatile: set[fx.Node] = set()
        for memory, changes in self._changes.items():
            holders = self._fence(self._holders[memory])
            self.volatile.update(node for node in holders if self._order[node] <= changes[-1])

    def state(self, source: fx.Node, reader: fx.Node) -> tuple[int, bool]:
        """How often a volatile node's memory has changed before `reader`, and whether it will again."""
        changes = sorted(x for memory in _memories(source) for x in self._changes.get(memory, ()))
        count = bisect.bisect_left(changes, self._order[reader])
        return count, count < len(changes)

    def _rewrite(self, node: fx.Node, written: list[fx.Node]) -> bool:
        target, now = written[0], self._order[node]
        if node not in self._traces or written != [node.args[0]] or "out" in node.kwargs:
            return False
        tensor, trace = example(target), self._traces[node]
        if tensor.requires_grad and not trace.records:  # The copy would lose its gradient.
            return False
        if example(node) is not None and example(node) is not tensor:
            return False
        holders = [x for x in self._holders[memory_of(tensor)] if self._order[x] < now]
        same = {x for x in holders if example(x) is tensor}  # Such as the result of `contiguous()`.
        is_read_later = any(
            self._order[user] > now for x in set(holders) - same for user in x.users
        )
        if holders[0] not in self._traces or memory_of(tensor) in self._changes or is_read_later:
            return False

        node.op, node.target = "call_function", _on_a_copy(function_of(node))
        node.meta["example_value"] = tensor
        for x in same:
            self._rename(x, node, lambda user: self._order[user] > now)
        if node not in self._holders[memory_of(tensor)]:
            self._holders[memory_of(tensor)].append(node)
        self._traces[node] = trace_node(node, trace.records) or trace
        return True

    def _fence(self, holders: list[fx.Node]) -> list[fx.Node]:
        """Lets the node that makes some memory be described, by having a copy of its result change."""
        maker = holders[0]
        if maker not in self._traces or maker in self.writers or not is_plain(example(maker)):
            return holders
        if not torch._prims_common.is_non_overlapping_and_dense_or_false(example(maker)):
            return holders
        with self._graph.inserting_after(maker):
            copy = self._graph.call_function(torch.clone, (maker,))
        copy.meta = dict(maker.meta)
        self._order[copy] = self._order[maker] + 0.5
        self._rename(maker, copy, lambda user: user is not copy)
        return [copy, *holders[1:]]

    def _rename(self, old: fx.Node, new: fx.Node, users: Callable[[fx.Node], bool]) -> None:
        """Has those users read `new`, which has the same example."""
        for user in old.replace_all_uses_with(new, users):
            if trace := self._traces.get(user):
                trace.inputs[new] = trace.inputs.pop(old)
                trace.written = [new if x is old else x for x in trace.written]

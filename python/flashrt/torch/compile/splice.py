"""Adds what the passes made to Dynamo's graph, and has the nodes that stay read from it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import optimization_hint

from ...bridge.writer import Unit
from .describe import Description
from .sizes import ELEMENTS
from .trace import example, is_plain, memory_of, tensors_in

aten = torch.ops.aten
Proxy = Any

_DTYPES = {element: dtype for dtype, element in ELEMENTS.items()} | {"index": torch.int64}
_RENAMED = {"equal": "eq", "power": "pow"}


class Splicer:
    """The bridge's Arrays, on FX proxies. New nodes wait at the end until an old one needs them."""

    def __init__(
        self,
        graph: fx.Graph,
        description: Description,
        device: torch.device,
        modes: Mapping[fx.Node, tuple[bool, bool]],
        attention: Callable[..., Sequence[Proxy]],
    ) -> None:
        """`modes` says at each node whether gradients are recorded and whether autocast is on."""
        self._graph, self._description, self._modes, self._attention = (
            graph,
            description,
            modes,
            attention,
        )
        self.device = device
        self._tracer = fx.proxy.GraphAppendingTracer(graph)
        self._end = graph.output_node()
        self._own: dict[int, Proxy] = {}  # The values that are still those of their nodes.
        self._copies: dict[tuple[fx.Node, int], Proxy] = {}
        self.arguments = [self.proxy(node) for node in description.arguments]
        self._own.update(enumerate(self.arguments))

    def proxy(self, node: fx.Node) -> Proxy:
        return fx.Proxy(node, self._tracer)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Proxy:
        return self._tracer.create_proxy("call_function", function, args, kwargs)

    def may_need_gradient(self, x: Proxy) -> bool:
        """New nodes have no examples, so this asks the old ones that they are made from."""
        pending, seen = [x.node], {x.node}
        while pending:
            node = pending.pop()
            if any(tensor.requires_grad for tensor in tensors_in(example(node))):
                return True
            if example(node) is None and node.target is not aten.sym_size.int:
                pending += [source for source in node.all_input_nodes if source not in seen]
                seen.update(node.all_input_nodes)
        return False

    # The nodes that stay.

    def keep(self, unit: Unit, inputs: Mapping[int, Proxy]) -> list[Proxy]:
        node = unit.node
        if node.op != "placeholder":
            self.reconnect(node, inputs)
        results = [self.proxy(node)] * len(unit.outputs)
        if not is_plain(example(node)):
            results = [x and results[n][n] for n, x in enumerate(unit.outputs)]
        self._own.update(
            (x.number, result)
            for x, result in zip(unit.outputs, results, strict=True)
            if x and x.number >= unit.first_value
        )
        return results

    def reconnect(self, node: fx.Node, inputs: Mapping[int, Proxy]) -> None:
        for source in node.all_input_nodes:
            (value, *_) = self._description.values.get(source) or [None]
            if value and is_plain(example(source)) and source not in self._description.volatile:
                new = inputs.get(value.number)
                if new is not None and new is not self._own.get(value.number):
                    key = new.node, memory_of(example(source))
                    if key not in self._copies:
                        self._copies[key] = self._copy_like(new, example(source))
                    node.replace_input_with(source, self._copies[key].node)
        self._move_new_nodes_before(node)

    def _copy_like(self, x: Proxy, model: torch.Tensor) -> Proxy:
        """With memory of its own, on which the old tensor's views are valid. Inductor drops needless copies."""
        order = sorted(range(model.ndim), key=lambda axis: -optimization_hint(model.stride(axis)))
        dense = self.call(
            torch.clone, self.transpose(x, order), memory_format=torch.contiguous_format
        )
        return self.transpose(dense, [*map(order.index, range(model.ndim))])

    def _move_new_nodes_before(self, node: fx.Node) -> None:
        """They have their casts and detaches written out, so no mode may add any."""
        records, casts = self._modes[node]
        new, last = [], self._graph._root.prev
        while last is not self._end:
            new.append(last)
            last = last.prev
        if not new:
            return
        with self._graph.inserting_before(node):
            enables = self._description.trains and not records
            if enables:
                self._graph.call_function(torch._C._set_grad_enabled, (True,))
            if casts:
                outer = self._graph.call_function(
                    torch.amp._enter_autocast, (self.device.type, None, False, None)
                )
            for item in reversed(new):
                node.prepend(item)
            if casts:
                self._graph.call_function(torch.amp._exit_autocast, (outer,))
            if enables:
                self._graph.call_function(torch._C._set_grad_enabled, (False,))

    # Arrays.

    def size(self, x: Proxy, axis: int) -> Proxy:
        return self.call(aten.sym_size.int, x, axis)

    def choose(self, condition: Any, size: Any, other: Any) -> Proxy:
        """By arithmetic, since sym_ite wants two sizes of one type."""
        return other + self.call(torch.sym_ite, condition, 1, 0) * (size - other)

    def full(self, shape: Sequence[Any], number: Any, element: str) -> Proxy:
        if element == "i1" and isinstance(number, fx.Proxy):
            return self.cast(self.full(shape, self.call(torch.sym_ite, number, 1, 0), "i64"), "i1")
        return self.call(
            torch.full, list(shape), number, dtype=_DTYPES[element], device=self.device
        )

    def constant(self, numbers: list[Any], element: str) -> Proxy:
        return self.call(torch.tensor, numbers, dtype=_DTYPES[element], device=self.device)

    def iota(self, size: Any) -> Proxy:
        return self.call(torch.arange, size, dtype=torch.int64, device=self.device)

    def seed(self) -> Proxy:
        return self.call(torch.randint, 2**62, (2,), device=self.device)

    def cast(self, x: Proxy, element: str) -> Proxy:
        return self.call(aten.to.dtype, x, _DTYPES[element])

    def detach(self, x: Proxy) -> Proxy:
        return self.call(torch.detach, x)

    def reshape(self, x: Proxy, shape: Sequence[Any]) -> Proxy:
        return self.call(torch.reshape, x, list(shape))

    def transpose(self, x: Proxy, order: Sequence[int]) -> Proxy:
        return x if list(order) == sorted(order) else self.call(torch.permute, x, list(order))

    def broadcast(self, x: Proxy, shape: Sequence[Any]) -> Proxy:
        return self.call(aten.expand.default, x, list(shape))

    def slice(self, x: Proxy, axis: int, start: Any, size: Any, step: Any) -> Proxy:
        if isinstance(step, int) and step == 1:
            return self.call(torch.narrow, x, axis, start, size)
        return self.call(aten.slice.Tensor, x, axis, start, start + (size - 1) * step + 1, step)

    def update(self, x: Proxy, part: Proxy, axis: int, start: Any) -> Proxy:
        return self.call(torch.slice_scatter, x, part, axis, start, start + self.size(part, axis))

    def concat(self, parts: Sequence[Proxy], axis: int) -> Proxy:
        return self.call(torch.cat, list(parts), axis)

    def softmax(self, x: Proxy, axis: int) -> Proxy:
        return self.call(torch.softmax, x, axis)

    def apply(self, function: str, *operands: Proxy) -> Proxy:
        return self.call(getattr(torch, _RENAMED.get(function, function)), *operands)

    def reduce(self, function: str, x: Proxy, axes: Sequence[int]) -> Proxy:
        return self.call(getattr(torch, function), x, list(axes))

    def require(self, condition: Any, message: str, is_array: bool) -> None:
        if is_array:
            self.call(aten._assert_async.msg, condition, message)
        elif condition is not True:
            self.call(torch._check, condition)

    def index_tokens(self, valid: Proxy) -> Sequence[Any]:
        """The padded length serves as the bound, since the true one would cost a second wait.

        Inductor must know that a size is neither 0 nor 1, so two tokens in no sequence come last.
        """
        tokens = self.concat([self.call(torch.nonzero, valid), self.full([2, 2], 0, "i64")], 0)
        numbers = self.call(torch.cumsum, self.call(torch.flatten, valid), 0) - 1
        slots = self.apply("where", valid, self.call(aten.reshape_as.default, numbers, valid), -1)
        ends = self.call(torch.cumsum, self.reduce("sum", valid, [1]), 0)
        starts = self.concat([self.full([1], 0, "i64"), ends], 0)
        return [*(self.cast(x, "i32") for x in (tokens, slots, starts)), self.size(valid, 1)]

    def attention(
        self,
        operands: Mapping[str, Proxy],
        settings: Mapping[str, Any],
        captures: Sequence[Proxy],
        orders: Mapping[str, Sequence[int]],
    ) -> Sequence[Proxy]:
        """The orders do not matter here, where a transposition is a view."""
        extra = {"captures": list(captures)} if "functions" in settings else {}
        return self._attention(self, dict(operands), {**settings, **extra})

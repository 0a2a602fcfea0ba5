"""Describes a graph to the bridge: each node by the rules for its ATen ops, or else as an opaque call."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from ...bridge.scalars import FLOAT8, FLOATS, ORDINARY, Body, Scalar
from ...bridge.writer import Value
from . import constants
from .mutation import Mutations, Traces
from .rules import RULES, Site
from .sizes import SYMBOLS, SymbolicWriter, type_of
from .trace import Step, Trace, example, is_getitem, is_plain, tensors_in

_TORCH = str(Path(torch.__file__).parent)


def _source_of(node: fx.Node) -> tuple[str, str, int]:
    """The innermost module, and the innermost line that is not PyTorch's own."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    module = re.sub(
        r"\._modules\['(.*?)'\]|\[(\d+)\]", lambda m: f".{m[1] or m[2]}", paths[-1] if paths else ""
    )
    module = re.sub(
        r"^(getattr\()*[LG]\['\w+'\]\.?|, '|'\)", lambda m: "." * (m[0] == ", '"), module
    )
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    file, line = (
        [x for x in frames if not x[0].startswith(_TORCH)] or frames or [("unknown", "0")]
    )[-1]
    return module, file, int(line)


def locate(node: fx.Node) -> str:
    module, file, line = _source_of(node)
    return f"{module} at {file}:{line}" if module else f"{file}:{line}"


def _results(node: fx.Node) -> list[Any]:
    result = example(node)
    return list(result) if isinstance(result, (tuple, list)) else [result]


def _find_wanted(nodes: Sequence[fx.Node], pure: Collection[fx.Node]) -> dict[fx.Node, set[int]]:
    """For each node that matters, which of its results do."""
    wanted: dict[fx.Node, set[int]] = {}
    for node in reversed(nodes):
        if is_getitem(node):
            if node in wanted:
                source: Any = node.args[0]
                wanted.setdefault(source, set()).add(node.args[1] % len(example(source)))
        elif node in wanted or node not in pure:
            wanted.setdefault(node, set())
            for source in node.all_input_nodes:
                wanted[source] = set(range(len(_results(source))))
    return wanted


class Description:
    def __init__(
        self,
        nodes: Sequence[fx.Node],
        traces: Traces,
        mutations: Mutations,
        masks: Mapping[fx.Node, torch.Tensor],
        device: torch.device,
        trains: bool,
        unfit: Collection[int],
    ) -> None:
        self._nodes, self._traces, self._mutations, self._device = nodes, traces, mutations, device
        self.trains, self.volatile = trains, mutations.volatile
        self.arguments = [
            n for n in nodes if n.op == "placeholder" and is_plain(example(n)) and n not in masks
        ]
        self.writer = writer = SymbolicWriter([type_of(example(n)) for n in self.arguments], nodes)
        self.values: dict[fx.Node, list[Value | None]] = {
            n: [x] for n, x in zip(self.arguments, writer.arguments, strict=True)
        }
        self._states: dict[tuple[fx.Node, int], Value] = {}
        self._maxima: dict[Value, tuple[Step, dict[int, Value]]] = {}
        for argument in writer.arguments:
            writer.tie(argument)

        self.pure = {
            n for n in traces if n not in mutations.writers and n not in mutations.volatile
        }
        wanted = _find_wanted(nodes, self.pure)
        for place, node in enumerate(nodes, 1):
            if node not in wanted or node in self.values:
                continue
            writer.at(place, *_source_of(node))
            if node in masks:
                with writer.unit(node) as unit:
                    unit.outputs = self.values[node] = [
                        writer.stored(type_of(masks[node]), constants.contents(masks[node]))
                    ]
            elif is_getitem(node) and node.args[0] in self.values:
                self.values[node] = [self.values[node.args[0]][node.args[1]]]
            elif node in self.pure and place not in unfit:
                self._describe(node, place, traces[node], wanted[node])
            elif node.op == "output":
                self.text = writer.finish(self.inputs_of(node))
            elif tensors_in(example(node)) or node in mutations.writers or self._reads_data(node):
                self._describe_opaque(node)

    def locate(self, place: int) -> str:
        return locate(self._nodes[place - 1])

    def name_arguments(self, formula: str) -> str:
        """Puts a tensor's name in the model, if it has one, where the report has `arg3`."""

        def name(match: re.Match[str]) -> str:
            source = getattr(self.arguments[int(match[1])], "_dynamo_source", None)
            found = re.search(r"(\w+)(?:'\])?((?:\[\d+\])*)$", source.name if source else "")
            return found[1] + found[2] if found and found[1] != "cell_contents" else match[0]

        return re.sub(r"\barg(\d+)", name, formula)

    def inputs_of(self, node: fx.Node) -> list[Value]:
        sources = (x for x in node.all_input_nodes if x not in self.volatile)
        return [value for source in sources for value in self.values.get(source, ()) if value]

    def _reads_data(self, node: fx.Node) -> bool:
        """Of a node that gives no tensor: whether it needs more of its inputs than their sizes."""
        asks_for_size = isinstance(
            example(node), (int, torch.Size, torch.SymInt)
        ) and not node.meta.get("unbacked_bindings")
        return bool(self.inputs_of(node)) and not asks_for_size

    def _describe_opaque(self, node: fx.Node) -> None:
        results = _results(node)
        kinds = [type_of(x) for x in results if is_plain(x)]
        with self.writer.unit(node) as unit:
            made = self.writer.call(
                self.inputs_of(node), kinds, None, *["effects"] * (node not in self.pure)
            )
            remaining = iter(made)
            unit.outputs = self.values[node] = [
                next(remaining) if is_plain(x) else None for x in results
            ]
        for value in made:
            self.writer.tie(value)

    def _read(self, source: fx.Node, reader: fx.Node) -> Value | None:
        if source not in self.volatile:
            return self.values.get(source, [None])[0]
        count, changes_again = self._mutations.state(source, reader)
        if (source, count) not in self._states:

            def read(splicer: Any) -> list[Any]:
                return [
                    splicer.call(torch.clone, splicer.proxy(source))
                    if changes_again
                    else splicer.proxy(source)
                ]

            (self._states[source, count],) = self.writer.call([], [type_of(example(source))], read)
            self.writer.tie(self._states[source, count])
        return self._states[source, count]

    def _describe(self, node: fx.Node, place: int, trace: Trace, wanted: Collection[int]) -> None:
        results = list(trace.result) if isinstance(trace.result, (tuple, list)) else [trace.result]
        needed = {id(x) for position, x in enumerate(results) if position in wanted}
        steps: list[Step] = []
        for step in reversed(trace.steps):
            if not needed.isdisjoint(map(id, tensors_in(step.result))):
                steps.insert(0, step)
                needed.update(map(id, tensors_in((step.args, step.kwargs))))

        known = {
            id(x): self._read(source, node) for source, x in trace.inputs.items() if id(x) in needed
        }
        if not self._is_describable(node, results, wanted, steps, known):
            return self._describe_opaque(node)
        values = {key: value for key, value in known.items() if value}

        # A later change in place may make an example need a gradient, so that is not the only sign.
        floats = [x for x in tensors_in(example(node)) if x.is_floating_point()]
        passes_gradients = trace.records and any(x.requires_grad for x in floats)
        passes_gradients &= node.target not in (
            "detach",
            torch.detach,
            torch._C._autograd._get_data_attr,
        )
        cuts_gradients = self.trains and floats and not passes_gradients
        with self.writer.unit(node) as unit:
            for tensor in trace.inputs.values():
                if cuts_gradients and tensor.requires_grad and id(tensor) in values:
                    values[id(tensor)] = self._detach(values[id(tensor)], place)
            for step in steps:
                self._describe_step(step, values, needed)
            unit.outputs = self.values[node] = [
                values.get(id(x)) if x is not None else None for x in results
            ]
        return None

    def _is_describable(
        self,
        node: fx.Node,
        results: list[Any],
        wanted: Collection[int],
        steps: list[Step],
        known: Mapping[int, Value | None],
    ) -> bool:
        """Whether the trace accounts for all that the node gives, as Dynamo saw it."""
        examples, made = _results(node), {id(x) for step in steps for x in tensors_in(step.result)}
        operands = pytree.tree_leaves([results, [(step.args, step.kwargs) for step in steps]])
        sizes = [n for step in steps for x in tensors_in(step.result) for n in x.shape]
        return (
            len(results) == len(examples)
            and all(is_plain(results[n]) and type_of(results[n]) == type_of(examples[n]) for n in wanted if is_plain(examples[n]))
            and all(known.values())
            and all(id(x) in known or id(x) in made for step in steps for x in tensors_in((step.args, step.kwargs)) if is_plain(x))
            and all(self.writer.knows(x) for x in operands + sizes if isinstance(x, SYMBOLS))
        )  # fmt: skip

    def _detach(self, value: Value, place: int) -> Value:
        """`s - s.max().detach()` must still show a maximum, so that is taken again, without a gradient."""
        if value not in self._maxima:
            return self.writer.detach(value)
        step, values = self._maxima[value]
        self.writer.detached.add(place)
        first = tensors_in(step.result)[0]
        self._describe_step(step, values := dict(values), {id(first)})
        return values[id(first)]

    def _describe_step(self, step: Step, values: dict[int, Value], needed: Collection[int]) -> None:
        def describe(item: Any) -> Any:
            if is_plain(item):
                return values[id(item)]
            return self.writer.number(item) if isinstance(item, SYMBOLS) else item

        results = tensors_in(step.result)
        tensors = [x for x in tensors_in((step.args, step.kwargs)) if is_plain(x)] + results
        is_ordinary = all(x.device == self._device or (x.is_cpu and x.ndim == 0) for x in tensors)
        widens = (
            step.op is torch.ops.aten._to_copy.default and type_of(results[0]).element in FLOATS
        )
        is_ordinary &= {type_of(x).element for x in tensors} <= {*ORDINARY, *[FLOAT8] * widens}
        is_ordinary &= all(0 not in (type_of(x).shape or ()) for x in results)

        found = None
        if is_ordinary and (rule := RULES.get(step.op.overloadpacket)):
            args, kwargs = pytree.tree_map_only(torch.Tensor, describe, (step.args, step.kwargs))
            found = rule(
                Site(self.writer, step, [*map(type_of, results)], self.trains), *args, **kwargs
            )
            found = [found] if isinstance(found, Value) else found
        if found is None or any(id(x) in needed for x in results[len(found) :]):
            found = self._call(
                step, pytree.tree_map(describe, (step.args, step.kwargs)), is_ordinary
            )
        elif step.op.overloadpacket in (torch.ops.aten.amax, torch.ops.aten.max):
            self._maxima[found[0]] = step, values
        values.update(zip(map(id, results), found, strict=False))

    def _call(self, step: Step, arguments: Any, is_ordinary: bool) -> list[Value]:
        """An op without a rule. One that is element-wise stays so, and can work on packed tokens."""
        leaves, structure = pytree.tree_flatten(arguments)
        operands, kinds = (
            [x for x in leaves if isinstance(x, Value)],
            [*map(type_of, tensors_in(step.result))],
        )

        def call(splicer: Any, *given: Any) -> list[Any]:
            remaining = iter(given)
            args, kwargs = structure.unflatten(
                [next(remaining) if isinstance(x, Value) else x for x in leaves]
            )
            result = splicer.call(step.op, *args, **kwargs)
            if isinstance(step.result, torch.Tensor):
                return [result]
            return [result[n] for n, x in enumerate(step.result) if isinstance(x, torch.Tensor)]

        def per_element(body: Body, *elements: Scalar) -> Scalar:
            return self.writer.call_in(body, elements, kinds[0].element, call)

        is_random = torch.Tag.nondeterministic_seeded in step.op.tags
        is_pointwise = torch.Tag.pointwise in step.op.tags and len(kinds) == 1 and not is_random
        if (
            is_ordinary
            and is_pointwise
            and operands
            and all(x.type.shape is not None for x in operands)
        ):
            return [self.writer.map(kinds[0], per_element, *operands)]
        results = self.writer.call(operands, kinds, call)
        for result in results:
            self.writer.tie(result)
        if is_random:
            self.writer.random.update(x.number for x in results)
        return results

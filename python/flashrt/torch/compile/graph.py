"""Fuses the attention in one graph, and in the bodies of its higher-order ops."""

import copy
import dataclasses
import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import guard_float

from ...bridge import passes
from ...bridge.evaluator import Evaluator
from ...bridge.options import Options
from ...bridge.reader import read_back
from ...bridge.report import Miss, Report
from . import constants, flex
from .describe import Description, locate
from .kernels import choose_kernels, has_own_kernels
from .mutation import Mutations, Traces, changes_metadata
from .splice import Splicer
from .trace import example, is_getitem, tensors_in, trace_node, tracing

_ATTENTIONS = ("scaled_dot_product_attention", "multi_head_attention_forward", "flex_attention")

# Their bodies are not the model's forward pass: a user's own derivative, or scalar functions.
_CLOSED = ("autograd_function_apply", "flex_attention")


def _name(node: fx.Node) -> str:
    return node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")


def _may_hold_softmax(node: fx.Node) -> bool:
    return (
        node.op.startswith("call")
        and any(word in _name(node) for word in ("softmax", "exp", "attention", "transformer"))
        and "expand" not in _name(node)
    )


def _bodies(module: fx.GraphModule, node: fx.Node) -> list[fx.GraphModule]:
    if not isinstance(node.target, torch._ops.HigherOrderOperator):
        return []
    found = (
        operator.attrgetter(str(x.target))(module)
        for x in node.all_input_nodes
        if x.op == "get_attr"
    )
    return [body for body in found if isinstance(body, fx.GraphModule)]


def _walk(graph: fx.Graph, records: bool) -> Iterator[tuple[fx.Node, bool]]:
    """Yields each node under the autocast that it runs in, and says whether gradients are recorded."""
    with ExitStack() as regions:
        entered: dict[fx.Node, ExitStack] = {}
        for node in graph.nodes:
            yield node, records
            if node.target is torch._C._set_grad_enabled:
                records = bool(node.args[0])
            elif node.target is torch.amp._enter_autocast:
                entered[node] = regions.enter_context(ExitStack())
                entered[node].enter_context(torch.autocast(*node.args))
            elif node.target is torch.amp._exit_autocast and node.args[0] in entered:
                entered[node.args[0]].close()


def _copy(graph: fx.Graph) -> fx.Graph:
    copied = copy.deepcopy(graph)
    for old, new in zip(
        graph.find_nodes(op="placeholder"), copied.find_nodes(op="placeholder"), strict=True
    ):
        if hasattr(old, "_dynamo_source"):
            new._dynamo_source = old._dynamo_source
    return copied


def _drop_unused(graph: fx.Graph, pure: Collection[fx.Node]) -> None:
    for node in reversed(graph.nodes):
        asks_for_size = _name(node) == "size" and node.op == "call_method"
        if not node.users and (node in pure or is_getitem(node) or asks_for_size):
            graph.erase_node(node)


def _fix_caps(graph: fx.Graph) -> None:
    """Under dynamic=True a module's floats are symbols, but the kernels' cap is a constant."""
    for node in (node for node in graph.nodes if _name(node) == "tanh"):
        for neighbour in (*node.all_input_nodes, *node.users):
            for number in map(example, neighbour.all_input_nodes):
                if isinstance(number, torch.SymFloat) and number.node.hint is not None:
                    guard_float(number)


def _looks_like_attention(node: fx.Node) -> bool:
    """By names alone: one of PyTorch's own, or a softmax that soon meets a product."""
    if "softmax" not in _name(node):
        return _name(node) in _ATTENTIONS
    reached = {node}
    for _ in range(3):
        reached |= {user for source in reached for user in source.users}
    return any(_name(user) in ("matmul", "bmm", "einsum") for user in reached)


def _unseen(nodes: Iterable[fx.Node], why: str) -> list[Miss]:
    """The attention among nodes that the passes never see, and so cannot report."""
    return [Miss(locate(node), why) for node in nodes if _looks_like_attention(node)]


def rewrite(
    module: fx.GraphModule, inputs: Sequence[Any], options: Options, records: bool | None = None
) -> Report:
    """Changes the module's graph only if something is fused, and only once all has gone well."""
    report = Report()
    records = torch.is_grad_enabled() if records is None else records
    for node, inner in _walk(module.graph, records):
        for body in _bodies(module, node):
            if _name(node) in _CLOSED:
                report.left_alone += _unseen(
                    body.graph.nodes, "it is in a function with a derivative of its own"
                )
            else:
                report.extend(
                    rewrite(body, [], dataclasses.replace(options, padded_rows="keep"), inner)
                )
    suspects = [*filter(_may_hold_softmax, module.graph.nodes)]
    devices = [x.device for node in suspects for x in tensors_in(example(node))]
    if not devices:
        return report
    if culprit := next(filter(changes_metadata, module.graph.nodes), None):
        why = f"{_name(culprit)} at {locate(culprit)} changes a tensor's shape or history in place; make a new tensor"
        report.left_alone += _unseen(suspects, why)
        return report

    _fix_caps(module.graph)
    graph, device = _copy(module.graph), max(devices, key=devices.count)
    traces: Traces = {}
    modes = {}
    takes_flex = has_own_kernels(device, options.kernels == "native")
    with tracing(graph):
        for node, inner in _walk(graph, records):
            modes[node] = inner, torch.is_autocast_enabled(device.type)
            formula = flex.formula_of(module, node) if takes_flex and flex.is_flex(node) else None
            if trace := trace_node(node, inner, formula):
                traces[node] = trace
        mutations = Mutations(graph, traces)
    nodes = list(graph.nodes)
    for node in nodes:  # A fence runs as the node before it does.
        modes.setdefault(node, modes.get(node.prev, (records, False)))

    given = zip(graph.find_nodes(op="placeholder"), inputs, strict=False)
    masks = {
        node: x
        for node, x in given
        if node not in mutations.volatile and constants.is_stored_mask(node, x)
    }
    trains = any(
        x.requires_grad and not x.is_leaf
        for node in nodes
        for x in tensors_in(example(node))
        if modes[node][0]
    )
    kernels = choose_kernels(
        device, options.kernels == "native", trains, options.padded_rows == "zero"
    )
    description, body, own = passes.transform(
        lambda unfit: Description(nodes, traces, mutations, masks, device, trains, unfit),
        kernels.goal,
        kernels.find_obstacle,
        linear=[place for place, node in enumerate(nodes, 1) if flex.is_flex(node)],
    )
    opaque = (node for node in nodes if node not in description.pure)
    own.left_alone += _unseen(
        opaque, "it works on a kind of tensor, or in a way, that is not looked into"
    )
    own.fused = [
        dataclasses.replace(
            row,
            kernel=kernels.name or row.kernel,
            score_function=description.name_arguments(row.score_function),
            mask_function=description.name_arguments(row.mask_function),
        )
        for row in own.fused
    ]
    report.extend(own)
    if not own.fused:
        return report

    splicer = Splicer(graph, description, device, modes, kernels.attention)
    writer, end = description.writer, graph.output_node()
    results = read_back(writer, body, Evaluator(writer, splicer), splicer.arguments, splicer.keep)
    splicer.reconnect(
        end, {x.number: y for x, y in zip(description.inputs_of(end), results, strict=True)}
    )
    _drop_unused(graph, description.pure)
    for node, tensor in masks.items():
        constants.guard(node, tensor)
    module.graph = graph
    return report

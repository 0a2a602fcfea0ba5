"""Writes the ONNX nodes that take the place of one, as a formula."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import NodeProto, helper

Nodes: TypeAlias = list[NodeProto]
Types: TypeAlias = dict[str, onnx.TypeProto.Tensor]

# A rule sees one node, and returns those that replace it, or None to keep it.
Rule: TypeAlias = Callable[[NodeProto, Types], Nodes | None]


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    given = (helper.get_attribute_value(one) for one in node.attribute if one.name == name)
    return next(given, default)


def apply(rule: Rule, graph: onnx.GraphProto, outer: Types | None = None) -> bool:
    """Offers `rule` each node whose inputs have known types. Returns whether it replaced any."""
    types = dict(outer or {})
    for value in graph.initializer:
        types[value.name] = helper.make_tensor_type_proto(value.data_type, value.dims).tensor_type
    for value in (*graph.input, *graph.value_info, *graph.output):
        if value.type.tensor_type.elem_type:
            types[value.name] = value.type.tensor_type
    nodes, changed = [], False
    for node in graph.node:
        for body in (one.g for one in node.attribute if one.HasField("g")):
            changed |= apply(rule, body, types)
        is_known = node.input and all(name in types for name in node.input if name)
        replacement = rule(node, types) if is_known else None
        changed |= bool(replacement)
        nodes += replacement or [node]
    graph.ClearField("node")
    graph.node.extend(nodes)
    return changed


class Builder:
    """`op.Reshape(x, [0, -1])` adds a node, and returns the name of its output.

    An input that is no name becomes a constant: int64, or float32.
    """

    def __init__(self, replaced: NodeProto, step: str = "") -> None:
        self.nodes: Nodes = []
        self._replaced, self._prefix = replaced, f"{replaced.output[0]}/{step}"

    def __getattr__(self, op_type: str) -> Callable[..., str]:
        def add(*inputs: Any, **attributes: Any) -> str:
            names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
            output = f"{self._prefix}{len(self.nodes)}"
            node = helper.make_node(op_type, names, [output], self._replaced.name, **attributes)
            self.nodes.append(node)
            return output

        return add

    def _constant(self, numbers: Any) -> str:
        array = np.asarray(numbers)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        return self.Constant(value=onnx.numpy_helper.from_array(array))

    def finish(self, *results: str) -> Nodes:
        """The nodes, with `results` as those outputs of the replaced node that it has."""
        for result, output in zip(results, self._replaced.output, strict=False):
            if output:
                self.nodes.append(helper.make_node("Identity", [result], [output]))
        return self.nodes

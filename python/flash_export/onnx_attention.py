"""Spells out ONNX's `Attention`, and ONNX Runtime's two ops for it, in plain ONNX nodes.

`--flash-fuse` then finds the attention in them as in any other graph.
"""

import math
from typing import Any

import onnx
from onnx import NodeProto, TensorProto, helper
from onnx.backend.test.case.node import function_expand_helper

from .console import ExportError
from .onnx_builder import Builder, Nodes, Types, apply, attribute


def _by_definition(node: NodeProto, types: Types, opset: int) -> Nodes:
    """The standard defines the op by a function, which depends on its attributes and types."""
    schema = onnx.defs.get_schema(node.op_type, opset)
    given = [onnx.TypeProto(tensor_type=types[x]) if x else onnx.TypeProto() for x in node.input]
    body = schema.get_context_dependent_function(
        node.SerializeToString(), [kind.SerializeToString() for kind in given]
    )
    whole = NodeProto.FromString(node.SerializeToString())
    for name, declared in schema.attributes.items():
        if declared.default_value.name and attribute(node, name) is None:
            whole.attribute.append(declared.default_value)
    nodes = function_expand_helper(whole, onnx.FunctionProto.FromString(body), f"{node.output[0]}/")
    for part in nodes:
        part.name = node.name
    return list(nodes)


class _Call:
    """One of ONNX Runtime's ops. Sums are in f32, and tensors [batch, heads, tokens, width]."""

    def __init__(self, node: NodeProto, types: Types, inputs: int, attributes: str) -> None:
        self.node, self.types, self.op = node, types, Builder(node)
        self.inputs = [*node.input, *[""] * inputs][:inputs]
        self.element = types[node.input[0]].elem_type
        others = [f"the input '{name}'" for name in node.input[inputs:] if name]
        others += [f"the output '{name}'" for name in node.output[3:] if name]
        for one in node.attribute:
            is_default = helper.get_attribute_value(one) in (0, b"NONE")
            if one.name not in attributes.split() and not is_default:
                others.append(f"the attribute {one.name}")
        if others:
            raise self.refusal(others[0])

    def refusal(self, what: str) -> ExportError:
        return ExportError(f"cannot export {self.node.op_type} with {what}, in '{self.node.name}'")

    def shape(self, name: str) -> list[int]:
        """With 0 for what is not known."""
        return [dim.dim_value for dim in self.types[name].shape.dim]

    def size(self, name: str, axis: int) -> str:
        return self.op.Gather(self.op.Shape(name), axis)

    def wide(self, name: str) -> str:
        return self.op.Cast(name, to=TensorProto.FLOAT)

    def count(self, end: Any, axis: int) -> str:
        """0, 1, 2... along one of four axes."""
        return self.op.Unsqueeze(self.op.Range(0, end, 1), [a for a in range(4) if a != axis])

    def split_heads(self, x: str, heads: int, width: int) -> str:
        return self.op.Transpose(self.op.Reshape(x, [0, 0, heads, width]), perm=[0, 2, 1, 3])

    def scores(self, query: str, key: str, width: int) -> str:
        product = self.op.MatMul(query, self.op.Transpose(key, perm=[0, 1, 3, 2]))
        return self.op.Mul(product, attribute(self.node, "scale") or 1 / math.sqrt(width))

    def finish(self, weights: str, value: str, hidden: int, *present: str) -> Nodes:
        by_token = self.op.Transpose(self.op.MatMul(weights, value), perm=[0, 2, 1, 3])
        results = self.op.Reshape(by_token, [0, 0, hidden]), *present
        return self.op.finish(*(self.op.Cast(x, to=self.element) for x in results))


def _padding(call: _Call, mask: str, batch: int, keys: str) -> str:
    """Whether a key is real, from booleans, lengths, or ends followed by starts."""
    op, shape = call.op, call.shape(mask)
    mask = op.Cast(mask, to=TensorProto.INT64)
    if len(shape) > 1:
        return op.Greater(op.Unsqueeze(mask, [1, 2] if len(shape) == 2 else [1]), 0)
    if shape[0] == batch:
        return op.Less(keys, op.Reshape(mask, [-1, 1, 1, 1]))
    if shape[0] != 2 * batch:
        raise call.refusal(f"a key_padding_mask of {shape[0]} numbers")
    end, start = (op.Gather(op.Reshape(mask, [2, -1, 1, 1, 1]), row) for row in (0, 1))
    return op.And(op.Less(keys, end), op.GreaterOrEqual(keys, start))


def unpack_operands(graph: onnx.GraphProto) -> bool:
    """Gives each MultiHeadAttention a query, a key and a value. Returns whether any lacked one.

    Packed, they are [batch, tokens, heads, 3 or 2, width], which ONNX Runtime takes only on a card.
    """
    nodes = []
    for node in graph.node:
        given = [name for name in node.input[:3] if name]
        if (node.domain, node.op_type) == ("com.microsoft", "MultiHeadAttention") and len(
            given
        ) < 3:
            op, packed = Builder(node, "packed"), given.pop()
            parts = (op.Gather(packed, n, axis=3) for n in range(3 - len(given)))
            node.input[:] = [*given, *(op.Reshape(x, [0, 0, -1]) for x in parts), *node.input[3:]]
            nodes += op.nodes
        nodes.append(node)
    if is_changed := len(nodes) > len(graph.node):
        graph.ClearField("node")
        graph.node.extend(nodes)
    return is_changed


def _multi_head(node: NodeProto, types: Types, opset: int) -> Nodes:
    call = _Call(node, types, 8, "num_heads scale unidirectional mask_filter_value")
    op, heads = call.op, attribute(node, "num_heads")
    query, key, value, bias, mask, added, past_key, past_value = call.inputs

    # Keys and values that are split into heads already have their bias.
    parts, widths, start = [], [], 0
    for name in query, key, value:
        shape, x = call.shape(name), call.wide(name)
        widths.append(shape[-1] if len(shape) == 4 else shape[-1] // heads)
        end = start + heads * widths[-1]
        if bias and len(shape) == 3:
            x = op.Add(x, op.Slice(call.wide(bias), [start], [end]))
        parts.append(x if len(shape) == 4 else call.split_heads(x, heads, widths[-1]))
        start = end
    q, k, v = parts
    if past_key:
        k = op.Concat(call.wide(past_key), k, axis=2)
        v = op.Concat(call.wide(past_value), v, axis=2)

    scores, keys = call.scores(q, k, widths[0]), call.count(call.size(k, 2), 3)
    if added:
        scores = op.Add(scores, call.wide(added))
    if mask:
        is_real = _padding(call, mask, call.shape(query)[0], keys)
        scores = op.Add(scores, op.Where(is_real, 0.0, attribute(node, "mask_filter_value", -1e4)))
    if attribute(node, "unidirectional"):
        positions = op.Add(
            call.count(call.size(q, 2), 2), call.size(past_key, 2) if past_key else 0
        )
        scores = op.Where(op.LessOrEqual(keys, positions), scores, -math.inf)
    return call.finish(op.Softmax(scores, axis=-1), v, heads * widths[2], k, v)


def _rotate(call: _Call, x: str, width: int, cos: str, sin: str, turned: int) -> str:
    """Rotates the first `turned` elements of each head, in pairs."""
    op, half = call.op, turned // 2
    if attribute(call.node, "rotary_interleaved"):
        a, b = (op.Slice(x, [first], [turned], [3], [2]) for first in (0, 1))
    else:
        a, b = (op.Slice(x, [first], [first + half], [3]) for first in (0, half))
    pair = op.Sub(op.Mul(a, cos), op.Mul(b, sin)), op.Add(op.Mul(b, cos), op.Mul(a, sin))
    axis = 4 if attribute(call.node, "rotary_interleaved") else 3
    stacked = op.Concat(*(op.Unsqueeze(part, [axis]) for part in pair), axis=axis)
    rotated = op.Reshape(stacked, [0, 0, 0, turned])
    if turned == width:
        return rotated
    return op.Concat(rotated, op.Slice(x, [turned], [width], [3]), axis=3)


def _group_query(node: NodeProto, types: Types, opset: int) -> Nodes:
    settings = "num_heads kv_num_heads scale softcap local_window_size smooth_softmax"
    call = _Call(node, types, 12, f"{settings} do_rotary rotary_interleaved")
    op, heads, groups = call.op, attribute(node, "num_heads"), attribute(node, "kv_num_heads")
    query, key, value, past_key, past_value, last, total, cos, sin, ids, added, sinks = call.inputs

    width = call.shape(query)[-1] // (heads if key else heads + 2 * groups)
    if key:
        q, k, v = map(call.wide, (query, key, value))
    else:
        ends = [width * n for n in (0, heads, heads + groups, heads + 2 * groups)]
        q, k, v = (op.Slice(call.wide(query), [ends[n]], [ends[n + 1]], [2]) for n in range(3))
    q, k, v = (call.split_heads(x, n, width) for x, n in ((q, heads), (k, groups), (v, groups)))

    # A call that holds all the tokens is a prompt, padded on the right. Any other follows a cache.
    new = call.size(q, 2)
    total = op.Reshape(op.Cast(total, to=TensorProto.INT64), op.Shape(0))
    lengths = op.Reshape(op.Add(op.Cast(last, to=TensorProto.INT64), 1), [-1, 1, 1, 1])
    cached = op.Where(op.Equal(new, total), 0, op.Sub(lengths, new))
    positions = op.Add(call.count(new, 2), cached)
    if attribute(node, "do_rotary"):
        at = op.Unsqueeze(ids, [1]) if ids else op.Squeeze(positions, [3])
        cos, sin, turned = (
            op.Gather(call.wide(cos), at),
            op.Gather(call.wide(sin), at),
            2 * call.shape(cos)[1],
        )
        q, k = (_rotate(call, x, width, cos, sin, turned) for x in (q, k))

    # The new cache is each sequence's old tokens, then its new ones, then zeros.
    room = call.size(past_key, 2) if past_key else op.Identity(0)
    keys = call.count(op.Max(room, total), 3)
    source = op.Where(op.Less(keys, cached), keys, op.Add(room, op.Min(op.Sub(keys, cached), new)))
    rows = op.Expand(op.Transpose(source, perm=[0, 1, 3, 2]), [1, groups, 1, width])
    present, repeated = [], []
    for past, x in (past_key, k), (past_value, v):
        pool = op.Concat(call.wide(past), x, axis=2) if past else x
        present.append(op.GatherElements(op.Pad(pool, [0] * 6 + [1, 0]), rows, axis=2))
        repeated.append(op.Gather(present[-1], [h * groups // heads for h in range(heads)], axis=1))

    scores = call.scores(q, repeated[0], width)
    if cap := attribute(node, "softcap"):
        scores = op.Mul(op.Tanh(op.Div(scores, cap)), cap)
    if added:
        scores = op.Add(scores, op.Gather(call.wide(added), _within(call, keys, added), axis=3))
    visible = op.And(op.LessOrEqual(keys, positions), op.Less(keys, lengths))
    if (window := attribute(node, "local_window_size", -1)) >= 0:
        visible = op.And(visible, op.Greater(keys, op.Sub(positions, window)))
    scores = op.Where(visible, scores, -math.inf)

    if sinks or attribute(node, "smooth_softmax") == 1:
        sink = op.Reshape(call.wide(sinks), [1, -1, 1, 1]) if sinks else 0.0
        highest = op.ReduceMax(scores, [3]) if opset >= 18 else op.ReduceMax(scores, axes=[3])
        peak = op.Max(highest, sink)
        terms = op.Exp(op.Sub(scores, peak))
        weights = op.Div(terms, op.Add(op.ReduceSum(terms, [3]), op.Exp(op.Sub(sink, peak))))
    else:
        weights = op.Softmax(scores, axis=-1)
        weights = op.Where(op.IsNaN(weights), 0.0, weights) if window >= 0 else weights
    return call.finish(weights, repeated[1], heads * width, *present)


def _within(call: _Call, keys: str, bias: str) -> str:
    """A bias covers the keys in use, and a cache may have room for more."""
    return call.op.Min(call.op.Reshape(keys, [-1]), call.op.Sub(call.size(bias, 3), 1))


_OF_ONNX_RUNTIME = {"MultiHeadAttention": _multi_head, "GroupQueryAttention": _group_query}


def spelled_out(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    def spell(node: NodeProto, types: Types) -> Nodes | None:
        if node.domain in ("", "ai.onnx"):
            return _by_definition(node, types, opset) if node.op_type == "Attention" else None
        rule = _OF_ONNX_RUNTIME.get(node.op_type) if node.domain == "com.microsoft" else None
        has_ranks = all(types[name].HasField("shape") for name in node.input if name)
        return rule(node, types, opset) if rule and has_ranks else None

    # ONNX infers no types past one of ONNX Runtime's ops, so each round may reach one more layer.
    while True:
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        if not apply(spell, model.graph):
            return model

"""Where torch-mlir computes something else than ONNX specifies, nodes that spell the op otherwise.

As for PyTorch's ops in `corrections`, a rule sees one node, and returns others or None.
"""

import math
import re

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from .console import ExportError
from .onnx_builder import Nodes, Rule, Types, apply, attribute

_FLOATS = TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE
_LONG_UNSIGNED = TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64
_READ_AS_SIGNED = "Abs", "Clip", "Div", "Mod"
_SUMS = (
    *("CumSum", "Mean", "Softmax", "LogSoftmax", "InstanceNormalization", "LpNormalization"),
    *("AveragePool", "GlobalAveragePool", "LpPool", "GlobalLpPool"),
    *("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMean", "ReduceProd"),
    *("ReduceSum", "ReduceSumSquare"),
)

# The type in which an op on a narrower one is computed.
_WIDER = {
    **{(op, half): TensorProto.FLOAT for op in _SUMS for half in _FLOATS[:2]},
    **{(op, TensorProto.UINT8): TensorProto.INT64 for op in _READ_AS_SIGNED},
    ("MaxPool", TensorProto.UINT8): TensorProto.FLOAT,
}


def _rewired(node: NodeProto, inputs: list[str], outputs: list[str]) -> NodeProto:
    while inputs and not inputs[-1]:  # Optional, and absent.
        inputs = inputs[:-1]
    copy = helper.make_node(node.op_type, inputs, outputs, node.name)
    copy.attribute.extend(node.attribute)
    return copy


def _spell(node: NodeProto, text: str) -> Nodes:
    """Parses a node from each line. x0, x1 and so on are the inputs of `node`, y0... its outputs.

    An op named `Same` is `node` again, with its attributes.
    """

    def rename(name: str) -> str:
        if given := re.fullmatch(r"([xy])(\d)", name):
            return dict(enumerate(node.input if given[1] == "x" else node.output)).get(
                int(given[2]), ""
            )
        return f"{node.output[0]}/{name}"

    nodes = []
    for line in map(onnx.parser.parse_node, text.strip().splitlines()):
        inputs, outputs = list(map(rename, line.input)), list(map(rename, line.output))
        line.name = node.name
        nodes.append(_rewired(node if line.op_type == "Same" else line, inputs, outputs))
    return nodes


def _widen(node: NodeProto, types: Types) -> Nodes | None:
    narrow = types[node.input[0]].elem_type
    if narrow in _LONG_UNSIGNED and node.op_type in _READ_AS_SIGNED:
        name = TensorProto.DataType.Name(narrow).lower()
        raise ExportError(f"cannot export {node.op_type} on {name}, in the node '{node.name}'")
    if not (wide := _WIDER.get((node.op_type, narrow))):
        return None
    inputs, casts = list(node.input), []
    for index, name in enumerate(node.input):
        if name in types and types[name].elem_type == narrow:
            inputs[index] = f"{node.output[0]}/wide{index}"
            casts.append(helper.make_node("Cast", [name], [inputs[index]], node.name, to=wide))
    result = f"{node.output[0]}/wide"
    back = helper.make_node("Cast", [result], node.output[:1], node.name, to=narrow)
    return [*casts, _rewired(node, inputs, [result, *node.output[1:]]), back]


def _gelu(node: NodeProto, types: Types) -> Nodes | None:
    """torch-mlir's tanh form takes pi for 3.14. Half of 1 + tanh(u) is the sigmoid of 2u."""
    if attribute(node, "approximate") != b"tanh":
        return None
    factor = math.sqrt(8 / math.pi)
    return _spell(
        node,
        f"""linear = Constant<value = float {{{factor}}}>()
            cubic = Constant<value = float {{{0.044715 * factor}}}>()
            x = Cast<to = {TensorProto.FLOAT}>(x0)
            square = Mul(x, x)
            bend = Mul(square, cubic)
            slope = Add(bend, linear)
            inner = Mul(x, slope)
            gate = Sigmoid(inner)
            y = Mul(x, gate)
            y0 = Cast<to = {types[node.input[0]].elem_type}>(y)""",
    )


def _sign(node: NodeProto, types: Types) -> Nodes | None:
    """Unlike PyTorch's, it keeps a NaN."""
    if types[node.input[0]].elem_type not in _FLOATS:
        return None
    return _spell(node, "sign = Same(x0)\n nan = IsNaN(x0)\n y0 = Where(nan, x0, sign)")


def _fmod(node: NodeProto, types: Types) -> Nodes | None:
    """torch-mlir's loses all digits once the quotient is large; its other remainder is exact."""
    if types[node.input[0]].elem_type not in _FLOATS or not attribute(node, "fmod"):
        return None
    return _spell(
        node,
        """dividend = Abs(x0)
           divisor = Abs(x1)
           rest = Mod(dividend, divisor)
           sign = Sign(x0)
           y0 = Mul(sign, rest)""",
    )


def _log_sum_exp(node: NodeProto, types: Types) -> Nodes | None:
    """Takes the greatest finite term out, so that no exponential overflows."""
    if types[node.input[0]].elem_type not in _FLOATS:
        return None
    nodes = _spell(
        node,
        """peak = Same(x0, x1)
           nothing = Sub(peak, peak)
           infinite = IsNaN(nothing)
           unit = Sign(peak)
           shift = Where(infinite, unit, peak)
           shifted = Sub(x0, shift)
           rest = Same(shifted, x1)
           offset = Same(shift, x1)
           y0 = Add(rest, offset)""",
    )
    nodes[0].op_type = nodes[-2].op_type = "ReduceMax"
    for setting in nodes[0].attribute:
        if setting.name == "keepdims":
            setting.i = 1
    return nodes


def _pooled_indices(node: NodeProto, types: Types) -> Nodes | None:
    """They count through the whole tensor, where torch-mlir's start anew in each channel."""
    if not any(node.output[1:]):
        return None
    shape = [dim.dim_value for dim in types[node.input[0]].shape.dim]
    if not all(shape) or attribute(node, "storage_order"):
        raise ExportError(f"cannot export the indices of a dynamic or column-major '{node.name}'")
    starts = np.arange(0, math.prod(shape), math.prod(shape[2:]))
    nodes = _spell(node, "y0, within = Same(x0)\n starts = Constant()\n y1 = Add(within, starts)")
    value = onnx.numpy_helper.from_array(starts.reshape(shape[:2] + [1] * (len(shape) - 2)))
    nodes[1].attribute.append(helper.make_attribute("value", value))
    return nodes


def _checked_coordinates(node: NodeProto, types: Types) -> Nodes | None:
    """Coordinates become one offset, so one that is out of range could land on another element.

    If one is, we move them all past the end, which stops the graph.
    """
    count, first = types[node.input[1]].shape.dim[-1].dim_value, attribute(node, "batch_dims", 0)
    assert isinstance(first, int)
    return _spell(
        node,
        f"""sizes = Shape<start = {first}, end = {first + count}>(x0)
            least = Neg(sizes)
            below = Less(x1, least)
            above = GreaterOrEqual(x1, sizes)
            outside = Or(below, above)
            counted = Cast<to = {TensorProto.INT64}>(outside)
            last = Constant<value = int64[1] {{-1}}>()
            total = ReduceSum(counted, last)
            bad = Cast<to = {TensorProto.BOOL}>(total)
            end = Size(x0)
            moved = Where(bad, end, x1)
            y0 = Same(x0, moved{", x2" if node.op_type == "ScatterND" else ""})""",
    )


_RULES: dict[str, Rule] = {
    "GatherND": _checked_coordinates,
    "Gelu": _gelu,
    "MaxPool": _pooled_indices,
    "Mod": _fmod,
    "ReduceLogSumExp": _log_sum_exp,
    "ScatterND": _checked_coordinates,
    "Sign": _sign,
}


def corrected(model: onnx.ModelProto, weights: set[str]) -> onnx.ModelProto:
    """Also infers the types of all values. The inputs named in `weights` are constant."""
    # Coordinates that follow from sizes alone, as a mask's do, stay as plain as they are.
    from_data = {value.name for value in model.graph.input} - weights
    for node in model.graph.node:
        if node.op_type not in ("Shape", "Size") and from_data.intersection(node.input):
            from_data.update(node.output)

    def respell(node: NodeProto, types: Types) -> Nodes | None:
        rule = _RULES.get(node.op_type)
        if not rule or (rule is _checked_coordinates and node.input[1] not in from_data):
            return None
        return rule(node, types)

    # Widening comes first, since a rule's own nodes need it too.
    for rule in _widen, respell:
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        apply(rule, model.graph)
    return onnx.shape_inference.infer_shapes(model, data_prop=True)

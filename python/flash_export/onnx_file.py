"""ONNX models, imported by torch-mlir and run by ONNX Runtime."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.reference
import onnxruntime
import onnxscript.optimizer
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors
from torch_mlir import ir
from torch_mlir.dialects import arith
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras import onnx_importer

from . import onnx_attention, onnx_corrections
from .assertions import Condition
from .console import say, summarise
from .declared import Declared, make_samples, to_numpy, to_torch
from .lowering import lower, run_passes
from .model import Tensors
from .options import Options
from .weights import Weights

# torch-mlir's conversions are written for the newer forms of ONNX's ops.
_OLDEST_OPSET = 17

# A constant of more elements than this is taken for a weight, on which no shape depends.
_FOLDED_ELEMENTS = 8192

_WEIGHT_TYPES = "FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "BOOL", "INT8", "UINT8", "INT32", "INT64"


def _is_weight(tensor: TensorProto) -> bool:
    is_plain = TensorProto.DataType.Name(tensor.data_type) in _WEIGHT_TYPES
    return is_plain and math.prod(tensor.dims) > _FOLDED_ELEMENTS


def _read(tensor: TensorProto, folder: Path) -> NDArray[Any]:
    if onnx.external_data_helper.uses_external_data(tensor):
        # It is read into this copy. Protobuf would not free it from the model.
        tensor = TensorProto.FromString(tensor.SerializeToString())
    return np.ascontiguousarray(onnx.numpy_helper.to_array(tensor, str(folder)))


def _set_weights_aside(graph: onnx.GraphProto) -> list[TensorProto]:
    """Makes inputs of the large initializers, until the graph is in linalg.

    ONNX's tools copy a model and stop at 2 GB, and torch-mlir copies each constant several times.
    """
    weights = list(filter(_is_weight, graph.initializer))
    names = {tensor.name for tensor in graph.initializer}
    for field, gone in (graph.input, names), (graph.initializer, {w.name for w in weights}):
        for index in reversed(range(len(field))):
            if field[index].name in gone:
                del field[index]
    graph.input.extend(helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in weights)
    return weights


def _put_weights_back(module: ir.Module, arrays: dict[str, NDArray[Any]], weights: Weights) -> None:
    main = ir.SymbolTable(module.operation)["main"]
    body, kept = main.entry_block, len(main.type.inputs) - len(arrays)
    with module.context, ir.Location.unknown(), ir.InsertionPoint.at_block_begin(body):
        for name, array in arrays.items():
            argument = body.arguments[kept]
            value = weights.add(name, array, argument.type)
            argument.replace_all_uses_with(arith.ConstantOp(argument.type, value).result)
            body.erase_argument(kept)
        signature = ir.FunctionType.get(main.type.inputs[:kept], main.type.results)
        main.function_type = ir.TypeAttr.get(signature)


def _convert(proto: onnx.ModelProto, folder: Path, weights: Weights) -> ir.Module:
    """Consumes `proto`, whose tensors may lie in files in `folder`."""
    large = _set_weights_aside(proto.graph)
    onnx.load_external_data_for_model(proto, str(folder))
    module = lower(_import(proto, {tensor.name for tensor in large}))
    _put_weights_back(module, {tensor.name: _read(tensor, folder) for tensor in large}, weights)
    return module


def _import(proto: onnx.ModelProto, weights: set[str]) -> ir.Module:
    opset = next(entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx"))
    if opset < _OLDEST_OPSET:
        proto = onnx.version_converter.convert_version(proto, _OLDEST_OPSET)
    # Folding the arithmetic on shapes carries the inputs' sizes through the whole graph.
    proto = onnxscript.optimizer.optimize(proto)
    proto = onnxscript.optimizer.optimize(
        onnx_attention.spelled_out(proto, max(opset, _OLDEST_OPSET))
    )
    proto = onnx_corrections.corrected(proto, weights)

    proto.graph.name = "main"
    context = ir.Context()
    torch_dialect.register_dialect(context)
    info = onnx_importer.ModelInfo(proto)
    module = info.create_module(context=context)
    onnx_importer.NodeImporter.define_function(info.main_graph, module.operation).import_all()
    run_passes(module, "torch-onnx-to-torch-backend-pipeline")
    return module


def _remainder(x: Any, y: Any) -> Any:
    """torch.onnx would write `x - floor(x / y) * y`, which loses the digits of a large quotient."""
    return onnxscript.opset18.Mod(x, onnxscript.opset18.CastLike(y, x))


def convert_through_onnx(program: torch.export.ExportedProgram, weights: Weights) -> ir.Module:
    remainder = torch.ops.aten.remainder
    own = dict.fromkeys([remainder.Tensor, remainder.Scalar], _remainder)
    exported = torch.onnx.export(program, custom_translation_table=own, verbose=False)
    return _convert(exported.model_proto, Path(), weights)


def _declare(value: onnx.ValueInfoProto) -> Declared:
    kind = value.type.tensor_type
    sizes = [dim.dim_value if dim.HasField("dim_value") else None for dim in kind.shape.dim]
    return Declared(value.name, sizes, helper.tensor_dtype_to_np_dtype(kind.elem_type))


def _suits_onnx_runtime(graph: onnx.GraphProto, options: Options) -> bool:
    """Its Python interface passes no bf16, and its `Attention` departs from the standard's."""
    values = *graph.input, *graph.output
    if any(value.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16 for value in values):
        return False
    is_standard = all(node.domain in ("", "ai.onnx") for node in graph.node)
    attends = any(node.op_type == "Attention" for node in graph.node)
    return bool(options.benchmark) or not (is_standard and attends)


def _start(proto: onnx.ModelProto, options: Options) -> Any:
    """Something with ONNX Runtime's method `run`. It unpacks the operands of attention in `proto`."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads or 0
    settings.log_severity_level = 4
    source: str | bytes = options.source
    if onnx_attention.unpack_operands(proto.graph):
        source, folder = proto.SerializeToString(), str(Path(options.source).parent.absolute())
        key = "session.model_external_initializers_file_folder_path"
        settings.add_session_config_entry(key, folder)
    if _suits_onnx_runtime(proto.graph, options):
        try:
            return onnxruntime.InferenceSession(source, settings)
        except (ort_errors.NotImplemented, ort_errors.Fail) as error:
            say(f"  ONNX Runtime cannot run it: {summarise(error)}")
    say("  it is run by ONNX's reference implementation")
    return onnx.reference.ReferenceEvaluator(onnx.load(options.source))


class OnnxModel:
    """A file is a program already, and has no guards."""

    def __init__(self, options: Options) -> None:
        self.conditions: list[Condition] = []
        self._proto = onnx.load(options.source, load_external_data=False)
        self._folder = Path(options.source).parent
        graph = self._proto.graph
        for value in (*graph.input, *graph.output, *graph.value_info):
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_value < 0:  # Some writers mark an open axis so.
                    dim.Clear()
        self._session = _start(self._proto, options)

        stored = {tensor.name for tensor in graph.initializer}
        values = [value for value in graph.input if value.name not in stored]
        declared = list(map(_declare, values))
        self.input_names = [value.name for value in values]
        self.samples = make_samples(declared, options)
        first = next(iter(self.samples.values()))
        for value, known, tensor in zip(values, declared, first, strict=True):
            for axis, role in known.open_axes().items():
                if role not in options.dynamic:
                    value.type.tensor_type.shape.dim[axis].dim_value = tensor.shape[axis]

    def run(self, inputs: Tensors) -> Tensors:
        feed = dict(zip(self.input_names, map(to_numpy, inputs), strict=True))
        return tuple(map(to_torch, self._session.run(None, feed)))

    def trace(self, options: Options) -> "OnnxModel":
        return self

    def to_linalg(self, weights: Weights) -> ir.Module:
        return _convert(self._proto, self._folder, weights)

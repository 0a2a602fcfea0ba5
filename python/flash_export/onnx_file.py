"""ONNX models, imported by torch-mlir and run by ONNX Runtime."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import onnxscript.optimizer
import torch
from torch_mlir import ir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras import onnx_importer

from . import onnx_corrections
from .assertions import Condition
from .console import ExportError
from .lowering import run_passes
from .model import SampleShape, Tensors, sample_shapes
from .options import Options

# torch-mlir's conversions are written for the newer forms of ONNX's ops.
_OLDEST_OPSET = 17

# An ONNX file does not say how large its vocabulary is, so made-up tokens stay below this.
_SMALL_VOCABULARY = 100


def _import(proto: onnx.ModelProto) -> ir.Module:
    opset = next(entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx"))
    if opset < _OLDEST_OPSET:
        proto = onnx.version_converter.convert_version(proto, _OLDEST_OPSET)
    proto = onnx_corrections.corrected(proto)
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


def import_through_onnx(program: torch.export.ExportedProgram) -> ir.Module:
    remainder = torch.ops.aten.remainder
    own = dict.fromkeys([remainder.Tensor, remainder.Scalar], _remainder)
    exported = torch.onnx.export(program, custom_translation_table=own, verbose=False)
    return _import(exported.model_proto)


def _open_axes(value: onnx.ValueInfoProto) -> dict[int, str]:
    """An open first axis is taken for the batch, and any other for the length."""
    dims = enumerate(value.type.tensor_type.shape.dim)
    return {
        axis: "length" if axis else "batch" for axis, dim in dims if not dim.HasField("dim_value")
    }


def _make_up(value: onnx.ValueInfoProto, shape: SampleShape) -> torch.Tensor:
    sizes = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
    for axis, role in _open_axes(value).items():
        sizes[axis] = getattr(shape, role)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    if "mask" in value.name and len(sizes) == 2:
        data = SampleShape(sizes[0], sizes[1], shape.padding, shape.lengths).mask()
    elif np.issubdtype(dtype, np.floating):
        data = torch.randn(sizes)
    elif "position" in value.name and sizes:
        data = torch.arange(sizes[-1]).expand(sizes)
    else:
        data = torch.randint(1 if "type" in value.name else _SMALL_VOCABULARY, sizes)
    return torch.from_numpy(data.numpy().astype(dtype, order="C"))


def _read(path: Path) -> torch.Tensor:
    try:
        return torch.from_numpy(np.load(path))
    except (ValueError, TypeError, EOFError) as error:
        raise ExportError(f"{path}: not a readable .npy file: {error}") from error


class OnnxModel:
    """A file is a program already, and has no guards."""

    def __init__(self, options: Options) -> None:
        self.conditions: list[Condition] = []
        self._proto = onnx.load(options.source)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = options.threads or 0
        self._session = onnxruntime.InferenceSession(options.source, settings)
        self.input_names = [value.name for value in self._session.get_inputs()]
        values = [value for value in self._proto.graph.input if value.name in self.input_names]

        self.samples: dict[str, Tensors]
        if not options.input:
            self.samples = {
                name: tuple(_make_up(value, shape) for value in values)
                for name, shape in sample_shapes(options).items()
            }
        elif len(options.input) == len(values):
            self.samples = {"given": tuple(_read(path) for path in options.input)}
        else:
            raise ExportError(
                f"{options.source} takes {len(values)} inputs ({', '.join(self.input_names)}), "
                f"but --input gives {len(options.input)}"
            )

        for value, tensor in zip(values, next(iter(self.samples.values())), strict=True):
            for axis, role in _open_axes(value).items():
                if role not in options.dynamic:
                    value.type.tensor_type.shape.dim[axis].dim_value = tensor.shape[axis]

    def run(self, inputs: Tensors) -> Tensors:
        feed = {name: x.numpy() for name, x in zip(self.input_names, inputs, strict=True)}
        return tuple(map(torch.from_numpy, self._session.run(None, feed)))

    def trace(self, options: Options) -> "OnnxModel":
        return self

    def to_torch_dialect(self) -> ir.Module:
        # Folding the arithmetic on shapes carries the sizes fixed above through the whole graph.
        return _import(onnxscript.optimizer.optimize(self._proto))

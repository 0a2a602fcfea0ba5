"""PyTorch modules: loading one from a file, and importing it through torch.export."""

import math
import re
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch_mlir import ir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras import fx_importer
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

from .console import ExportError
from .lowering import run_passes
from .model import DTYPES, Tensors
from .options import Options


class _Weights(fx_importer.FxImporterHooks):
    """Imports a tensor as a view of its memory; the default copies it through a Python list."""

    def __init__(self) -> None:
        # Tied weights are stored once. Holding the tensor keeps its address from being reused.
        self._seen: dict[tuple[Any, ...], tuple[torch.Tensor, ir.Attribute]] = {}

    def resolve_literal(self, importer: Any, literal: Any, info: Any = None) -> ir.Value | None:
        if not isinstance(literal, torch.Tensor) or literal.numel() <= 1:
            return None
        key = (literal.data_ptr(), literal.dtype, literal.shape, literal.stride())
        if key not in self._seen:
            data = literal.detach().contiguous().view(torch.uint8).numpy()
            name = f"torch_tensor_{'_'.join(map(str, literal.shape))}_{literal.dtype}"
            tensor_type = fx_importer.create_mlir_tensor_type(literal)
            resource = ir.DenseResourceElementsAttr.get_from_buffer(
                data, name, tensor_type, alignment=literal.element_size()
            )
            self._seen[key] = literal, resource
        return ir.Operation.create(
            "torch.vtensor.literal",
            results=[importer._cc.tensor_to_vtensor_type(literal)],
            attributes={"value": self._seen[key][1]},
        ).result


class _Locations(fx_importer.ContextCache):
    """Locates an op by its submodule and its line, in place of a call stack of absolute paths."""

    def get_node_location(self, node: torch.fx.Node) -> ir.Location:
        frames = re.findall(r'File "([^"]+)", line (\d+),', node.meta.get("stack_trace") or "")
        if not frames:
            return ir.Location.unknown(self._c)
        path, line = frames[-1]
        _, installed, within = path.rpartition("site-packages/")
        place = ir.Location.file(within if installed else Path(path).name, int(line), 0, self._c)
        submodules = [name for name, _ in node.meta.get("nn_module_stack", {}).values() if name]
        return ir.Location.name(submodules[-1], place, self._c) if submodules else place


def _kth_value(x: torch.Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Tensors:
    picked = tuple(part.narrow(dim, k - 1, 1) for part in torch.sort(x, dim))
    return picked if keepdim else tuple(part.squeeze(dim) for part in picked)


def _gelu(x: torch.Tensor, approximate: str = "none") -> Any:
    if approximate == "none":
        return NotImplemented
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    inner = math.sqrt(2 / math.pi) * (wide + 0.044715 * wide * wide * wide)
    return (0.5 * wide * (1 + torch.tanh(inner))).to(x.dtype)


_DECOMPOSITIONS = {
    # Spares us a rewrite of tm_tensor.topk.
    torch.ops.aten.kthvalue.default: _kth_value,
    # torch-mlir's tanh form takes pi for 3.14, which costs a model 1e-4.
    torch.ops.aten.gelu.default: _gelu,
}


@dataclass
class TorchModel:
    module: torch.nn.Module
    samples: dict[str, Tensors]
    input_names: list[str]
    dynamic_shapes: Any = None
    keep_sdpa: bool = False

    def run(self, inputs: Tensors) -> Tensors:
        with torch.no_grad():
            leaves = tree_leaves(self.module(*inputs))
        return tuple(leaf for leaf in leaves if isinstance(leaf, torch.Tensor))

    def trace(self) -> torch.export.ExportedProgram:
        inputs = next(iter(self.samples.values()))
        with torch.no_grad():
            program = torch.export.export(self.module, inputs, dynamic_shapes=self.dynamic_shapes)
        # A decomposition may change its result's strides, which a view cannot always follow.
        for node in program.graph.find_nodes(
            op="call_function", target=torch.ops.aten.view.default
        ):
            node.target = torch.ops.aten.reshape.default
        program.graph_module.recompile()
        return program

    def to_torch_dialect(self) -> ir.Module:
        decompositions = {**get_decomposition_table(), **_DECOMPOSITIONS}
        if self.keep_sdpa:
            del decompositions[torch.ops.aten.scaled_dot_product_attention.default]
        program = self.trace().run_decompositions(decompositions)
        signature = program.graph_signature
        changed = [*signature.user_inputs_to_mutate.values(), *signature.buffers_to_mutate.values()]
        if changed:
            raise ExportError(
                f"the module changes {', '.join(changed)} in place, which a graph on tensors cannot; "
                "have it work on a clone, and return that"
            )
        # The importer looks for buffers only here, where the non-persistent ones are not.
        for name in signature.non_persistent_buffers:
            program.state_dict[name] = program.constants[name]

        context = ir.Context()
        torch_dialect.register_dialect(context)
        importer = fx_importer.FxImporter(context=context, hooks=_Weights())
        importer._cc = _Locations(context, py_attr_tracker=importer._py_attr_tracker)
        importer.import_frozen_program(program, func_name="main")
        run_passes(importer.module, "torchdynamo-export-to-torch-backend-pipeline")
        return importer.module


def load(options: Options) -> TorchModel:
    """Calls FILE.py:FACTORY, which returns (module, inputs) or (module, inputs, dynamic_shapes)."""
    file, _, name = options.source.rpartition(":")
    sys.path.insert(0, str(Path(file).resolve().parent))
    factory = runpy.run_path(file).get(name)
    if not callable(factory):
        raise ExportError(f"{file} defines no function '{name}'")
    match factory():
        case (torch.nn.Module() as module, [*inputs], *rest) if len(rest) <= 1 and all(
            isinstance(tensor, torch.Tensor) for tensor in inputs
        ):
            if options.dtype:
                dtype = DTYPES[options.dtype]
                module = module.to(dtype)
                inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
            names = [f"input {index}" for index in range(len(inputs))]
            return TorchModel(
                module.eval(),
                {"given": tuple(inputs)},
                names,
                rest[0] if rest else None,
                options.keep_sdpa,
            )
    raise ExportError(
        f"{options.source} must return a torch.nn.Module and a tuple of input tensors"
    )

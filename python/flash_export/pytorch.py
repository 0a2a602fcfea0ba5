"""PyTorch modules: loading one from a file, and tracing it with torch.export."""

import runpy
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._pytree import tree_leaves
from torch_mlir import ir
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

from . import corrections, flex, fx_import, guards, lowering, places
from .console import ExportError, summarise
from .corrections import complex_numbers
from .model import DTYPES, Tensors
from .options import Options
from .weights import Weights


def _tensors_of(result: Any) -> Tensors:
    return tuple(leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor))


@dataclass
class TorchModel:
    module: torch.nn.Module
    samples: dict[str, Tensors]
    input_names: list[str]
    dynamic_shapes: Any = None
    # Patterns of files whose branches on a size of 0 or 1 only save work.
    shortcuts: tuple[str, ...] = ()

    def run(self, inputs: Tensors) -> Tensors:
        with torch.no_grad():
            return _tensors_of(self.module(*inputs))

    def trace(self, options: Options) -> "TorchProgram":
        return TorchProgram(self, options)


def _refuse_changes_in_place(signature: torch.export.ExportGraphSignature) -> None:
    changed = [
        *signature.user_inputs_to_mutate.values(),
        *signature.buffers_to_mutate.values(),
        *signature.parameters_to_mutate.values(),
    ]
    if changed:
        raise ExportError(
            f"the module changes {', '.join(changed)} in place, which a graph on tensors cannot; "
            "have it work on a clone, and return that"
        )


def _export(model: TorchModel, inputs: Tensors) -> torch.export.ExportedProgram:
    try:
        with flex.without_block_lists():
            return torch.export.export(model.module, inputs, dynamic_shapes=model.dynamic_shapes)
    except Exception as error:
        if not (place := places.describe_raiser(error, model.module)):
            raise
        if isinstance(error, GuardOnDataDependentSymNode):
            raise ExportError(
                f"the model branches on its data {place}, but a trace follows one path; "
                "compute both sides, and choose with torch.where"
            ) from error
        raise ExportError(f"tracing the model failed {place}: {summarise(error)}") from error


def use_dense_experts(module: torch.nn.Module) -> None:
    """transformers' other ways of running a mixture of experts make shapes that depend on data."""
    for part in module.modules():
        if getattr(part, "_can_set_experts_implementation", bool)():
            part.set_experts_implementation("batched_mm")


class TorchProgram:
    """A traced module. Its eager self may differ, as by a fast path that zeroes padded rows."""

    def __init__(self, model: TorchModel, options: Options) -> None:
        inputs = next(iter(model.samples.values()))
        keep_tensors = model.module.register_forward_hook(lambda _, __, out: _tensors_of(out))
        with keep_tensors, torch.no_grad(), guards.noting_branches(model.shortcuts) as branches:
            traced = _export(model, inputs)
        # These were checked as the model ran, and torch-mlir fails some of them wrongly.
        checks = torch.ops.aten._assert_tensor_metadata.default
        for node in traced.graph.find_nodes(op="call_function", target=checks):
            traced.graph.erase_node(node)
        # A decomposition may change its result's strides, which a view cannot always follow.
        for node in traced.graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
            node.target = torch.ops.aten.reshape.default
        traced.graph_module.recompile()

        self._traced = flex.runnable(traced)
        flex.spell_out(traced.graph_module)

        self._through_onnx = options.through_onnx
        table = {} if options.through_onnx else dict(get_decomposition_table())
        if options.keep_sdpa:
            del table[torch.ops.aten.scaled_dot_product_attention.default]
        self._decomposed = traced.run_decompositions(corrections.applied_to(table, traced.graph))
        _refuse_changes_in_place(self._decomposed.graph_signature)
        complex_numbers.cancel_views(self._decomposed)
        self.conditions = guards.conditions(traced, branches)

    def run(self, inputs: Tensors) -> Tensors:
        """Uses PyTorch's own kernels, so that no decomposition vouches for itself."""
        with torch.no_grad():
            return _tensors_of(self._traced(*inputs))

    def to_linalg(self, weights: Weights) -> ir.Module:
        if self._through_onnx:
            from . import onnx_file

            return onnx_file.convert_through_onnx(self._decomposed, weights)
        return lowering.lower(fx_import.to_torch_dialect(self._decomposed, weights))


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
            use_dense_experts(module)
            names = [f"input {index}" for index in range(len(inputs))]
            # Tracing would take one tensor that is given twice for one argument.
            copies = (x.detach().clone(memory_format=torch.contiguous_format) for x in inputs)
            return TorchModel(module.eval(), {"given": tuple(copies)}, names, *rest)
    raise ExportError(
        f"{options.source} must return a torch.nn.Module and a tuple of input tensors"
    )

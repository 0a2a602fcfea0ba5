"""From PyTorch's decomposed graph to the torch dialect."""

from typing import Any

import torch
from torch_mlir import ir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras import fx_importer

from . import places
from .console import ExportError, summarise
from .lowering import run_passes
from .weights import Weights


class _Literals(fx_importer.FxImporterHooks):
    """Imports a tensor as a view of its memory; the default copies it through a Python list."""

    def __init__(self, program: torch.export.ExportedProgram, weights: Weights) -> None:
        self._weights = weights
        named = reversed((program.state_dict | program.constants).items())
        self._names = {x.data_ptr(): name for name, x in named if isinstance(x, torch.Tensor)}
        # Tied weights are stored once. Holding the tensor keeps its address from being reused.
        self._seen: dict[tuple[Any, ...], tuple[torch.Tensor, ir.Attribute]] = {}

    def resolve_literal(self, importer: Any, literal: Any, info: Any = None) -> ir.Value | None:
        if not isinstance(literal, torch.Tensor) or literal.numel() <= 1:
            return None
        key = (literal.data_ptr(), literal.dtype, literal.shape, literal.stride())
        if key not in self._seen:
            data = literal.detach().contiguous().view(torch.uint8).numpy()
            name = self._names.get(literal.data_ptr(), "constant")
            kind = fx_importer.create_mlir_tensor_type(literal)
            self._seen[key] = literal, self._weights.add(name, data, kind)
        return ir.Operation.create(
            "torch.vtensor.literal",
            results=[importer._cc.tensor_to_vtensor_type(literal)],
            attributes={"value": self._seen[key][1]},
        ).result


class _Locations(fx_importer.ContextCache):
    """Locates an op by its submodule and its line, in place of a call stack of absolute paths."""

    latest: torch.fx.Node | None = None

    def get_node_location(self, node: torch.fx.Node) -> ir.Location:
        self.latest = node
        submodule, file, line = places.locate(node)
        if not file:
            return ir.Location.unknown(self._c)
        place = ir.Location.file(file, line, 0, self._c)
        return ir.Location.name(submodule, place, self._c) if submodule else place


def _copy_listed_weights(graph: torch.fx.Graph) -> None:
    """The importer takes a weight as an argument, but not within a list, as `cat` and `index` have."""
    for weight in graph.find_nodes(op="placeholder"):
        for user in list(weight.users):
            lists = [arg for arg in user.args if isinstance(arg, list | tuple)]
            if isinstance(weight.meta.get("val"), torch.Tensor) and any(weight in x for x in lists):
                with graph.inserting_before(user):
                    copy = graph.call_function(torch.ops.aten.clone.default, (weight,))
                copy.meta = user.meta | {"val": weight.meta["val"], "tensor_meta": None}
                user.replace_input_with(weight, copy)


def _keep_assertions(graph: torch.fx.Graph) -> None:
    """The importer drops an assertion on a tensor, but keeps one on a number."""
    aten = torch.ops.aten
    for node in graph.find_nodes(op="call_function", target=aten._assert_async.msg):
        condition, message = node.args
        with graph.inserting_before(node):
            number = graph.call_function(aten._to_copy.default, (condition,), {"dtype": torch.bool})
            number.meta = node.meta | {"val": condition.meta["val"].bool()}
            truth = graph.call_function(aten.Bool.Tensor, (number,))
            truth.meta = node.meta | {"val": True}
        node.target, node.args = aten._assert_scalar.default, (truth, message)


def _name_extremes_of_sizes(graph: torch.fx.Graph) -> None:
    """The importer knows `max` and `min` of two sizes only as TorchScript's ops."""
    for function, op in (torch.sym_max, torch.ops.prim.max), (torch.sym_min, torch.ops.prim.min):
        for node in graph.find_nodes(op="call_function", target=function):
            if isinstance(node.meta["val"], torch.SymInt):
                node.target = op.int


def to_torch_dialect(program: torch.export.ExportedProgram, weights: Weights) -> ir.Module:
    """Consumes `program`."""
    # The importer looks for buffers only here, where the non-persistent ones are not.
    for name in program.graph_signature.non_persistent_buffers:
        program.state_dict[name] = program.constants[name]

    _keep_assertions(program.graph)
    _copy_listed_weights(program.graph)
    _name_extremes_of_sizes(program.graph)
    context = ir.Context()
    torch_dialect.register_dialect(context)
    importer = fx_importer.FxImporter(context=context, hooks=_Literals(program, weights))
    importer._cc = _Locations(context, py_attr_tracker=importer._py_attr_tracker)
    try:
        importer.import_frozen_program(program, func_name="main")
    except Exception as error:
        if not (node := importer._cc.latest):
            raise
        what = f"{node.target}, {places.describe(node)}"
        raise ExportError(f"torch-mlir cannot import {what}: {summarise(error)}") from error
    run_passes(importer.module, "torchdynamo-export-to-torch-backend-pipeline")
    return importer.module

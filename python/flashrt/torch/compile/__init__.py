"""torch.compile(backend="flash"): replaces the attention in Dynamo's graph, and gives it to Inductor.

trace.py      runs each node on fake tensors, to see the ATen ops that it comes to
flex.py       has flex_attention traced as its formula
mutation.py   rewrites what changes tensors in place, or fences it off
describe.py   writes the graph for the bridge, by the table in rules/
splice.py     adds what the passes made to the graph, whose other nodes stay as they are
graph.py      does all that to one graph
"""

import dataclasses
import inspect
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._inductor.exc import InductorError
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from ...bridge import passes
from ...bridge.options import Options
from ...bridge.report import Report
from .graph import rewrite

__all__ = ["backend", "explain"]


def _split(options: Mapping[str, Any] | None) -> tuple[Options, dict[str, Any]]:
    """Flash's options, and Inductor's."""
    rest = dict(options or {})
    own = Options(**{name: rest.pop(name) for name in Options.__dataclass_fields__ if name in rest})
    return own, rest


def _is_whole_call(module: fx.GraphModule) -> bool:
    """Whether the graph's results go straight to the user, and not to more of the compiled code."""
    if module.compile_subgraph_reason.graph_break:
        return False
    # Between torch.compile's wrapper and Dynamo lie the callers of the frame that is being compiled.
    inner = itertools.takewhile(lambda frame: frame.function != "compile_wrapper", inspect.stack(0))
    files = [Path(frame.filename) for frame in inner][::-1]
    callers = itertools.takewhile(lambda file: file.name != "convert_frame.py", files)
    return all(file.is_relative_to(Path(torch.__file__).parent) for file in callers)


def _fuse(module: fx.GraphModule, inputs: Sequence[Any], options: Options) -> Report:
    passes.load()
    report = Report()
    if options.padded_rows == "zero" and not _is_whole_call(module):
        options = dataclasses.replace(options, padded_rows="keep")
        report.notes.append(
            'padded_rows="zero" does not apply across a graph break, since the code after it may '
            "read padded rows; fullgraph=True shows where the graph breaks"
        )
        warnings.warn(report.notes[-1], stacklevel=1)
    try:
        report.extend(rewrite(module, inputs, options))
    except Exception as fault:
        if options.strict:
            raise
        report.notes.append(
            f"Flash left a graph as it was, because of a fault of its own: {fault!r}"
        )
        warnings.warn(report.notes[-1], stacklevel=1)
    if options.strict:
        report.require_fusion()
    return report


@contextmanager
def _sizes_from_data(allowed: bool) -> Iterator[None]:
    """The number of real tokens is such a size, which Dynamo allows only under fullgraph=True."""
    sizes = torch._guards.TracingContext.get().fake_mode.shape_env
    settings = sizes.settings
    if allowed:
        sizes.settings = dataclasses.replace(settings, allow_dynamic_output_shape_ops=True)
    try:
        yield
    finally:
        sizes.settings = settings


def backend(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """What `backend="flash"` names. docs/torch-compile.md has its options."""
    own, rest = _split(options)
    inductor = torch._TorchCompileInductorWrapper(mode, rest, None)
    graphs = {part: part.graph for part in module.modules() if isinstance(part, fx.GraphModule)}
    report = _fuse(module, inputs, own)
    try:
        with _sizes_from_data(own.padded_rows == "zero"):
            return inductor(module, inputs)
    except (InductorError, GuardOnDataDependentSymNode) as fault:
        if own.strict or not report.fused:
            raise
        warnings.warn(
            f"Flash left a graph as it was, since Inductor refused the fused one: {fault!r}",
            stacklevel=1,
        )
    for part, graph in graphs.items():
        part.graph = graph
    return inductor(module, inputs)


def explain(
    model: Callable[..., Any],
    /,
    *inputs: Any,
    options: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Report:
    """`flashrt.torch.explain`."""
    own, report, graphs = _split(options)[0], Report(), []

    def observe(module: fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
        report.extend(_fuse(module, examples, dataclasses.replace(own, strict=False)))
        graphs.append(module)
        return module.forward

    torch.compile(model, backend=observe, dynamic=False, isolate_recompiles=True)(
        *inputs, **keywords
    )
    if not graphs:
        report.notes.append(
            "Dynamo captured no graph. Call a layer of torch.nn from a function or module of your own."
        )
    return report

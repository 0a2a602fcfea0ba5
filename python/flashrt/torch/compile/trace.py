"""Runs one of Dynamo's nodes on its fake tensors, and records the functional ATen ops that it calls."""

import operator
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from .fast_paths import FAST_PATHS

aten = torch.ops.aten

# How to put a view's new contents back into what it views.
_SCATTERS = {
    aten.slice: aten.slice_scatter,
    aten.select: aten.select_scatter,
    **dict.fromkeys(
        [aten.alias, aten.view, aten._unsafe_view, aten.squeeze, aten.unsqueeze],
        lambda whole, part, *_: aten._unsafe_view(
            aten.clone(part, memory_format=torch.contiguous_format), whole.shape
        ),
    ),
}


def example(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def tensors_in(item: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(item) if isinstance(leaf, torch.Tensor)]


def is_plain(item: Any) -> bool:
    """Not a subclass, a sparse or nested tensor, or one that vmap or grad has wrapped."""
    return type(item) is FakeTensor and item.layout == torch.strided and not item.is_nested


def memory_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


def is_getitem(node: fx.Node) -> bool:
    """Of one of a node's several results, and not of a tensor."""
    source = node.args[0] if node.target is operator.getitem else None
    return (
        isinstance(source, fx.Node)
        and isinstance(example(source), (tuple, list))
        and isinstance(node.args[1], int)
    )


class Step(NamedTuple):
    op: torch._ops.OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


@dataclass
class Trace:
    inputs: dict[fx.Node, torch.Tensor]
    steps: list[Step] = field(default_factory=list)
    written: list[fx.Node] = field(default_factory=list)  # The inputs that it changes in place.
    result: Any = None
    records: bool = False  # Whether autograd is on where the node runs.


class _Recorder(TorchDispatchMode):
    """Records a change in place as its functional form, and has later steps read the result.

    PyTorch's functionalization would do that, but it makes symbolic sizes static as it goes.
    """

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace
        self._views: dict[int, Step] = {}
        self._contents: dict[int, torch.Tensor | None] = {}  # Of changed tensors; None if unknown.

    def current(self, item: Any) -> Any:
        def find(tensor: torch.Tensor) -> torch.Tensor:
            if (found := self._contents.get(id(tensor), tensor)) is None:
                raise NotImplementedError("a tensor was changed through another view of its memory")
            return found

        return pytree.tree_map_only(torch.Tensor, find, item) if self._contents else item

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op._schema.is_mutable:
            return self._change(op, args, kwargs)
        result = op(*args, **kwargs)
        if tensors_in(result):
            self._trace.steps.append(Step(op, self.current(args), self.current(kwargs), result))
        if op.overloadpacket in _SCATTERS:
            self._views[id(result)] = Step(op, args, kwargs, result)
        return result

    def _change(self, op: Any, args: Any, kwargs: Any) -> torch.Tensor:
        name, tensor = op.overloadpacket.__name__, args[0]
        if not name.endswith("_") or sum(x.is_write for x in op._schema.arguments) != 1:
            raise NotImplementedError(f"{op} has no functional form")
        memory = memory_of(tensor)
        inputs = self._trace.inputs.items()
        if written := [node for node, x in inputs if memory_of(x) == memory]:
            self._trace.written = list(dict.fromkeys(self._trace.written + written))
            return tensor

        with self:
            new = getattr(getattr(torch.ops, op.namespace), name[:-1])(*args, **kwargs)
            changed = {id(tensor): aten._to_copy(new, dtype=tensor.dtype)}
            while view := self._views.get(id(tensor)):
                part, tensor = changed[id(tensor)], view.args[0]
                changed[id(tensor)] = _SCATTERS[view.op.overloadpacket](
                    tensor, part, *view.args[1:]
                )
        made = (x for step in self._trace.steps for x in tensors_in(step.result))
        self._contents |= {id(x): None for x in made if memory_of(x) == memory} | changed
        return args[0]


def function_of(node: fx.Node) -> Callable[..., Any]:
    if isinstance(name := node.target, str):
        return lambda subject, *args, **kwargs: getattr(subject, name)(*args, **kwargs)
    return FAST_PATHS.get(name, name)


def _is_traceable(node: fx.Node, has_formula: bool) -> bool:
    """The user's own functions are left alone, as is whatever makes a size out of data."""
    if node.op not in ("call_function", "call_method") or node.meta.get("unbacked_bindings"):
        return False
    is_higher_order = isinstance(node.target, torch._ops.HigherOrderOperator)
    if (is_higher_order and not has_formula) or node.target == "register_hook":
        return False
    package = (getattr(node.target, "__module__", None) or "torch").partition(".")[0]
    inputs = [*map(example, node.all_input_nodes)]
    return (
        package in ("torch", "_operator", "einops", "flashrt")
        and bool(tensors_in(example(node)) or node.target is operator.setitem)
        and all(map(is_plain, tensors_in([example(node), inputs])))
        and all(is_plain(x) or not tensors_in(x) for x in inputs)
    )


@contextmanager
def tracing(graph: fx.Graph) -> Iterator[None]:
    """Under this, scaled_dot_product_attention and dropout spell themselves out on every device."""
    owners = [x.fake_mode for node in graph.nodes if is_plain(x := example(node))]
    with ExitStack() as stack:
        for context in (
            *owners[:1],
            torch.no_grad(),
            enable_python_dispatcher(),
            sdpa_kernel(SDPBackend.MATH),
        ):
            stack.enter_context(context)
        yield


def trace_node(
    node: fx.Node, records: bool, formula: Callable[..., Any] | None = None
) -> Trace | None:
    """None unless the node is an ordinary function of ordinary tensors. Its examples do not change.

    A higher-order op needs a `formula` to stand for it.
    """
    if not _is_traceable(node, formula is not None):
        return None
    trace = Trace(
        {source: example(source) for source in node.all_input_nodes if is_plain(example(source))}
    )

    trace.records = records

    args, kwargs = fx.node.map_arg((node.args, node.kwargs), example)

    # A weight that autocast had cached would come from nowhere.
    torch.clear_autocast_cache()
    try:
        with _Recorder(trace) as recorder:
            trace.result = recorder.current((formula or function_of(node))(*args, **kwargs))
    except Exception:  # It ran for Dynamo, so it has only failed to run like this.
        return None
    return trace

"""For which sizes a traced program is right.

Tracing follows one path through the model, and PyTorch keeps what that path assumed of the dynamic
sizes as guards. We keep them too, with two corrections:

- PyTorch takes every dynamic size to be at least 2, so `if batch == 1` leaves no guard. Yet most
  programs are right for a batch of 1. So we note the model's branches ourselves, and allow a small
  size if it gives every tensor the shape that the trace predicts.
- Many guards only choose strides, which a graph on tensors does not have: `mask[:n, :n]` is
  contiguous if n is the mask's whole size, and so leaves the guard that it is not. Those are dropped.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import sympy
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils._sympy.functions import FloorDiv

from .assertions import Condition, size_symbol

Sizes = dict[sympy.Symbol, sympy.Expr]

_TORCH = Path(torch.__file__).parent
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_SQUEEZES = torch.ops.aten.squeeze, torch.ops.aten.squeeze_, torch.ops.aten.squeeze_copy


def _expression(size: Any) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.types.py_sym_types) else sympy.sympify(size)


def _negation(condition: Condition) -> Condition:
    """Is not simplified, since PyTorch's symbols claim to be positive."""
    if condition.is_Relational:
        return sympy.Rel(*condition.args, _OPPOSITES[condition.rel_op], evaluate=False)
    return sympy.Not(condition)


def _is_asked_by_model(shortcuts: tuple[str, ...]) -> bool:
    """Whether the code that compares sizes is the model's, and not that of one of PyTorch's ops."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename in (__file__, torch.__file__):
        frame = frame.f_back
    assert frame
    file = Path(frame.f_code.co_filename)
    if file.is_relative_to(_TORCH):
        return file.is_relative_to(_TORCH / "nn") or frame.f_code.co_name == "is_same_size"
    return not any(map(file.match, shortcuts))


@contextmanager
def noting_branches(shortcuts: tuple[str, ...]) -> Iterator[list[Condition]]:
    """Collects the answers that the model's Python gets to its questions about dynamic sizes.

    Files that match a pattern in `shortcuts` are known to compute the same on either side.
    """
    answers = []

    def note(question: Condition, answer: bool) -> None:
        if question.free_symbols and _is_asked_by_model(shortcuts):
            answers.append(question if answer else _negation(question))

    def decide(value: torch.SymBool) -> bool:
        question, answer = _expression(value), value.node.bool_()
        note(question, answer)
        return answer

    def noting(compare: Callable[..., Any], relation: str) -> Callable[..., Any]:
        def noted(left: torch.SymInt, right: Any) -> Any:
            answer = compare(left, right)
            # SymPy answers `size > 0` at once, so that `decide` never sees the question.
            if answer is not NotImplemented and not _expression(answer).free_symbols:
                question = sympy.Rel(*map(_expression, (left, right)), relation, evaluate=False)
                note(question, bool(_expression(answer)))
            return answer

        return noted

    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(torch.SymBool, "__bool__", decide))
        for name, relation in _COMPARISONS.items():
            noted = noting(getattr(torch.SymInt, f"__{name}__"), relation)
            patches.enter_context(mock.patch.object(torch.SymInt, f"__{name}__", noted))
        yield answers


def _is_about_strides(guard: Any) -> bool:
    """An op that finds two sizes to differ takes its general path, which suits equal ones too.

    The exceptions are an empty tensor, and `squeeze`, which gets guards of its own. So do the
    model's branches.
    """
    if isinstance(guard.expr, sympy.Ne):
        return 0 not in guard.expr.args
    return "in is_contiguous)" in str(guard.sloc)


def _unsqueezed_axes(graph: torch.fx.Graph) -> Iterator[Condition]:
    for node in graph.nodes:
        if getattr(node.target, "overloadpacket", None) in _SQUEEZES:
            shape = node.args[0].meta["val"].shape
            for axis in tree_leaves((node.args[1:], node.kwargs)) or range(len(shape)):
                if shape and isinstance(shape[axis], torch.SymInt):
                    yield sympy.Ne(_expression(shape[axis]), 1)


def _shapes_hold(program: torch.export.ExportedProgram, sizes: Sizes) -> bool:
    """Whether a run at these sizes, on tensors without data, has the shapes of the trace."""

    def evaluate(size: Any) -> Any:
        return _expression(size).xreplace(sizes)

    def measure(value: Any) -> list[Any]:
        tensors = [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]
        numbers = [evaluate(value)] if isinstance(value, int | torch.SymInt) else []
        return [*numbers, *([evaluate(size) for size in tensor.shape] for tensor in tensors)]

    def resize(tensor: torch.Tensor) -> torch.Tensor:
        return torch.empty([int(evaluate(size)) for size in tensor.shape], dtype=tensor.dtype)

    traced = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")]
    run = torch.fx.Interpreter(program.graph_module, garbage_collect_values=False)
    try:
        with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
            run.run(*tree_map_only(torch.Tensor, resize, traced))
    except Exception:  # Whichever op raised it, PyTorch does not take these sizes.
        return False
    return all(
        measure(value) == measure(node.meta["val"])
        for node, value in run.env.items()
        if node.meta.get("val") is not None
    )


class _Symbols:
    """PyTorch's symbols for the dynamic sizes of a program's inputs."""

    def __init__(
        self, program: torch.export.ExportedProgram, axes: dict[Any, torch.SymInt]
    ) -> None:
        self._program = program
        self._env = env = next(iter(axes.values())).node.shape_env
        self._axes = {axis: _expression(size) for axis, size in axes.items()}
        # Each symbol in terms of an axis. A derived size is `factor * symbol + offset`.
        self._solved: Sizes = {}
        for axis, size in sorted(self._axes.items(), key=lambda pair: not pair[1].is_Symbol):
            offset, term = size.as_coeff_Add()
            factor, symbol = term.as_coeff_Mul()
            if symbol.is_Symbol:
                self._solved.setdefault(symbol, FloorDiv(axis - offset, factor))
        self._sample = {symbol: env.backed_var_to_val[symbol] for symbol in self._solved}

    def _substitute(self, guard: Condition, sizes: Sizes) -> Condition:
        """In one step, since in between SymPy would decide `size > 0` for itself."""
        current = {symbol: self._env.replace(symbol) for symbol in guard.free_symbols}
        return guard.xreplace({old: new.xreplace(sizes) for old, new in current.items()})

    def _allows(self, guards: list[Condition], sizes: Sizes) -> bool:
        try:
            return all(self._substitute(guard, sizes) for guard in guards)
        except ZeroDivisionError:
            return False

    def _trials(self, symbol: sympy.Symbol, size: sympy.Integer) -> Iterator[Sizes]:
        """The sample with one size changed; then with others too, which a guard may tie to it."""
        yield {**self._sample, symbol: size}
        others = [other for other in self._sample if other != symbol]
        fall = self._sample[symbol] - size
        # A mask is as short as it can be when the cache beside it is empty.
        for floor in (1, 0) if size else (0,):
            for moved in [*([other] for other in others), others]:
                lowered = {other: sympy.Max(self._sample[other] - fall, floor) for other in moved}
                yield {**self._sample, **lowered, symbol: size}

    def _least(self, symbol: sympy.Symbol, guards: list[Condition]) -> int:
        least, origin = self._env.var_to_range[symbol].lower, self._env.var_to_range_sloc[symbol]
        if least > 2 and all(guard.sloc != origin.lower for guard in self._env.guards):
            return least  # The user declared it.
        while least > 0:
            allowed = (one for one in self._trials(symbol, least - 1) if self._allows(guards, one))
            if not ((sizes := next(allowed, None)) and _shapes_hold(self._program, sizes)):
                break
            least -= 1
        return least

    def conditions(self, branches: list[Condition]) -> Iterator[Condition]:
        env = self._env
        guards = [guard.expr for guard in env.guards if not _is_about_strides(guard)]
        guards += [one.expr for checks in env.deferred_runtime_asserts.values() for one in checks]
        guards += [*branches, *_unsqueezed_axes(self._program.graph)]
        # What depends on the data is checked within the graph, where the data is.
        guards = [guard for guard in guards if guard.free_symbols <= env.backed_var_to_val.keys()]

        for axis, size in self._axes.items():
            yield sympy.Eq(axis, size.xreplace(self._solved))
        for symbol, size in self._solved.items():
            yield size >= self._least(symbol, guards)
            if (most := env.var_to_range[symbol].upper).is_Integer:
                yield size <= most
        for guard in guards:
            yield self._substitute(guard, self._solved)


def conditions(program: torch.export.ExportedProgram, branches: list[Condition]) -> list[Condition]:
    """What the inputs' sizes must satisfy. Decomposing adds guards, so call this after it."""
    names = program.graph_signature.user_inputs
    inputs = [node.meta["val"] for node in program.graph.nodes if node.name in names]
    axes = {
        size_symbol(index, axis): size
        for index, tensor in enumerate(inputs)
        for axis, size in enumerate(tensor.shape)
        if isinstance(size, torch.SymInt)
    }
    found = _Symbols(program, axes).conditions(branches) if axes else []
    return [condition for condition in dict.fromkeys(found) if condition != sympy.true]

"""Transforms a jaxpr while it is evaluated, so that JAX sees only ordinary operations on its tracers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
from jax.extend import core, source_info_util

from .._library import choose
from ..bridge import passes
from ..bridge.evaluator import Evaluator
from ..bridge.options import Options as SharedOptions
from ..bridge.options import card_target
from ..bridge.reader import read_back
from ..bridge.report import Miss, Report
from ..bridge.writer import Unit
from .arrays import JaxArrays, as_typed
from .describe import Description
from .dropout import is_bernoulli

Run = Callable[..., list[Any]]

# Their parameters hold closed jaxprs, which can be replaced with others of the same types.
_CONTROL_FLOW = ("scan", "while", "cond", "jit")


@dataclass(frozen=True)
class Options(SharedOptions):
    dropout: str = "jax"

    def __post_init__(self) -> None:
        super().__post_init__()
        choose("dropout", self.dropout, ("jax", "kernel"))


def _target() -> str | None:
    device = jax.devices()[0]
    if device.platform == "cpu":
        return "cpu"
    is_nvidia = device.platform == "gpu" and "cuda" in device.client.platform_version.lower()
    return card_target(*map(int, device.compute_capability.split("."))) if is_nvidia else None


def _evaluate(
    jaxpr: core.Jaxpr, consts: Sequence[Any], args: Sequence[Any], bind: Callable[..., list[Any]]
) -> list[Any]:
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for equation in jaxpr.eqns:
        values.update(
            zip(equation.outvars, bind(equation, [*map(read, equation.invars)]), strict=True)
        )
    return [*map(read, jaxpr.outvars)]


def _bind(equation: core.JaxprEqn, args: Sequence[Any], **changes: Any) -> list[Any]:
    """The equation's own primitive, at its own place in the source."""
    source = equation.source_info
    stack = source_info_util.current_name_stack() + source.name_stack
    with source_info_util.user_context(source.traceback, name_stack=stack), equation.ctx.manager:
        params = equation.primitive.get_bind_params(equation.params | changes)
        results = equation.primitive.bind(*args, **params)
    return results if equation.primitive.multiple_results else [results]


def _is_plain_call(equation: core.JaxprEqn) -> bool:
    """A jit that places nothing on devices, as those inside jax.numpy are."""
    if equation.primitive.name != "jit" or is_bernoulli(equation):
        return False
    placements = (*equation.params["in_shardings"], *equation.params["out_shardings"])
    return not any(isinstance(x, jax.sharding.Sharding) for x in placements)


def _inline(equation: core.JaxprEqn, args: Sequence[Any]) -> list[Any]:
    if not _is_plain_call(equation):
        return _bind(equation, args)
    callee = equation.params["jaxpr"]
    stack = source_info_util.current_name_stack() + equation.source_info.name_stack
    with source_info_util.set_name_stack(stack):
        return _evaluate(callee.jaxpr, callee.consts, args, _inline)


def _in_jaxs_terms(miss: Miss) -> Miss:
    """The passes give remedies for an exported graph. The scopes in a location tell of autodiff."""
    signs = "query-by-key", "gradient", "just the keys"
    if "jvp(" in miss.location and any(x in miss.reason for x in signs):
        why = "it has been differentiated, and its derivative reads the probabilities; "
        return replace(miss, reason=why + "write jax.grad(fuse(f)), not fuse(jax.grad(f))")
    if "dropout" in miss.reason:
        why = "its probabilities are multiplied by a mask or by dropout; mask the scores instead, "
        return replace(miss, reason=why + "or let the kernel draw with dropout='kernel'")
    return miss


def _revise(misses: Sequence[Miss]) -> list[Miss]:
    """The derivative of a softmax holds a sum that looks like another, at the same place."""
    taken = {x.location.rpartition(" at ")[2] for x in misses if x.may_be_attention}
    return [
        _in_jaxs_terms(x)
        for x in misses
        if x.may_be_attention
        or "jvp(" not in x.location
        or x.location.rpartition(" at ")[2] not in taken
    ]


class _Program:
    def __init__(self, target: str, marks_dropout: bool, report: Report) -> None:
        self._marks_dropout = marks_dropout
        self._scopes = ""  # Those of the loops and the like around the jaxpr that is being run.
        self._goal, self._report = passes.Goal(target, keeps_gradients=True), report

    def run(self, jaxpr: core.Jaxpr, consts: Sequence[Any], args: Sequence[Any]) -> list[Any]:
        flat = jax.make_jaxpr(lambda: _evaluate(jaxpr, consts, args, _inline))()
        description, body, report = passes.transform(
            lambda unfit: Description(flat, unfit, self._marks_dropout, self._scopes),
            self._goal,
            lambda op: None,
        )
        report.left_alone = _revise(report.left_alone)
        self._report.extend(report)
        if not report.fused:
            return _evaluate(flat.jaxpr, flat.consts, [], self._bind)

        is_wide = jax.config.jax_enable_x64

        def keep(unit: Unit, inputs: Mapping[int, Any]) -> list[Any]:
            if not isinstance(equation := unit.node, core.JaxprEqn):
                return [unit.node]
            operands = [
                x.val
                if isinstance(x, core.Literal)
                else as_typed(inputs[description.values[x].number], x.aval)
                for x in equation.invars
            ]
            with jax.enable_x64(is_wide):  # The user's rules may be traced only now.
                return self._bind(equation, operands)

        writer = description.writer
        with jax.enable_x64():
            results = iter(
                read_back(writer, body, Evaluator(writer, JaxArrays()), description.arguments, keep)
            )
        return [
            x.val if isinstance(x, core.Literal) else as_typed(next(results), x.aval)
            for x in flat.jaxpr.outvars
        ]

    def _function(self, jaxpr: core.Jaxpr, consts: Sequence[Any] = ()) -> Run:
        return lambda *args: self.run(jaxpr, consts, args)

    def _rewritten(self, item: Any) -> Any:
        if isinstance(item, core.ClosedJaxpr):
            return jax.make_jaxpr(self._function(item.jaxpr, item.consts))(*item.in_avals)
        return tuple(map(self._rewritten, item)) if type(item) is tuple else item

    def _report_closed(self, body: core.ClosedJaxpr) -> None:
        if " exp" not in str(body):
            return
        inner = _Program(self._goal.target, self._marks_dropout, Report())
        inner._rewritten(body)
        why = "it is in a function with a derivative of its own"
        self._report.left_alone += [Miss(row.location, why) for row in inner._report.fused]

    def _bind(self, equation: core.JaxprEqn, args: Sequence[Any]) -> list[Any]:
        outer = self._scopes
        self._scopes += f"/{equation.source_info.name_stack}"
        results = self._bind_fused(equation, args)
        self._scopes = outer
        return results

    def _bind_fused(self, equation: core.JaxprEqn, args: Sequence[Any]) -> list[Any]:
        """Bodies are fused too, but for those of functions with a derivative of the user's own."""
        name, params = equation.primitive.name, equation.params
        if name in _CONTROL_FLOW and not is_bernoulli(equation):
            return _bind(
                equation, args, **{key: self._rewritten(item) for key, item in params.items()}
            )
        if name in ("checkpoint", "remat2"):
            settings = {key: params[key] for key in ("prevent_cse", "policy")}
            return list(jax.checkpoint(self._function(params["jaxpr"]), **settings)(*args))
        if name == "shard_map":
            settings = {key: params[key] for key in ("mesh", "in_specs", "check_vma")}
            axes = params["newly_manual_axes"]
            mapped = jax.shard_map(
                self._function(params["jaxpr"]),
                out_specs=list(params["out_specs"]),
                axis_names=axes,
                **settings,
            )
            return list(mapped(*args))
        if name.startswith("custom_") and "call_jaxpr" in params:
            self._report_closed(params["call_jaxpr"])
        return _bind(equation, args)


def call_fused(function: Callable[[], Any], options: Options, report: Report) -> Any:
    """Calls a function that has closed over its arguments, and adds to the report."""
    passes.load()
    if options.kernels == "native":
        return function()
    if not (target := _target()):
        report.left_alone.append(
            Miss("everywhere", f"Flash has no kernel for {jax.devices()[0].device_kind}")
        )
        return function()
    if options.padded_rows == "zero":
        report.notes.append(
            "padded rows are computed all the same, since no size in XLA can depend on data"
        )
    returned: list[Any] = []

    def arrays_of_result() -> list[Any]:
        leaves, structure = jax.tree.flatten(function())
        returned.extend([structure, *(None if isinstance(x, jax.Array) else x for x in leaves)])
        return [x for x in leaves if isinstance(x, jax.Array)]

    closed = jax.make_jaxpr(arrays_of_result)()
    program = _Program(target, options.dropout == "kernel", report)
    arrays = iter(program.run(closed.jaxpr, closed.consts, []))
    structure, *others = returned
    return jax.tree.unflatten(structure, [next(arrays) if x is None else x for x in others])

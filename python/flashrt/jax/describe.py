"""Describes a jaxpr to the bridge: each equation by its rule, or else as an opaque call."""

import re
from collections.abc import Collection
from typing import Any

import jax
import numpy as np
from jax.extend import core, source_info_util

from ..bridge.scalars import ORDINARY
from ..bridge.tensors import Tensors
from ..bridge.writer import Value
from .dropout import Dropouts
from .rules import RULES, type_of

_MAX_STORED = 2**24  # Elements of a constant that may be a mask.

# What may stand between a row's maximum and its stop_gradient. vmap adds transposes, and
# logsumexp a test.
_AFTER_MAXIMUM = (
    "broadcast_in_dim",
    "convert_element_type",
    "is_finite",
    "max",
    "reshape",
    "select_n",
    "squeeze",
    "transpose",
)


def _source_of(equation: core.JaxprEqn, outer: str) -> tuple[str, str, int]:
    """The named scopes, in which Flax has its modules' path, and the innermost line of the user's."""
    frame = re.match(r"(.*?):(\d+):\d+ ", source_info_util.summarize(equation.source_info))
    file, line = frame.groups() if frame else ("unknown", 0)
    scopes = [
        part
        for part in f"{outer}/{equation.source_info.name_stack}".split("/")
        if part and "->" not in part
    ]
    return ".".join(scopes), file, int(line)


def _may_be_mask(constant: Any) -> bool:
    """A NumPy array that the function holds. It is traced again if that changes, as for any constant."""
    aval = jax.typeof(constant)
    if isinstance(constant, jax.Array) or not isinstance(aval, jax.core.ShapedArray):
        return False
    return type_of(aval).element in ORDINARY and 0 < aval.size <= _MAX_STORED


class Description:
    def __init__(
        self, closed: core.ClosedJaxpr, unfit: Collection[int], marks_dropout: bool, scopes: str
    ) -> None:
        jaxpr, given = closed.jaxpr, dict(zip(closed.jaxpr.constvars, closed.consts, strict=True))
        opaque = [var for var, constant in given.items() if not _may_be_mask(constant)]
        self.arguments = [given[var] for var in opaque]
        self.writer = writer = Tensors([type_of(var.aval) for var in opaque])
        self.values: dict[Any, Value] = dict(zip(opaque, writer.arguments, strict=True))
        self._equations, self._scopes = jaxpr.eqns, scopes
        self._makers = {var: equation for equation in jaxpr.eqns for var in equation.outvars}
        self._dropouts = Dropouts(jaxpr, self._makers) if marks_dropout else None
        for var in (var for var in given if var not in self.values):
            with writer.unit(given[var]) as unit:
                self.values[var] = writer.stored(
                    type_of(var.aval), np.asarray(given[var], var.aval.dtype).tobytes()
                )
                unit.outputs = [self.values[var]]

        for place, equation in enumerate(jaxpr.eqns, 1):
            writer.at(place, *_source_of(equation, scopes))
            with writer.unit(equation) as unit:
                results = None if place in unfit else self._describe(equation, place)
                unit.outputs = [*(results or self._call(equation))]
            if place in writer.detached:  # Its ops read other values than the equation does.
                writer.units.pop()
            self.values.update(zip(equation.outvars, filter(None, unit.outputs), strict=True))
        self.text = writer.finish(
            [self.values[x] for x in jaxpr.outvars if not isinstance(x, core.Literal)]
        )

    def locate(self, place: int) -> str:
        scopes, file, line = _source_of(self._equations[place - 1], self._scopes)
        return f"{scopes} at {file}:{line}" if scopes else f"{file}:{line}"

    def _operand(self, atom: Any) -> Any:
        if not isinstance(atom, core.Literal):
            return self.values[atom]
        return self.writer.constant(np.asarray(atom.val).tolist(), type_of(atom.aval))

    def _call(self, equation: core.JaxprEqn) -> list[Value]:
        operands = [self.values[x] for x in equation.invars if not isinstance(x, core.Literal)]
        kinds = [type_of(x.aval) for x in equation.outvars]
        return self.writer.call(operands, kinds, None, *["effects"] * bool(equation.effects))

    def _describe(self, equation: core.JaxprEqn, place: int) -> list[Value] | None:
        if self._dropouts and (
            found := self._dropouts.describe(self.writer, equation, self._operand)
        ):
            return found
        if equation.primitive.name != "stop_gradient":
            return self._apply(equation, self._operand)
        if maximum := self._maximum_again(equation.invars[0], {}):
            self.writer.detached.add(place)
            return [maximum]
        return None

    def _apply(self, equation: core.JaxprEqn, operand: Any) -> list[Value] | None:
        rule = RULES.get(equation.primitive.name)
        kinds = [type_of(x.aval) for x in (*equation.outvars, *equation.invars)]
        if not rule or any(x.element not in ORDINARY or 0 in (x.shape or ()) for x in kinds):
            return None
        found = rule(self.writer, kinds[0], *map(operand, equation.invars), **equation.params)
        return [found] if isinstance(found, Value) else found

    def _is_literal(self, atom: Any) -> bool:
        """Or a broadcast one. Inside shard_map, it is first cast to vary across devices."""
        maker = None if isinstance(atom, core.Literal) else self._makers.get(atom)
        if maker is not None and maker.primitive.name in ("broadcast_in_dim", "pvary"):
            return self._is_literal(maker.invars[0])
        return isinstance(atom, core.Literal)

    def _maximum_again(self, var: Any, again: dict[int, Value | None]) -> Value | None:
        """A softmax stops the gradient of its maximum, which must still show as one."""
        maker = None if isinstance(var, core.Literal) else self._makers.get(var)
        name = maker and maker.primitive.name
        if maker is None or name not in ("reduce_max", *_AFTER_MAXIMUM):
            return None
        sources = [x for x in maker.invars if name != "reduce_max" and not self._is_literal(x)]
        for x in sources:
            again[id(x)] = again.get(id(x)) or self._maximum_again(x, again)
            if not again[id(x)]:
                return None
        found = self._apply(maker, lambda x: again.get(id(x)) or self._operand(x))
        return found[0] if found else None

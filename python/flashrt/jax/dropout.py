"""Finds dropout in a jaxpr, and describes it with the mark that lets a kernel draw instead.

    keep = jax.random.bernoulli(key, 0.9, shape)
    x * (keep / 0.9)    or    jnp.where(keep, x / 0.9, 0)

are both `x` times a constant times draws that are 0 or 1 / 0.9.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from ..bridge.scalars import FLOATS
from ..bridge.tensors import Tensors
from ..bridge.writer import Type, Value
from .rules import type_of

_VIEWS = "broadcast_in_dim", "convert_element_type", "pvary"


class _Mask(NamedTuple):
    key: Any
    keep: float  # The probability.
    factor: float  # What an element that is kept holds.


def is_bernoulli(equation: core.JaxprEqn) -> bool:
    return equation.primitive.name == "jit" and equation.params["name"] == "_bernoulli"


def _seed_from(_: Any, key: Any) -> list[Any]:
    """Under vmap there is a key for each sample, and the kernel's draws differ by sample anyway."""
    return [jax.random.bits(key.reshape(-1)[0], (2,), "uint32").astype("int64")]


class Dropouts:
    def __init__(self, jaxpr: core.Jaxpr, makers: Mapping[Any, core.JaxprEqn]) -> None:
        read = (*jaxpr.outvars, *(x for equation in jaxpr.eqns for x in equation.invars))
        self._uses = Counter(x for x in read if not isinstance(x, core.Literal))
        self._makers = makers

    def _number(self, atom: Any) -> float | None:
        """What all the elements are, if that is known."""
        if isinstance(atom, core.Literal):
            return None if type_of(atom.aval).shape else float(atom.val)
        maker = self._makers.get(atom)
        return self._number(maker.invars[0]) if maker and maker.primitive.name in _VIEWS else None

    def _mask(self, atom: Any) -> _Mask | None:
        """No other op may read the draws, for it would see others than the kernel's."""
        maker = None if isinstance(atom, core.Literal) else self._makers.get(atom)
        if not maker or self._uses[atom] != 1:
            return None
        if is_bernoulli(maker):
            keep = self._number(maker.invars[1])
            return _Mask(maker.invars[0], keep, 1) if keep and 2**-24 < keep < 1 else None
        name = maker.primitive.name
        mask = self._mask(maker.invars[0]) if name in (*_VIEWS, "mul", "div") else None
        if not mask or name in _VIEWS:
            is_exact = mask and (mask.factor == 1 or type_of(atom.aval).element in FLOATS)
            return mask if is_exact else None
        if (
            not (number := self._number(maker.invars[1]))
            or type_of(atom.aval).element not in FLOATS
        ):
            return None
        return mask._replace(factor=mask.factor * (number if name == "mul" else 1 / number))

    def describe(
        self, writer: Tensors, equation: core.JaxprEqn, operand: Callable[[Any], Value]
    ) -> list[Value] | None:
        atoms = equation.invars
        if equation.primitive.name == "mul":
            flags, x = atoms if self._mask(atoms[0]) else atoms[::-1]
        elif equation.primitive.name == "select_n" and len(atoms) == 3:
            flags, otherwise, x = atoms
            if self._number(otherwise) != 0:
                return None
        else:
            return None
        kind = type_of(equation.outvars[0].aval)
        if kind.element not in FLOATS or not (mask := self._mask(flags)):
            return None
        wide = Type("f64" if kind.element == "f64" else "f32", kind.shape)

        def draw(arrays: Any, seed: Any, kept: Any, *_: Any) -> list[Any]:
            """JAX's own draws, for dropout that no kernel takes."""
            draws = arrays.cast(kept != 0, wide.element) / mask.keep
            return [jnp.broadcast_to(draws, wide.shape)]

        (seed,) = writer.call([operand(mask.key)], [Type("i64", (2,))], _seed_from)
        mark = f"flash.dropout = {1 - mask.keep:.17e} : f32"
        # The equation can be bound again only if its description reads all of its operands.
        reads = seed, operand(flags), *(operand(atom) for atom in atoms if atom is not x)
        (draws,) = writer.call(reads, [wide], draw, mark)
        dropped = writer.apply("multiply", wide, operand(x), draws)
        factor = mask.factor * mask.keep
        return [writer.apply("multiply", kind, dropped, factor, computed_in=wide.element)]

"""The bridge's Arrays, in jax.numpy."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .attention import CAPTURE, Orders, attention, varying_like
from .rules import ELEMENTS

_DTYPES = {element: jnp.dtype(name) for name, element in ELEMENTS.items()} | {
    "index": jnp.dtype("int64")
}


def as_typed(x: Any, aval: Any) -> Any:
    """Inside shard_map, a type also says across which devices the value varies."""
    return varying_like(x, aval) if isinstance(aval, jax.core.ShapedArray) else x


def _check(message: str, holds: Any) -> None:
    if not np.all(holds):
        raise ValueError(message)


class JaxArrays:
    """Use it under `jax.enable_x64`: the passes compute positions in 64 bits, so that none wraps."""

    def size(self, x: Array, axis: int) -> int:
        return x.shape[axis]

    def choose(self, condition: bool, size: int, other: int) -> int:
        return size if condition else other

    def full(self, shape: Sequence[int], number: Any, element: str) -> Array:
        return jnp.full(shape, number, _DTYPES[element])

    def constant(self, numbers: list[Any], element: str) -> Array:
        return jnp.array(numbers, _DTYPES[element])

    def iota(self, size: int) -> Array:
        return lax.iota(_DTYPES["index"], size)

    def cast(self, x: Array, element: str) -> Array:
        return lax.convert_element_type(x, _DTYPES[element])

    def slice(self, x: Array, axis: int, start: int, size: int, step: int) -> Array:
        return lax.slice_in_dim(x, start, start + (size - 1) * step + 1, step, axis)

    def update(self, x: Array, part: Array, axis: int, start: int) -> Array:
        return lax.dynamic_update_slice_in_dim(x, part, start, axis)

    def apply(self, function: str, *operands: Array) -> Array:
        return getattr(lax if function in ("rsqrt", "erf") else jnp, function)(*operands)

    def reduce(self, function: str, x: Array, axes: Sequence[int]) -> Array:
        return getattr(jnp, function)(x, tuple(axes))

    def require(self, condition: Any, message: str, is_array: bool) -> None:
        if is_array:
            jax.debug.callback(lambda holds: _check(message, holds), condition)
        else:
            _check(message, condition)

    def index_tokens(self, valid: Array) -> Sequence[Any]:
        raise NotImplementedError("no size in XLA can depend on data")

    def attention(
        self,
        operands: Mapping[str, Array],
        settings: Mapping[str, Any],
        captures: Sequence[Array],
        orders: Orders,
    ) -> Sequence[Array]:
        numbered = {f"{CAPTURE}{number}": x for number, x in enumerate(captures)}
        return attention({**operands, **numbered}, dict(settings), orders)

    detach = staticmethod(lax.stop_gradient)
    reshape = staticmethod(jnp.reshape)
    transpose = staticmethod(jnp.transpose)
    broadcast = staticmethod(jnp.broadcast_to)
    concat = staticmethod(jnp.concatenate)
    softmax = staticmethod(jax.nn.softmax)

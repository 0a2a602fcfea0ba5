"""Flash's kernels as a differentiable JAX function. XLA's FFI hands them its buffers and its stream."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax
from jax.custom_derivatives import SymbolicZero
from jax.experimental.buffer_callback import buffer_callback

from .._buffer import Buffer, view_of
from .._context import StreamMemory
from .._operands import DIFFERENTIABLE, INCOMING, INPUTS, RESULTS
from .._problem import Problem
from ..bridge.functions import bind

Arrays = dict[str, Any]
Orders = Mapping[str, Sequence[int]]  # See Arrays.attention in the bridge.

CAPTURE = "capture"  # With its number, the name of an operand that the functions read.

_DLPACK_CPU = 1


def _axes_of(aval: Any) -> frozenset[Any]:
    return frozenset(aval.mat.varying)


def varying_like(x: Any, *avals: Any) -> Any:
    """`x`, typed as varying across the mesh's axes that any of `avals` does."""
    missing = frozenset().union(*map(_axes_of, avals)) - _axes_of(jax.typeof(x))
    return lax.pcast(x, tuple(missing), to="varying") if missing else x


class _OnXlaStream(Problem):
    def _reserve(self, size: int) -> tuple[object, int, int]:
        """A callback cannot ask XLA for memory, so a card's workspace comes from the driver's pool."""
        memory = StreamMemory(size, self._stream)
        return memory, memory.address, size


def _bind_functions(text: str, stream: int, results: Arrays, operands: Arrays) -> int:
    """Takes the captures out of the operands, and their gradients out of the results."""
    captures: list[Buffer] = []
    gradients = {}
    while (name := f"{CAPTURE}{len(captures)}") in operands:
        if f"grad_{name}" in results:
            gradients[len(captures)] = sums = view_of(name, results.pop(f"grad_{name}"), stream)
            sums.fill(0, stream)
        captures.append(view_of(name, operands.pop(name), stream))
    card = view_of("query", operands["query"], stream).card
    return bind(text, card, captures, gradients if "grad_output" in operands else None)


def _launch(
    settings: Mapping[str, Any], orders: Orders, context: Any, results: Arrays, operands: Arrays
) -> None:
    settings = dict(settings)
    if operands["query"].__dlpack_device__()[0] != _DLPACK_CPU:
        settings["stream"] = context.stream
    for arrays in operands, results:
        for name in arrays.keys() & orders.keys():
            stored = view_of(name, arrays[name], settings.get("stream", 0))
            arrays[name] = stored.transposed(np.argsort(orders[name]))
    if text := settings.get("functions"):
        settings["functions"] = _bind_functions(text, settings.get("stream", 0), results, operands)
    given = {name: item for name, item in operands.items() if name not in (*RESULTS, *INCOMING)}
    problem = _OnXlaStream(given | settings)
    for name in operands.keys() - given.keys():
        problem.read(name, operands[name])
    for name, buffer in results.items():
        problem.write(name, buffer)
    problem.run(backward="grad_output" in operands)


def _call(
    operands: Arrays,
    settings: Mapping[str, Any],
    orders: Orders,
    results: Mapping[str, ShapeDtypeStruct],
) -> Arrays:
    """XLA would copy an array to transpose it, so each crosses in the program's own layout.

    The transpositions here cancel those around the call, and the kernels follow the strides. Only
    an array whose width is not its last axis is copied, since the fast kernels need that.
    """
    orders = {
        prefix + name: order
        for name, order in orders.items()
        if order[-1] == max(order)
        for prefix in ("", "grad_")
    }

    def stored(arrays: Mapping[str, Any]) -> Arrays:
        return {n: x.transpose(orders[n]) if n in orders else x for n, x in arrays.items()}

    launch = functools.partial(_launch, settings, orders)
    shapes = jax.eval_shape(stored, dict(results))
    found = buffer_callback(launch, shapes, vmap_method="sequential")(stored(operands))
    found |= {n: found[n].transpose(np.argsort(orders[n])) for n in found if n in orders}
    return {name: varying_like(x, jax.typeof(operands["query"])) for name, x in found.items()}


def _slopes_as_bias(operands: Arrays, settings: Mapping[str, Any]) -> Arrays:
    """The kernels have no gradient for slopes, but they have one for a bias."""
    rest = dict(operands)
    queries, keys = rest["query"].shape[2], rest["key"].shape[2]
    offsets = rest.get("offsets", np.array([keys - queries if "alignment" in settings else 0]))
    behind = jnp.arange(queries)[:, None] - jnp.arange(keys)
    distances = jnp.abs(behind.astype("float32") + offsets.astype("float32")[:, None, None, None])
    rest["bias"] = rest.get("bias", 0) - rest.pop("slopes")[:, :, None, None] * distances
    return rest


def attention(operands: Arrays, settings: Arrays, orders: Orders) -> tuple[Array, Array]:
    """The output and the lse, as `flashrt.attention_with_lse` gives them."""
    if "runtime_scale" in operands:  # The kernels have no gradient for it.
        query, settings["scale"] = operands["query"], 1.0
        operands["query"] = (query * operands.pop("runtime_scale")).astype(query.dtype)
    avals = [*map(jax.typeof, operands.values())]
    operands = {name: varying_like(x, *avals) for name, x in operands.items()}

    @jax.custom_vjp
    def forward(operands: Arrays) -> tuple[Array, Array]:
        query, value = operands["query"], operands["value"]
        output = ShapeDtypeStruct((*query.shape[:-1], value.shape[-1]), query.dtype)
        found = _call(
            operands,
            settings,
            orders,
            {"output": output, "lse": ShapeDtypeStruct(query.shape[:-1], "float32")},
        )
        return found["output"], found["lse"]

    def remember(primals: Arrays) -> tuple[Any, Any]:
        operands = {name: x.value for name, x in primals.items()}
        wanted = {name: None for name, x in primals.items() if x.perturbed}
        results = forward(operands)
        return results, (operands, results, wanted)

    def backward(saved: Any, gradients: Any) -> tuple[Arrays]:
        operands, results, wanted = saved
        learned, fixed = (
            {n: x for n, x in operands.items() if (n in wanted) == truth} for truth in (True, False)
        )

        def prepare(learned: Arrays) -> Arrays:
            given = (
                _slopes_as_bias(fixed | learned, settings)
                if "slopes" in wanted
                else fixed | learned
            )
            if "sinks" in wanted:  # The kernels give each head's gradient apart.
                given["sinks"] = jnp.broadcast_to(given["sinks"], given["query"].shape[1:2])
            return given

        names = [
            name
            for name in DIFFERENTIABLE
            if name in (*INPUTS, *wanted) or (name == "bias" and "slopes" in wanted)
        ]
        names += [name for name in wanted if name.startswith(CAPTURE)]
        given = prepare(learned)
        incoming = {
            name: x
            for name, x in zip(INCOMING, gradients, strict=True)
            if not isinstance(x, SymbolicZero)
        }
        incoming.setdefault("grad_output", jnp.zeros_like(results[0]))
        shapes = {
            f"grad_{n}": ShapeDtypeStruct(
                given[n].shape, given[n].dtype if n in INPUTS else "float32"
            )
            for n in names
        }
        found = _call(
            given | dict(zip(RESULTS, results, strict=True)) | incoming, settings, orders, shapes
        )
        pull_back = jax.vjp(lambda learned: [prepare(learned)[name] for name in names], learned)[1]
        (gradients,) = pull_back(
            [found[f"grad_{name}"].astype(given[name].dtype) for name in names]
        )
        return (dict.fromkeys(operands) | gradients,)

    forward.defvjp(remember, backward, symbolic_zeros=True)
    return forward(operands)

"""Writes the StableHLO files beside it. They are the output of JAX 0.10, unedited."""

from pathlib import Path

import jax
import jax.numpy as jnp


def attention(q, k, v, lengths):
    y = jax.nn.dot_product_attention(q, k, v, is_causal=True, key_value_seq_lengths=lengths + 3)
    return jax.nn.gelu(y, approximate=False)


def control_flow(x, choices):
    def layer(x, choice):
        branches = jnp.sin, lambda x: jax.nn.dot_product_attention(x, x, x), jnp.negative
        return jax.lax.switch(choice, branches, x), x.sum()

    return jax.lax.scan(layer, x, choices)


def scatters_and_sorts(x, at):
    bytes_ = (jnp.abs(x) * 100).astype("uint8")
    return (
        x.at[:, at[0]].set(9),
        x.at[:, at].add(x[:, :3]),
        x.at[at % 3, at].max(2),
        jax.vmap(lambda row, n: row.at[n].set(5))(x, at),
        bytes_.at[0, at].max(150),
        *jax.lax.top_k(x, 2),
        jnp.argsort(x, 0),
        jnp.sort(bytes_),
    )


def heads(dtype):
    return *(jnp.zeros((2, 6, n, 8), dtype) for n in (4, 2, 2)), jnp.zeros(2, int)


for name, (function, *inputs) in {
    "attention": (attention, *heads("float32")),
    "attention_bf16": (attention, *heads("bfloat16")),
    "gradient": (jax.grad(lambda *x: attention(*x).sum(), (0, 1, 2)), *heads("float32")),
    "control_flow": (control_flow, jnp.zeros((1, 5, 2, 8)), jnp.zeros(4, int)),
    "scatters_and_sorts": (scatters_and_sorts, jnp.zeros((3, 5)), jnp.zeros(3, int)),
}.items():
    text = jax.jit(function).lower(*inputs).as_text()
    Path(__file__).with_name(f"{name}.mlir").write_text(text)

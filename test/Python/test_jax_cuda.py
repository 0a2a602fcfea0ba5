"""What flashrt.jax does on a card, under flash-sim. XLA itself runs on the CPU.

Each callback gets what XLA's CUDA backend would give it: DLPack tensors on the card, results that
hold garbage, and a stream.
"""

import ctypes
import functools
import os
import unittest
from types import SimpleNamespace
from unittest import mock

os.environ |= {"JAX_PLATFORMS": "cpu"}

import jax
import jax.numpy as jnp
import numpy as np
from flashrt.jax import attention, explain, fuse, program
from test_cuda import STREAM, OnCard, driver, setUpModule  # noqa: F401

random = np.random.default_rng(0)


def launch_on_card(launch, context, settings, orders, _, results, operands):
    driver("cuCtxSetCurrent", context)
    written = {name: OnCard(np.full_like(np.asarray(x), np.nan)) for name, x in results.items()}
    read = {name: OnCard(np.asarray(x)) for name, x in operands.items()}
    launch(settings, orders, SimpleNamespace(stream=STREAM.value), dict(written), dict(read))
    for name, x in written.items():
        np.asarray(results[name])[...] = x.fetch(STREAM)
    assert all(set(x.streams) == {STREAM.value} for x in (read["key"], *written.values()))


def masked(q, k, v, bias, lengths):
    return jax.nn.dot_product_attention(q, k, v, bias, key_value_seq_lengths=lengths)


class OnACard(unittest.TestCase):
    def setUp(self):
        driver("cuCtxGetCurrent", ctypes.byref(context := ctypes.c_void_p()))
        launch = functools.partial(launch_on_card, attention._launch, context)
        self.enterContext(mock.patch.object(attention, "_launch", launch))
        self.enterContext(mock.patch.object(program, "_target", lambda: "sm_80"))

    def inputs(self, queries, keys):
        shapes = (2, queries, 2, 64), (2, keys, 1, 64), (2, keys, 1, 64), (1, 2, queries, keys)
        arrays = (jnp.asarray(random.standard_normal(shape), "float16") for shape in shapes)
        return *arrays, jnp.int32([keys, 5])

    def assert_close(self, function, *inputs, attend=masked):
        found = function(fuse(attend, strict=True))(*inputs)
        wide = (x.astype("float32") if x.dtype == "float16" else x for x in inputs)
        for got, want in zip(*map(jax.tree.leaves, (found, function(attend)(*wide))), strict=True):
            np.testing.assert_allclose(np.float32(got), want, atol=1e-2 * np.abs(want).max())

    def test_a_training_step(self):
        def step(f):
            return jax.jit(jax.value_and_grad(lambda *x: jnp.sin(f(*x)).sum(), (0, 1, 2, 3)))

        inputs = self.inputs(9, 11)
        self.assertIn("cuda", explain(masked, *inputs).fused[0].kernel)
        self.assert_close(step, *inputs)

    def test_functions_and_the_gradient_of_their_table(self):
        def attend(q, k, v, table):
            i, j = jnp.arange(q.shape[1])[:, None], jnp.arange(k.shape[1])
            s = jnp.einsum("bihd,bjd->bhij", q, k[:, :, 0], preferred_element_type="float32") / 8
            s = 3 * jnp.tanh(s + table[:, jnp.clip(j - i, -2, 2) + 2])
            weights = jax.nn.softmax(jnp.where((j <= i) | (j % 4 == 0), s, -jnp.inf))
            return jnp.einsum("bhij,bjd->bihd", weights.astype(v.dtype), v[:, :, 0])

        def step(f):
            return jax.jit(jax.value_and_grad(lambda *x: jnp.sin(f(*x)).sum(), (0, 1, 2, 3)))

        inputs = *self.inputs(9, 11)[:3], jnp.asarray(random.standard_normal((2, 5)), "float32")
        (row,) = explain(attend, *inputs).fused
        self.assertTrue(row.score_function and row.mask_function and not row.quadratic)
        self.assert_close(step, *inputs, attend=attend)

    def test_long_keys_take_a_workspace_on_the_stream(self):
        with mock.patch.object(attention, "StreamMemory", wraps=attention.StreamMemory) as memory:
            self.assert_close(jax.jit, *self.inputs(1, 4096))
        memory.assert_called_once_with(mock.ANY, STREAM.value)

    def test_it_lowers_for_cuda(self):
        traced = jax.jit(fuse(masked)).trace(*self.inputs(9, 11))
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
        self.assertIn("xla_buffer_python_gpu_callback", text)

"""Attention as docs/semantics.md writes it, in NumPy and double precision."""

import numpy as np

RANDOM = np.random.default_rng(0)


def noise(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def attend(query, key, value, scale=None, cap=None, bias=0, visible=True, sinks=None, kept=1):
    """The output and lse of [..., heads, tokens, width] arrays. `kept` scales the probabilities."""
    group = query.shape[-3] // key.shape[-3]
    key, value = (np.repeat(x.astype(np.float64), group, -3) for x in (key, value))
    scores = query @ key.swapaxes(-1, -2) * (scale or query.shape[-1] ** -0.5)
    if cap:
        scores = cap * np.tanh(scores / cap)
    weights = np.exp(scores + bias) * visible
    total = weights.sum(-1) + (0 if sinks is None else np.exp(sinks)[:, None])
    with np.errstate(divide="ignore"):
        return (weights * kept) @ value / np.where(total, total, 1)[..., None], np.log(total)


def distances(queries, keys, offset=0):
    """How far each key lies behind each query."""
    return np.arange(queries)[:, None] + offset - np.arange(keys)


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape, f"{actual.shape} is not {expected.shape}"
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)

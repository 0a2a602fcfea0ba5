"""Runs the examples of a page of the docs against each library's convention, stated in NumPy.

Usage: libraries.py PAGE SCRATCH [FLAG-OF-FLASH-RUN...]

Each function below is named after an example, and yields its inputs, its expected results and the
options of the pipeline.
"""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

rng = np.random.default_rng(0)


def normal(*shape):
    """Numbers that f16 and bf16 hold exactly."""
    return (np.round(rng.standard_normal(shape) * 16) / 16).astype(np.float32)


def half(*arrays):
    return [array.astype(np.float16) for array in arrays]


def philox(counter, key):
    for _ in range(10):
        p0, p1 = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        words = (p1 >> 32) ^ counter[1] ^ key[0], p1, (p0 >> 32) ^ counter[3] ^ key[1], p0
        counter = [word % 2**32 for word in words]
        key = key[0] + 0x9E3779B9, key[1] + 0xBB67AE85
    return counter


def dropout(p, seed_and_offset, b, shape):
    """The factors of sequence b, as [heads, queries, keys], by the rule in docs/training.md."""
    seed, offset = (divmod(int(number), 2**32)[::-1] for number in seed_and_offset)
    key = philox([*offset, 0, 0], seed)
    factors = np.zeros(shape)
    for h, i, j in np.ndindex(shape):
        word = philox([j & ~9, i & ~8, h, b], key)[(i & 8) // 4 + (j & 8) // 8]
        factors[h, i, j] = ((word >> 16 * (j & 1)) % 2**16 >= int(p * 2**16)) / (1 - p)
    return factors


def attend(q, k, v, visible, scale=None, bias=0.0, factors=1.0):
    """One sequence, as [tokens, heads, width]. `visible` is a function of i and j."""
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = np.einsum("ihd,jhd->hij", q, k, dtype=np.float64) * (scale or q.shape[2] ** -0.5)
    weights = np.exp(scores + bias) * visible(*np.indices(scores.shape[1:]))
    mass = weights.sum(axis=2, keepdims=True)
    probabilities = weights / np.where(mass == 0, 1, mass)
    with np.errstate(divide="ignore"):
        lse = np.log(mass[..., 0])
    return np.einsum("hij,jhd->ihd", probabilities * factors, v), lse, probabilities


def attend_batch(q, k, v, visible, result=0):
    return np.stack([attend(*sequence, visible)[result] for sequence in zip(q, k, v, strict=True)])


def spans(starts):
    return [slice(*pair) for pair in itertools.pairwise(starts)]


def swap(x):
    """Between bshd and bhsd."""
    return np.ascontiguousarray(x.swapaxes(1, 2))


def flash_attention():
    q, k, v = normal(2, 9, 4, 8), normal(2, 6, 2, 8), normal(2, 6, 2, 8)
    seqlen_q, seqlen_k, window_size = 9, 6, (3, 0)

    def local(i, j):
        center = i + seqlen_k - seqlen_q
        return (center - window_size[0] <= j) & (j <= center + window_size[1])

    lse = attend_batch(q, k, v, local, result=1)
    assert np.isinf(lse[:, :, :3]).all()
    expected = [
        attend_batch(q, k, v, local),
        lse,
        np.where(np.isinf(lse), np.inf, lse),
        attend_batch(q, k, v, lambda i, j: j <= i),
    ]
    for options in ("", "withhold=grouped-heads,window"):
        yield half(q, k, v), expected, options


def transformers():
    q, k, v = (normal(2, 9, 4, 8) for _ in range(3))
    sliding_window = 4
    out = attend_batch(q, k, v, lambda i, j: (j <= i) & (j > i - sliding_window))
    yield [swap(q), swap(k), swap(v)], [swap(out)], ""


def pytorch():
    q, k, v = normal(2, 5, 4, 8), normal(2, 9, 4, 8), normal(2, 9, 4, 8)
    attn_mask = rng.random((2, 1, 5, 9)) < 0.6
    causal = attend_batch(q, k, v, lambda i, j: np.tril(np.ones((5, 9), bool))[i, j])
    masked = [attend(q[b], k[b], v[b], lambda i, j, b=b: attn_mask[b, 0, i, j])[0] for b in (0, 1)]
    yield [swap(q), swap(k), swap(v), attn_mask], [swap(causal), swap(np.stack(masked))], ""


def tgi():
    cu_seqlens = np.array([0, 8, 9, 9, 15], np.int32)
    q, k, v = normal(15, 4, 8), normal(15, 1, 8), normal(15, 1, 8)
    parts = [
        attend(q[s], k[s], v[s], lambda i, j: (i - 4 <= j) & (j <= i))[0] for s in spans(cu_seqlens)
    ]
    inputs = [*half(q, k, v, np.full_like(q, np.nan)), cu_seqlens]
    for options in ("strict=true", "withhold=grouped-heads", "withhold=kernels"):
        yield inputs, [np.concatenate(parts)], options


def xtuner():
    mask = np.array([[1, 1, 1, 1, 1, 1, 1], [0, 0, 0, 0, 0, 1, 1], [1, 1, 0, 1, 1, 1, 0]], bool)
    for sq in (7, 1, 3):
        q, k, v = normal(3, sq, 2, 8), normal(3, 7, 2, 8), normal(3, 7, 2, 8)
        out = np.zeros(q.shape)
        for b, keys in enumerate(mask):
            rows = np.ones(1, bool) if sq == 1 else keys[-sq:]
            lead = keys.sum() - rows.sum()
            real = q[b, rows], k[b, keys], v[b, keys]
            out[b, rows] = attend(*real, lambda i, j, lead=lead: j <= i + lead)[0]
        yield [q, k, v, mask], [out], ""


def colossalai():
    q_starts, k_starts = np.array([0, 2, 7, 9], np.int32), np.array([0, 5, 8, 12], np.int32)
    q, k, v, bias = normal(9, 2, 8), normal(12, 2, 8), normal(12, 2, 8), normal(3, 2, 5, 5)
    visible, terms = np.zeros((9, 12), bool), np.zeros((2, 9, 12))
    seed, factors = np.array([2**40 + 5, 2**33], np.int64), np.zeros((2, 9, 12))
    for b, (rows, columns) in enumerate(zip(spans(q_starts), spans(k_starts), strict=True)):
        height, width = visible[rows, columns].shape
        visible[rows, columns] = np.tril(np.ones((height, width), bool))
        terms[:, rows, columns] = bias[b, :, :height, :width]
        factors[:, rows, columns] = dropout(0.25, seed, b, (2, height, width))
    out = attend(q, k, v, lambda i, j: visible[i, j], scale=0.25, bias=terms, factors=factors)[0]
    yield [q, k, v, q_starts, k_starts, bias, seed], [out], ""


def paddle():
    ends = np.array([4, 10, 11], np.int64)
    q, k, v = (normal(11, 2, 8) for _ in range(3))
    hidden = np.triu(np.ones((1, 1, 6, 6), bool), 1)
    fixed_seed_offset = np.array([2024, 16], np.int64)
    out, probabilities = np.zeros((11, 2, 8)), np.zeros((3, 2, 6, 6))
    for b, s in enumerate(spans([0, *ends])):
        n = int(s.stop - s.start)
        factors = dropout(0.9, fixed_seed_offset, b, (2, n, n))
        out[s], _, weights = attend(
            q[s], k[s], v[s], lambda i, j: ~hidden[0, 0, i, j], factors=factors
        )
        probabilities[b, :, :n, :n] = np.where(factors == 0, -weights, weights)
    assert out.any()
    yield [q, k, v, ends, hidden, fixed_seed_offset], [out, probabilities], ""


def deepspeed():
    # A prompt of 69 tokens after 3 cached ones takes two atoms. The third is a step of decoding.
    atoms = np.array(
        [[0, 0, 0, 64, 3, 72, 3, 0], [0, 0, 64, 5, 3, 72, 67, 0], [0, 0, 69, 1, 2, 40, 39, 0]],
        np.int32,
    )
    pages = np.array([[6, 1, 4], [6, 1, 4], [7, 2, -1]], np.int32)
    qkv, cache = normal(70, 128), np.full((8, 32, 2, 2, 16), np.nan, np.float32)
    for page, used in {6: 32, 1: 32, 4: 8, 7: 32, 2: 8}.items():
        cache[page, :used] = normal(used, 2, 2, 16)
    out = np.zeros((70, 64))
    for atom, page_list in zip(atoms, pages, strict=True):
        first, count, page_count, total, position = atom[2:7]
        kv = np.concatenate(cache[page_list[:page_count]])[:total]
        q = qkv[first : first + count, :64].reshape(count, 4, 16)
        rows = attend(q, kv[:, 0], kv[:, 1], lambda r, j, position=position: j <= position + r)[0]
        out[first : first + count] = rows.reshape(count, 64)
    yield [*half(qkv, cache), atoms, pages], [out], ""


def main():
    page, scratch, *flags = sys.argv[1:]
    examples = re.findall(r"```mlir\n(.*?)```", Path(page).read_text(), re.DOTALL)
    libraries = [flash_attention, transformers, pytorch, tgi, xtuner, colossalai, paddle, deepspeed]
    for example, library in zip(examples, libraries, strict=True):
        for inputs, expected, options in library():
            print(library.__name__, options, flush=True)
            command = ["flash-run", "-", "-O0", "--entry", library.__name__, *flags]
            command += ["--pipeline-options", options]
            results = [array.astype(np.float32) for array in expected]
            for flag, arrays in (("input", inputs), ("expect", results)):
                for number, array in enumerate(arrays):
                    np.save(f"{scratch}.{flag}{number}.npy", array)
                    command += [f"--{flag}", f"{scratch}.{flag}{number}.npy"]
            subprocess.run(command, input=example, text=True, check=True)


if __name__ == "__main__":
    main()

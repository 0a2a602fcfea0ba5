"""formula.py SCRATCH ADDRESSING FLASH-RUN...: holds every `empty_rows` to the formula in NumPy.

Each sequence of the batch is one awkward case. All numbers are small multiples of a quarter, so that
scores are exact in f32, and round in one way only.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

scratch, addressing, *command = sys.argv[1:]
np.seterr(all="ignore")
INF, NAN, LOWEST = np.inf, np.nan, np.finfo("f").min
QUERIES, KEYS, WIDTH = 2, 4, 2
CLAUSES = [
    ("zero", None, None),
    ("nan", None, None),
    ("mean", None, None),
    ("fill", -1e4, None),
    ("fill_then_bias", -1e4, None),
    ("penalty", -1e4, None),
    ("penalty", -3e38, None),
    ("nan", None, "f16"),
    ("penalty", -1e4, "f16"),
    ("penalty", -9984.0, "bf16"),
]
rng = np.random.default_rng(0)


def case(valid=(1, 0, 1, 1), length=KEYS, bias=None, **rows):
    """Random operands, with some rows of q, k or v replaced."""
    shapes = {"q": (QUERIES, WIDTH), "k": (KEYS, WIDTH), "v": (KEYS, WIDTH), "dy": (QUERIES, WIDTH)}
    made = {name: rng.integers(1, 8, shape).astype("f") / 4 for name, shape in shapes.items()}
    for name, changes in rows.items():
        for row, value in changes.items():
            made[name][row] = value
    made["bias"] = np.float32(rng.integers(-4, 4, KEYS) / 4 if bias is None else bias)
    return made | {"valid": np.bool_(valid), "length": KEYS if addressing == "dense" else length}


NONE, ALL = (0, 0, 0, 0), (1, 1, 1, 1)
CASES = {
    "a hole": case(length=3),
    "no key seen": case(NONE, length=3),
    "no keys": case(length=0),
    "a hidden key outscores the rest": case(q={0: 1, 1: 1}, k={1: 8192}),
    "scores near the fill": case(q={0: 1, 1: 1}, k={0: -5000, 2: -5000.25, 3: -4999.5}),
    "scores that are rounded": case(bias=[-3000, 0, -3000.25, -3001]),
    "scores that overflow f16": case(bias=[-1e5] * 4, valid=ALL),
    "a bias of -inf": case(bias=[-INF] * 4),
    "the lowest bias": case(NONE, bias=[LOWEST, 0, 0, LOWEST]),
    "infinite values": case(v={0: [INF, -INF], 2: [INF, INF]}),
    "hidden NaN value": case(v={1: NAN}),
    "hidden NaN key": case(k={1: NAN}),
    "NaN value of negligible weight": case(v={0: [NAN, 1]}, bias=[-200, 0, 0, 0]),
    "infinite query": case(q={0: -INF}),
    "infinite query, nothing hidden": case(ALL, q={0: -INF}),
}


def round_low(s, to):
    bits = s.view(np.uint32)
    bf16 = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view("f")
    return np.where(s <= -256, {None: s, "f16": s.astype("e").astype("f"), "bf16": bf16}[to], s)


def formula(x, kind, c, score_type):
    """Output, lse and the gradients of q, k, v and the bias; None where the formula is silent."""
    n = x["length"]
    q, k, v, dy, bias, valid = (
        x["q"],
        x["k"][:n],
        x["v"][:n],
        x["dy"],
        x["bias"][:n],
        x["valid"][:n],
    )
    own, c = (q[:, None] * k).sum(-1) + bias, np.float32(c or 0)
    hidden = {"fill": c, "fill_then_bias": c + bias, "penalty": own + c}.get(kind, np.float32(-INF))
    s = round_low(np.where(valid, own, hidden), score_type).astype("d")
    peak = s.max(-1, keepdims=True, initial=-INF)
    weights = np.where(s == -INF, 0, np.exp(s - peak))
    lse = (peak + np.log(weights.sum(-1, keepdims=True)))[:, 0]
    if kind == "mean":
        weights = np.where(peak == -INF, ~valid | (bias == -INF), weights)
    mass = weights.sum(-1, keepdims=True)
    p = np.where(weights == 0, 0, weights / mass)
    counted = (valid & (s != -INF)) | (p.astype("f") != 0)
    out = np.where(counted[..., None], p[..., None] * v, 0).sum(1)
    is_nan = kind != "zero" and (n > 0 or kind == "nan")
    results = [np.where(mass == 0, NAN if is_nan else 0, out), lse]
    if not all(np.isfinite(operand).all() for operand in (q, k, v)) or (abs(lse) > 1e30).any():
        return results + [None] * 4

    ds = p * (dy @ v.T - (dy * out).sum(-1, keepdims=True))
    ds *= (peak != -INF) & (valid | (kind != "fill"))
    ddot = ds * (valid | (kind == "penalty"))
    return [*results, ddot @ k, ddot.T @ q, p.T @ dy, ds.sum(0)]


def stack(name):
    return np.stack([x[name] for x in CASES.values()])


def type_of(array):
    element = {"float32": "f32", "bool": "i1", "int64": "i64"}[array.dtype.name]
    return f"tensor<{'x'.join(map(str, array.shape))}x{element}>"


# Queries are dense, and each sequence's keys are a row of the batch, a run of tokens, or a page.
batch, lengths = len(CASES), stack("length")
starts = np.concatenate([[0], lengths.cumsum()])
args = {name: stack(name)[:, None] for name in ("q", "k", "v", "dy")}
args |= {"bias": stack("bias")[:, None, None], "valid": stack("valid")}
layout, tables = "bhsd", ""
if addressing == "packed":
    for name in "kv":
        args[name] = np.concatenate([x[name][: x["length"]] for x in CASES.values()])[None]
    args["starts"] = starts
    layout, tables = "bhsd, htd", f"keys(%starts : {type_of(starts)}, max %longest)"
if addressing == "paged":
    args |= {"table": np.arange(batch)[:, None], "lengths": lengths}
    tables = f"pages(%table : {type_of(args['table'])}, lengths %lengths : {type_of(lengths)})"

t = {name: type_of(array) for name, array in args.items()}
op = {"dense": "attention", "packed": "varlen_attention", "paged": "paged_attention"}[addressing]
qkv, saved = f"{t['q']}, {t['k']}, {t['v']}", f"{t['q']}, tensor<{batch}x1x{QUERIES}xf32>"
body, values, types = [f"%longest = arith.constant {KEYS} : index"], [], []
for n, (kind, c, score_type) in enumerate(CLAUSES):
    shared = f"""scale(1.0) bias(%bias : {t["bias"]}) key_valid(%valid : {t["valid"]}) {tables}
        empty_rows<{kind}{f"({c:e})" if c else ""}> {f"score_type<{score_type}>" if score_type else ""}"""
    body.append(f"%y{n}:2 = flash.{op} %q, %k, %v layout<{layout}> {shared} : {qkv} -> {saved}")
    values += [f"%y{n}#0", f"%y{n}#1"]
    types.append(saved)
    if addressing != "paged":
        body.append(f"""%d{n}:4 = flash.attention_grad %q, %k, %v layout<{layout}>
            saved(%y{n}#0, %y{n}#1 : {saved}) grad_output(%dy : {t["q"]}) {shared}
            : {qkv} -> {qkv}, {t["bias"]}""")
        values += [f"%d{n}#{number}" for number in range(4)]
        types += [qkv, t["bias"]]
signature = f"({', '.join(f'%{name}: {t[name]}' for name in args)}) -> ({', '.join(types)})"
body.append(f"return {', '.join(values)} : {', '.join(types)}")
Path(f"{scratch}.mlir").write_text("\n".join([f"func.func @main{signature} {{", *body, "}"]))

for name, array in args.items():
    np.save(f"{scratch}.{name}.npy", array)
outputs = [f"{scratch}.{number}.npy" for number in range(len(values))]
files = [f"--input={scratch}.{name}.npy" for name in args] + [f"--output={o}" for o in outputs]
subprocess.run([*command, "-O0", f"{scratch}.mlir", *files], check=True)

NAMES = ["output", "lse", "grad_query", "grad_key", "grad_value", "grad_bias"]
each, faults = len(values) // len(CLAUSES), []
for n, clause in enumerate(CLAUSES):
    results = [np.load(path) for path in outputs[n * each : (n + 1) * each]]
    for b, (title, x) in enumerate(CASES.items()):
        for name, result, expected in zip(NAMES, results, formula(x, *clause), strict=False):
            if expected is None:
                continue
            is_packed = addressing == "packed" and name in ("grad_key", "grad_value")
            got = result[0, starts[b] :] if is_packed else result[b, 0]
            got = (got[0] if name == "grad_bias" else got)[: len(expected)]
            # Beside a score of 1e4, f32 holds an lse only to 1e-3, and so each weight.
            size = max(1, abs(x["k"]).max() / 100) if name == "grad_query" else 1
            if not np.allclose(got, expected, rtol=2e-3, atol=2e-3 * size, equal_nan=True):
                faults.append(f"{clause}, {title}: {name} is {got}, not {expected}")
sys.exit("\n".join(faults) or None)

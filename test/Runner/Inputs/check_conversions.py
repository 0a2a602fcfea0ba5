"""Tries the ops for which LLVM would call the compiler's support library.

Usage: check_conversions.py symbols|values FOLDER CPU...
"""

import math
import random
import struct
import subprocess
import sys

from npy import encode, flash_run

C_LIBRARY = {"memcpy", "memmove", "memset", "pow", "powf", "rintf"}
FILE_TYPES = {"f32": "<f4", "f64": "<f8", "i16": "<u2", "i64": "<i8"}

# The bits of the fraction, the exponent of the least normal number, and the least that overflows.
FORMATS = {"f16": (10, -14, 2.0**16), "bf16": (7, -126, 2.0**128), "f32": (23, -126, 2.0**128)}


def rounded(x, element):
    """The nearest value of the type, with ties to even. `x` may be an integer of any size."""
    fraction, least, limit = FORMATS[element]
    if x == 0 or not math.isfinite(x):
        return float(x)
    step = 2.0 ** (max(math.frexp(x)[1] - 1, least) - fraction)
    size = round(abs(x) / step) * step
    return math.copysign(size if size < limit else math.inf, x)


def decoded(bits, element):
    if element == "f16":
        return struct.unpack("<e", struct.pack("<H", bits))[0]
    return struct.unpack("<f", struct.pack("<I", bits << 16))[0]


def boundaries(element, source, nudge):
    """Values of the type, the ties between them, and numbers of `source` just beside the ties."""
    values = [0.0, -0.0, math.inf, -math.inf, math.nan, 65519.0, 65520.0, 3.4e38, 1e-45]
    for bits in range(0, 0x7BFF if element == "f16" else 0x7F7F, 31):
        low, high = decoded(bits, element), decoded(bits + 1, element)
        tie = (low + high) / 2 * (-1) ** (bits // 2)
        values += [low, tie, tie * (1 + nudge), tie * (1 - nudge)]
    return values if source == "f64" else [rounded(x, source) for x in values]


def short_float_cases(t):
    """Each case has its argument's and result's type, ops from %x to %y, values, and the formula."""
    patterns = [*range(0, 2**16, 15), 0x3FF, 0x400, 0x7BFF, 0x7C00, 0x7F80, 0x8000, 0xFC00, 0xFF80]
    read = f"%s = arith.bitcast %x : i16 to {t}"
    widen = f"%y = arith.extf %r : {t} to f32"
    for wide in "f32", "f64":
        yield (
            "i16",
            wide,
            f"{read} %y = arith.extf %s : {t} to {wide}",
            patterns,
            lambda x: decoded(x, t),
        )
    for wide, nudge in ("f32", 2**-22), ("f64", 2**-40):
        # As in PyTorch, f64 reaches bf16 by way of f32.
        first = (lambda x: rounded(x, "f32")) if t == "bf16" else float
        ops = f"%r = arith.truncf %x : {wide} to {t} {widen}"
        yield wide, "f32", ops, boundaries(t, wide, nudge), lambda x, f=first: rounded(f(x), t)
    ops = f"{read} %r = arith.mulf %s, %s : {t} {widen}"
    yield "i16", "f32", ops, patterns, lambda x: rounded(decoded(x, t) * decoded(x, t), t)
    ops = f"""{read} %zero = arith.constant 0.0 : {t} %up = arith.cmpf ogt, %s, %zero : {t}
        %r = arith.select %up, %s, %zero : {t} {widen}"""
    yield "i16", "f32", ops, patterns, lambda x: decoded(x, t) if decoded(x, t) > 0 else 0.0
    ops = f"%r = arith.sitofp %x : i64 to {t} {widen}"
    yield "i64", "f32", ops, list(range(-70001, 70001, 97)), lambda x: rounded(x, t)


def double_word_cases():
    random.seed(1)
    numbers = [random.randint(-(2**n), 2**n) | 1 for n in range(1, 63) for _ in range(3)]
    shifted = """%a = arith.extsi %x : i64 to i128 %shift = arith.constant 60 : i128
        %big = arith.shli %a, %shift : i128 %d = arith.constant 12345678901234567890123 : i128"""
    d = 12345678901234567890123

    def low_word(x):
        return (x + 2**63) % 2**64 - 2**63

    for op, formula in {
        "divsi": lambda x: abs(x) // d * (1 if x > 0 else -1),
        "remsi": lambda x: abs(x) % d * (1 if x > 0 else -1),
        "divui": lambda x: x % 2**128 // d,
        "remui": lambda x: x % 2**128 % d,
    }.items():
        ops = f"{shifted} %r = arith.{op} %big, %d : i128 %y = arith.trunci %r : i128 to i64"
        yield "i64", "i64", ops, numbers, lambda x, f=formula: low_word(f(x << 60))
    mix = f"{shifted} %sum = arith.addi %big, %d : i128"
    for op, formula in ("sitofp", float), ("uitofp", lambda x: float(x % 2**128)):
        ops = f"{mix} %y = arith.{op} %sum : i128 to f64"
        yield "i64", "f64", ops, numbers, lambda x, f=formula: f((x << 60) + d)
    for op, sign in ("fptosi", -1), ("fptoui", 1):
        ops = f"""%r = arith.{op} %x : f64 to i128 %shift = arith.constant 40 : i128
            %s = arith.shrsi %r, %shift : i128 %y = arith.trunci %s : i128 to i64"""
        values = [sign * abs(x) * 2.0**35 for x in numbers] + [0.0, sign * 0.75]
        yield "f64", "i64", ops, values, lambda x: int(x) >> 40


def function_cases():
    halves = [n / 2 for n in range(-9, 10)]
    ops = "%y = math.roundeven %x : f32"
    yield "f32", "f32", ops, halves, lambda x: math.copysign(round(x), x)
    # Under fast math, LLVM makes this a power with an integer exponent.
    ops = """%base = arith.constant -3.0 : f32 %n = arith.trunci %x : i64 to i16
        %e = arith.sitofp %n : i16 to f32 %y = math.powf %base, %e fastmath<fast> : f32"""
    yield "i64", "f32", ops, list(range(12)), lambda n: (-3.0) ** n


CASES = [
    *short_float_cases("f16"),
    *short_float_cases("bf16"),
    *double_word_cases(),
    *function_cases(),
]


def graph():
    arguments, generics, results = [], [], []
    for n, (source, target, ops, values, _) in enumerate(CASES):
        given, made = (f"tensor<{len(values)}x{element}>" for element in (source, target))
        arguments.append(f"%x{n}: {given}")
        results.append(made)
        generics.append(f"""%e{n} = tensor.empty() : {made}
          %y{n} = linalg.generic {{indexing_maps = [#id, #id], iterator_types = ["parallel"]}}
              ins(%x{n} : {given}) outs(%e{n} : {made}) {{
          ^body(%x: {source}, %unused: {target}):
            {ops} linalg.yield %y : {target}
          }} -> {made}""")
    return f"""#id = affine_map<(i) -> (i)>
      func.func @main({", ".join(arguments)}) -> ({", ".join(results)}) {{
        {" ".join(generics)}
        return {", ".join(f"%y{n}" for n in range(len(CASES)))} : {", ".join(results)}
      }}"""


def symbols(folder, flags):
    done, _ = flash_run(folder, graph(), [], 0, "--emit", f"{folder}/graph", *flags)
    assert done.returncode == 0, done.stderr
    command = ["llvm-nm", "--undefined-only", "--just-symbol-name", f"{folder}/graph.o"]
    needed = set(subprocess.check_output(command, text=True).split())
    assert "graph_host_alloc" in needed, needed
    others = {name for name in needed - C_LIBRARY if not name.startswith("graph_host_")}
    assert not others, (flags, others)


def values(folder, flags):
    inputs = [encode(given, (len(given),), FILE_TYPES[source]) for source, _, _, given, _ in CASES]
    done, outputs = flash_run(folder, graph(), inputs, len(CASES), *flags)
    assert done.returncode == 0, done.stderr
    for (_, _, ops, given, formula), (results, _, _) in zip(CASES, outputs, strict=True):
        for x, got in zip(given, results, strict=True):
            # The text tells zeros of either sign apart, and takes NaN for NaN.
            assert str(got) == str(formula(x)), (flags, ops, x, got, formula(x))


for cpu in sys.argv[3:]:
    for level in [], ["-O0"]:
        globals()[sys.argv[1]](sys.argv[2], ["--cpu", cpu, *level])

"""Holds element-wise functions and reductions, vectorised and on several threads, to Python's."""

import math
import random
import struct
import sys

from npy import encode, flash_run, tensor

INF, NAN = math.inf, math.nan
ROWS, COLUMNS = 131, 257  # More than one thread's worth, and no multiple of a vector.

FUNCTIONS = {
    "exp": lambda x: INF if x > 88.73 else math.exp(x),
    "tanh": math.tanh,
    "erf": math.erf,
    "erfc": math.erfc,
    "sin": lambda x: math.sin(x) if math.isfinite(x) else NAN,
    "expm1": lambda x: INF if x > 88.73 else math.expm1(x),
    "rsqrt": lambda x: NAN if x < 0 else INF if x == 0 else x**-0.5,
}
REDUCTIONS = {"addf": (math.fsum, "0.0"), "maximumf": (max, "0xFF800000")}


def close(got, wanted, floor):
    if not math.isfinite(wanted):
        return got == wanted or (math.isnan(got) and math.isnan(wanted))
    return abs(got - wanted) <= 1e-6 * abs(wanted) + floor


def check_functions(folder, values, flags):
    type_ = tensor(["?", COLUMNS], "f32")
    types = ", ".join([type_] * len(FUNCTIONS))
    ops = "\n".join(f"%{name} = math.{name} %x : {type_}" for name in FUNCTIONS)
    graph = f"""func.func @main(%x: {type_}) -> ({types}) {{
      {ops}
      return %{", %".join(FUNCTIONS)} : {types}
    }}"""
    done, outputs = flash_run(
        folder, graph, [encode(values, (ROWS, COLUMNS))], len(FUNCTIONS), *flags
    )
    assert done.returncode == 0, done.stderr
    for (name, function), (results, _, _) in zip(FUNCTIONS.items(), outputs, strict=True):
        for x, got in zip(values, results, strict=True):
            # The floor is one step between subnormal numbers.
            assert close(got, function(x), 2.0**-149), (name, flags, x, got, function(x))


def check_reductions(folder, values, flags):
    rows = [values[i * COLUMNS : (i + 1) * COLUMNS] for i in range(ROWS)]
    groups = [
        ([1], [ROWS], rows),
        ([0], [COLUMNS], list(zip(*rows, strict=True))),
        ([0, 1], [], [values]),
    ]
    source, ops, types, expected = tensor([ROWS, COLUMNS], "f32"), [], [], []
    for name, (function, start) in REDUCTIONS.items():
        for axes, shape, parts in groups:
            n, type_ = len(ops), tensor(shape, "f32")
            types.append(type_)
            ops.append(f"""%s{n} = arith.constant dense<{start}> : {type_}
              %r{n} = linalg.reduce {{ arith.{name} }} ins(%x : {source}) outs(%s{n} : {type_})
                  dimensions = {axes}""")
            expected.append([function(part) for part in parts])
    graph = f"""func.func @main(%x: {source}) -> ({", ".join(types)}) {{
      {" ".join(ops)}
      return {", ".join(f"%r{n}" for n in range(len(ops)))} : {", ".join(types)}
    }}"""
    done, outputs = flash_run(folder, graph, [encode(values, (ROWS, COLUMNS))], len(ops), *flags)
    assert done.returncode == 0, done.stderr
    assert [results for results, _, _ in outputs] == expected, flags


def main():
    random.seed(1)
    numbers = [0.0, INF, -INF, NAN, 3e38, -3e38, 1e-30, -1e4, 88.7, 89.0, -87.0, -104.0, 1e6]
    numbers += [-87.5, -88.0, -95.0, -103.0, -103.9, 1e-40]
    while len(numbers) < ROWS * COLUMNS:
        numbers.append(random.choice([-1, 1]) * 10 ** random.uniform(-5, 1.9))
    numbers = struct.unpack(f"{len(numbers)}f", struct.pack(f"{len(numbers)}f", *numbers))
    integers = [float(random.randint(-400, 400)) for _ in numbers]
    for flags in [["--threads=3"], ["--threads=1", "-O0"]]:
        check_functions(sys.argv[1], numbers, flags)
        check_reductions(sys.argv[1], integers, flags)


main()

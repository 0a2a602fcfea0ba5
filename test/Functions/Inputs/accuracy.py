"""Holds the math inside a function to NumPy's in double precision. Flags go to flash-run.

A mask function shows the keys at which its own result is wrong, and each key's value is its number.
Scores fall steeply with that, so attention names the first. A second sequence has one wrong expectation, which must be found.

Usage: accuracy.py FOLDER [FLAG]...
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

# Each op's formula, and its greatest error in units of the last place.
OPS = {
    "log": (np.log, 1),
    "log1p": (np.log1p, 1),
    "log2": (np.log2, 1),
    "log10": (np.log10, 1),
    "exp2": (np.exp2, 1),
    "expm1": (np.expm1, 1),
    "sin": (np.sin, 1),
    "cos": (np.cos, 1),
    "tan": (np.tan, 1),
    "asin": (np.arcsin, 1),
    "acos": (np.arccos, 1),
    "atan": (np.arctan, 1),
    "atan2": (np.arctan2, 1),
    "sinh": (np.sinh, 1),
    "cosh": (np.cosh, 1),
    "asinh": (np.arcsinh, 1),
    "powf": (np.power, 1),
}
SMALL_EXPONENTS = -4, -1.5, 0, 0.5, 3
SPECIAL = [0, 1, 2, 3, 0.5, 10, 1000, 2**-149, 2**-126, 2**24 + 2, 3.4e38, np.inf, np.nan]
FOUND = 7  # The key whose expectation is spoiled.

# Two tests of the range. A logarithm that is not compared has a quicker formula.
COMPARED = """%is_low = arith.cmpf olt, %got, %least : f32
    %is_high = arith.cmpf ogt, %got, %most : f32
    %is_off = arith.ori %is_low, %is_high : i1"""
CLAMPED = """%raised = arith.maximumf %got, %least : f32
    %clamped = arith.minimumf %raised, %most : f32
    %gap = arith.subf %clamped, %got : f32
    %zero = arith.constant 0.0 : f32
    %size = math.absf %gap : f32
    %number = arith.maxnumf %size, %zero : f32
    %bits = arith.bitcast %number : f32 to i32
    %none = arith.constant 0 : i32
    %is_off = arith.cmpi ne, %bits, %none : i32"""


def arguments():
    random, special = np.random.default_rng(0), np.array([*SPECIAL, *np.negative(SPECIAL)])
    anything = random.integers(2**32, size=600, dtype=np.uint32).view(np.float32)
    near_zeros = np.arange(1, 200) * (np.pi / 2), 1 + random.normal(size=200) * 1e-4
    x = np.concatenate([random.uniform(0.1, 0.9, 300), anything, *near_zeros, np.arange(-160, 140)])
    y = np.where(np.arange(x.size) % 3, random.normal(size=x.size) * 3, np.arange(x.size) % 19 - 9)
    pairs = np.meshgrid(special, special)
    return [np.append(a, b).astype(np.float32) for a, b in zip((x, y), pairs, strict=True)]


def graph(operation, test, keys):
    query, key, table = (
        "tensor<2x1x1x1xf32>",
        f"tensor<2x1x{keys}x1xf32>",
        f"tensor<2x4x{keys}xf32>",
    )
    reads = "\n".join(
        f"%row{n} = arith.constant {n} : index\n%{name} = flash.read 0[%b, %row{n}, %j] : f32"
        for n, name in enumerate(["x", "y", "least", "most"])
    )
    return f"""func.func @main(%numbers: {key}, %table: {table}) -> {query} {{
      %query = arith.constant dense<-200.0> : {query}
      %wrong = flash.attention %query, %numbers, %numbers layout<bhsd> captures(%table : {table})
          : {query}, {key}, {key} -> {query} functions(%s, %b, %h, %i, %j) {{
        {reads}
        {operation} : f32
        {test}
        %is_nan = math.isnan %got : f32
        %wants_nan = math.isnan %least : f32
        %differs = arith.xori %is_nan, %wants_nan : i1
        %visible = arith.ori %is_off, %differs : i1
        flash.yield %visible : i1
      }}
      return %wrong : {query}
    }}"""


def check(operation, x, y, exact, units, test=COMPARED):
    """A result that f32 holds must be met exactly, where the error is within one unit."""
    wanted = exact.astype(np.float32)
    is_sharp = ~np.isfinite(wanted) | ((wanted == exact) & (units == 1))
    slack = np.where(is_sharp, 0, units * np.abs(np.spacing(wanted)))
    table = np.array([[x, y, wanted - slack, wanted + slack]] * 2, np.float32)
    table[1, 2:, FOUND] *= 1.00001
    numbers = np.tile(np.arange(1, x.size + 1, dtype=np.float32), 2).reshape(2, 1, -1, 1)

    folder, *flags = sys.argv[1:]
    for name, array in ("numbers", numbers), ("table", table):
        np.save(Path(folder, name), array)
        flags += ["--input", f"{folder}/{name}.npy"]
    command = ["flash-run", "-", "--pipeline-options=strict=true", "--output", f"{folder}/out.npy"]
    subprocess.run([*command, *flags], input=graph(operation, test, x.size), text=True, check=True)
    key, control = np.load(f"{folder}/out.npy").ravel().round().astype(int) - 1
    assert key < 0, f"{operation} is not {exact[key]} at {x[key]}, {y[key]}"
    assert control == FOUND, operation


with np.errstate(all="ignore"):
    x, y = arguments()
    for name, (formula, units) in OPS.items():
        operands = ", ".join(["%x", "%y"][: formula.nin])
        exact = formula(*np.array([x, y], np.float64)[: formula.nin])
        check(f"%got = math.{name} {operands}", x, y, exact, units)
        if name in ("log", "log1p"):
            check(f"%got = math.{name} %x", x, y, exact, 5, CLAMPED)

    # Beyond this range, a product may overflow where the power is still a subnormal number.
    x = np.where(np.isfinite(x) & (x != 0), np.copysign(np.abs(x).clip(1e-9, 1e9), x), x)
    for n in SMALL_EXPONENTS:
        exact = np.power(x.astype(np.float64), np.full(x.size, n))
        check(f"%n = arith.constant {n:.1f} : f32\n%got = math.powf %x, %n", x, y, exact, 4)

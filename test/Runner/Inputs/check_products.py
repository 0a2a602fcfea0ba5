"""Holds sums of products, in every arrangement, to plain Python.

Usage: check_products.py FOLDER [FLAG...]
"""

import itertools
import math
import random
import struct
import sys

from npy import encode, flash_run, tensor

# Operands as lists of indices, the loops' sizes, the inputs' and the result's type, and whether the
# sum starts from zero, a bias along the last axis, or a whole tensor.
SMALL = {"b": 3, "h": 2, "m": 5, "n": 7, "k": 4, "l": 3}
CASES = [
    ("m k; k n; m n", SMALL, "f32", "f32", "zero"),
    ("k m; n k; m n", SMALL, "f32", "f32", "bias"),
    ("m k; k n; n m", SMALL, "f32", "f32", "tensor"),
    ("b m k; k n; b m n", SMALL, "f32", "f32", "bias"),
    ("b m h k; b n h k; b h m n", SMALL, "f32", "f32", "zero"),
    ("b h m k; b k h n; b m h n", SMALL, "f32", "f32", "tensor"),
    ("b k m l; l k n; b m n", SMALL, "f32", "f32", "zero"),
    ("m k; k; m", SMALL, "f32", "f32", "zero"),
    ("k; n k; n", SMALL, "f32", "f32", "bias"),
    ("m k; m k; m", SMALL, "f32", "f32", "zero"),
    ("b m*2+l k; l k n; b m n", SMALL, "f32", "f32", "zero"),
    ("m k; k n; m n", SMALL, "f16", "f32", "bias"),
    ("m k; n k; m n", SMALL, "bf16", "bf16", "tensor"),
    ("m k; k n; m n", SMALL, "f64", "f64", "zero"),
    ("m k; k n; m n", SMALL | {"k": 0}, "f32", "f32", "zero"),
    ("m k; k n; m n", SMALL | {"k": 0}, "f32", "f32", "bias"),
    ("m k; k n; m n", SMALL | {"m": 0}, "f32", "f32", "zero"),
    # Few rows and more, with whole vectors and a remainder, in each layout and type of weights.
    *(
        (formula, {"m": m, "n": 37, "k": 43}, element, "f32", "bias")
        for formula in ("m k; k n; m n", "m k; n k; m n")
        for m, element in ((1, "f32"), (9, "f16"), (7, "bf16"), (17, "f32"), (17, "f16"))
    ),
    *(
        ("m k; n k; m n", {"m": m, "n": 14, "k": 35}, "f32", "f32", "zero")
        for m in (2, 3, 4, 6, 16)
    ),
    # Several tiles along each axis in turn, and enough work for threads.
    ("m k; k n; m n", {"m": 1031, "n": 2, "k": 3}, "f32", "f32", "bias"),
    ("m k; n k; m n", {"m": 2, "n": 1031, "k": 3}, "f16", "f16", "bias"),
    ("m k; n k; m n", {"m": 1, "n": 7201, "k": 3}, "f32", "f32", "tensor"),
    ("m k; n k; m n", {"m": 67, "n": 65, "k": 61}, "f32", "f32", "bias"),
    # Were these summed in their own type, the sums would stall at 2048 and at 256.
    ("m k; k n; m n", {"m": 2, "n": 2, "k": 2500}, "f16", "f16", "zero"),
    ("m k; k n; m n", {"m": 2, "n": 2, "k": 2500}, "bf16", "bf16", "zero"),
    # So would these, which reuse no operand and do not go to the BLAS.
    ("m k; k n; m n", {"m": 1, "n": 1, "k": 2500}, "f16", "f16", "zero"),
    ("m k; k n; m n", {"m": 1, "n": 1, "k": 2500}, "bf16", "bf16", "bias"),
    ("m k; m k; m", {"m": 3, "k": 2500}, "f16", "f16", "tensor"),
    ("k m; k m; m", {"m": 3, "k": 2500}, "bf16", "bf16", "zero"),
]
FILE_TYPES = {"f16": "<f2", "bf16": "<f4", "f32": "<f4", "f64": "<f8"}


def rounded(value, element):
    if element == "bf16":
        bits = struct.unpack("<I", struct.pack("<f", value))[0]
        return struct.unpack("<f", struct.pack("<I", (bits + 0x7FFF + (bits >> 16 & 1)) & ~0xFFFF))[
            0
        ]
    return struct.unpack("<e", struct.pack("<e", value))[0] if element == "f16" else value


class Product:
    """Its elements are small integers, so every order of summing gives the same result."""

    def __init__(self, formula, sizes, narrow, wide, start):
        self.indices = [part.split() for part in formula.split(";")]
        self.loops = {name: size for name, size in sizes.items() if name in formula}
        self.elements, self.start = [narrow, narrow, wide], start
        last = {name: size - 1 for name, size in sizes.items()}
        self.shapes = [[eval(index, {}, last) + 1 for index in part] for part in self.indices]
        self.result_shape = self.shapes[2]
        if start == "bias":
            self.shapes[2] = self.result_shape[-1:]
        self.values = [random.choices(range(4), k=math.prod(shape)) for shape in self.shapes]

    def expected(self):
        left, right, start = self.values
        count = math.prod(self.result_shape)
        sums = [0 if self.start == "zero" else start[i % len(start)] for i in range(count)]
        offsets = []
        for part, shape in zip(self.indices, [*self.shapes[:2], self.result_shape], strict=True):
            terms = [f"({index}) * {math.prod(shape[i + 1 :])}" for i, index in enumerate(part)]
            offsets.append(" + ".join(terms))
        locate = eval(f"lambda {', '.join(self.loops)}: ({', '.join(offsets)})")
        for point in itertools.product(*map(range, self.loops.values())):
            a, b, c = locate(*point)
            sums[c] += left[a] * right[b]
        return [rounded(total, self.elements[2]) for total in sums]

    def text(self, name, dynamic):
        """Returns the arguments, the ops and the result's type."""
        narrow, _, wide = self.elements
        types = [
            tensor(["?"] * len(shape) if dynamic and i < 2 else shape, self.elements[i])
            for i, shape in enumerate(self.shapes)
        ]
        result, rank = tensor(self.result_shape, wide), len(self.result_shape)
        loops = ", ".join(self.loops)
        maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(part)})>" for part in self.indices)
        kinds = ['"parallel"' if loop in self.indices[2] else '"reduction"' for loop in self.loops]
        widen = "bitcast" if narrow == wide else "extf"
        starts = {
            "zero": f"linalg.fill ins(%{name}_0 : {wide}) outs(%{name}_e : {result}) -> {result}",
            "bias": f"linalg.broadcast ins(%{name}_2 : {types[2]}) outs(%{name}_e : {result}) "
            f"dimensions = {list(range(rank - 1))}",
            "tensor": f"tensor.cast %{name}_2 : {result} to {result}",
        }
        ops = f"""
          %{name}_0 = arith.constant 0.0 : {wide}
          %{name}_e = tensor.empty() : {result}
          %{name}_s = {starts[self.start]}
          %{name} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{", ".join(kinds)}]}}
              ins(%{name}_a, %{name}_b : {types[0]}, {types[1]}) outs(%{name}_s : {result}) {{
          ^body(%a: {narrow}, %b: {narrow}, %sum: {wide}):
            %x = arith.{widen} %a : {narrow} to {wide}
            %y = arith.{widen} %b : {narrow} to {wide}
            %term = arith.mulf %y, %x : {wide}
            %next = arith.addf %sum, %term : {wide}
            linalg.yield %next : {wide}
          }} -> {result}"""
        arguments = [f"%{name}_{role}: {type_}" for role, type_ in zip("ab2", types, strict=True)]
        return ", ".join(arguments), ops, result


def main():
    random.seed(1)
    products = [Product(*case) for case in CASES]
    expected = [product.expected() for product in products]
    inputs = [
        encode(values, shape, FILE_TYPES[element])
        for product in products
        for values, shape, element in zip(
            product.values, product.shapes, product.elements, strict=True
        )
    ]
    names = [f"p{number}" for number in range(len(products))]
    for dynamic, flags in [(False, ["--threads=3"]), (True, ["--threads=1", "-O0"])]:
        texts = [product.text(name, dynamic) for name, product in zip(names, products, strict=True)]
        arguments, ops, results = zip(*texts, strict=True)
        graph = f"""func.func @main({", ".join(arguments)}) -> ({", ".join(results)}) {{
          {"".join(ops)}
          return %{", %".join(names)} : {", ".join(results)}
        }}"""
        done, outputs = flash_run(sys.argv[1], graph, inputs, len(products), *flags, *sys.argv[2:])
        assert done.returncode == 0, done.stderr
        for case, (values, _, _), wanted in zip(CASES, outputs, expected, strict=True):
            assert values == wanted, (case, flags, values[:8], wanted[:8])


main()

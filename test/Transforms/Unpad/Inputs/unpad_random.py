"""Runs seeded random stacks of padded attention before and after --flash-unpad."""

import argparse
import random
import subprocess
import sys
from pathlib import Path

import numpy as np

HEADS, WIDTH = 2, 4
HIDDEN = HEADS * WIDTH
ELEMENTS = {"f32": np.float32, "i32": np.int32, "i1": np.bool_}
PADDINGS = ["right", "left", "holes", "all", "none"]
EMPTY_ROWS = ["zero", "nan", "nan", "mean", "fill(-1.0e9)", "fill_then_bias(-1.0e9)"]
EMPTY_ROWS += ["penalty(-1.0e4)", "penalty(-3.0e38)"]


class Size(int):
    """A size that types spell as `?`; `value` holds it at run time."""

    value = ""


def tensor_type(shape, element="f32"):
    sizes = ["?" if isinstance(size, Size) else str(size) for size in shape]
    return f"tensor<{'x'.join([*sizes, element])}>"


class Tensor:
    def __init__(self, name, shape, element):
        self.name, self.shape, self.type = name, list(shape), tensor_type(shape, element)
        self.element, self.typed = element, f"{name} : {self.type}"


class Graph:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.arguments, self.inputs, self.lines = [], [], []

    def argument(self, shape, element="f32", data=None):
        data = self.rng.normal(size=shape) / 2 if data is None else data
        self.inputs.append(np.asarray(data).astype(ELEMENTS[element]))
        self.arguments.append(Tensor(f"%arg{len(self.arguments)}", shape, element))
        return self.arguments[-1]

    def emit(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def op(self, text, shape, element="f32"):
        return Tensor(self.emit(f"{text} {tensor_type(shape, element)}"), shape, element)

    def empty(self, shape):
        sizes = ", ".join(size.value for size in shape if isinstance(size, Size))
        return self.op(f"tensor.empty({sizes}) :", shape)

    def zeros(self, shape):
        return self.op(f"linalg.fill ins(%zero : f32) outs({self.empty(shape).typed}) ->", shape)

    def generic(self, spec, inputs, body):
        """`spec` is as for einsum. The body reads %a, %b and %out, and defines %r."""
        reads, written = spec.split("->")
        reads = reads.split(",")
        sizes = {}
        for letters, tensor in zip(reads, inputs, strict=True):
            sizes.update(zip(letters, tensor.shape, strict=True))
        shape = [sizes[letter] for letter in written]
        maps = [f"affine_map<({','.join(sizes)}) -> ({','.join(m)})>" for m in [*reads, written]]
        kinds = ['"parallel"' if letter in written else '"reduction"' for letter in sizes]
        out = self.empty(shape) if len(written) == len(sizes) else self.zeros(shape)
        scalars = [f"%{n}: {t.element}" for n, t in zip("ab", inputs, strict=False)]
        return self.op(
            f"linalg.generic {{indexing_maps = [{', '.join(maps)}], "
            f"iterator_types = [{', '.join(kinds)}]}} "
            f"ins({', '.join(t.name for t in inputs)} : {', '.join(t.type for t in inputs)}) "
            f"outs({out.typed}) {{\n^bb0({', '.join(scalars)}, %out: f32):\n{body}\n"
            "linalg.yield %r : f32\n} ->",
            shape,
        )

    def copy(self, spec, x):
        return self.generic(spec, [x], "%r = arith.addf %a, %zero : f32")

    def expand(self, x, groups, shape):
        sizes = f"output_shape [{spell(shape)}]"
        return self.op(f"tensor.expand_shape {x.name} {groups} {sizes} : {x.type} into", shape)

    def collapse(self, x, groups, shape):
        return self.op(f"tensor.collapse_shape {x.name} {groups} : {x.type} into", shape)

    def slice(self, x, offsets, shape):
        ranges = f"[{spell(offsets)}] [{spell(shape)}] [{spell([1] * len(shape))}]"
        return self.op(f"tensor.extract_slice {x.name}{ranges} : {x.type} to", shape)

    def size(self, number, text):
        size = Size(number)
        size.value = self.emit(text)
        return size

    def text(self, results):
        types = ", ".join(result.type for result in results)
        arguments = ", ".join(f"{a.name}: {a.type}" for a in self.arguments)
        lines = [
            f"func.func @main({arguments}) -> ({types}) {{",
            "%zero = arith.constant 0.0 : f32",
            *(f"%c{n} = arith.constant {n} : index" for n in range(2)),
            *self.lines,
            f"return {', '.join(result.name for result in results)} : {types}\n}}\n",
        ]
        return "\n".join(lines)

    def write(self, results, folder):
        for n, data in enumerate(self.inputs):
            np.save(folder / f"in{n}.npy", data)
        (folder / "graph.mlir").write_text(self.text(results))
        return folder / "graph.mlir"


def spell(sizes):
    return ", ".join(size.value if isinstance(size, Size) else str(size) for size in sizes)


class Case:
    def __init__(self, seed):
        self.g, self.pick = Graph(seed), random.Random(seed)
        self.is_dynamic = self.chance(0.3)
        self.batch = 1 if not self.is_dynamic and self.chance(0.2) else len(PADDINGS)
        self.is_cross = self.chance(0.35)
        self.masks_queries = self.chance(0.5 if self.is_cross else 0.25)
        self.empty_rows = EMPTY_ROWS[seed % len(EMPTY_ROWS)]
        self.rounds_scores = seed // len(EMPTY_ROWS) % 2 == 1

        memory, self.key_mask, real_keys = self.padded_input(9)
        x, self.query_mask, self.real_queries = memory, self.key_mask, real_keys
        if self.is_cross:
            x, self.query_mask, self.real_queries = self.padded_input(self.pick.choice([9, 4]))
            if not self.masks_queries:
                self.real_queries = np.ones_like(self.real_queries)
        self.extras = []
        for _ in range(self.pick.choice([1, 2])):
            x = self.layer(x, memory if self.is_cross else x)
        self.results = [x, *self.extras, *self.pool(x)]

    def chance(self, probability):
        return self.pick.random() < probability

    def padded_input(self, length):
        valid = np.ones((self.batch, length), bool)
        for row, padding in zip(valid, self.pick.sample(PADDINGS, self.batch), strict=True):
            cut = self.pick.randrange(1, length)
            holes = self.g.rng.random(length) < 0.5
            spans = {"right": slice(cut, None), "left": slice(cut), "holes": holes}
            row[spans.get(padding, slice(None if padding == "all" else 0))] = False
        shape = [self.batch, length]
        if self.is_dynamic:
            source = f"tensor.dim %arg{len(self.g.arguments)}"
            shape = [
                self.g.size(n, f"{source}, %c{dim} : tensor<?x?xi1>") for dim, n in enumerate(shape)
            ]
        mask = self.g.argument(shape, "i1", valid)
        return self.g.argument([*shape, HIDDEN]), mask, valid

    def project(self, x):
        g, (batch, length, _) = self.g, x.shape
        weights = g.argument([HIDDEN, HIDDEN])
        if self.chance(0.5):
            tokens = batch * length
            if self.is_dynamic:
                tokens = g.size(tokens, f"arith.muli {batch.value}, {length.value} : index")
            rows = g.collapse(x, [[0, 1], [2]], [tokens, HIDDEN])
            operands = f"ins({rows.name}, {weights.name} : {rows.type}, {weights.type})"
            y = g.op(f"linalg.matmul {operands} outs({g.zeros(rows.shape).typed}) ->", rows.shape)
            return g.expand(y, [[0, 1], [2, 3]], [batch, length, HEADS, WIDTH])
        empty = g.empty([batch, HIDDEN, HIDDEN])
        name = g.emit(f"linalg.broadcast ins({weights.typed}) outs({empty.typed}) dimensions = [0]")
        operands = f"ins({x.name}, {name} : {x.type}, {empty.type})"
        y = g.op(f"linalg.batch_matmul {operands} outs({g.zeros(x.shape).typed}) ->", x.shape)
        return g.expand(y, [[0], [1], [2, 3]], [batch, length, HEADS, WIDTH])

    def rotate(self, x):
        """Swaps the halves of each head, and scales by a table of positions."""
        half = [*x.shape[:3], WIDTH // 2]
        low, high = (self.g.slice(x, [0, 0, 0, at], half) for at in (0, WIDTH // 2))
        operands = f"{high.name}, {low.name} : ({high.type}, {low.type})"
        x = self.g.op(f"tensor.concat dim(3) {operands} ->", x.shape)
        return self.g.generic("bshd,sd->bshd", [x, self.table], "%r = arith.mulf %a, %b : f32")

    def features(self, batch, queries, keys):
        g, pick = self.g, self.pick
        words = [f"key_valid({self.key_mask.typed})", f"empty_rows<{self.empty_rows}>"]
        if self.rounds_scores:
            words.append("score_type<bf16>")
        if self.masks_queries:
            words.append(f"query_valid({self.query_mask.typed})")
        words.append(pick.choice(["", "mask<causal>"]))
        words.append(pick.choice(["", "", "", "window<left = 2>", "window<left = 1, right = 2>"]))
        if self.chance(0.2):
            offsets = g.argument([batch], "i32", g.rng.integers(-2, 4, batch))
            words.append(f"offsets({offsets.typed})")
        elif self.chance(0.4):
            words.append("align<bottom_right>")
        for name, shape in ("slopes", [1, HEADS]), ("sinks", [HEADS]):
            if self.chance(0.2):
                words.append(f"{name}({g.argument(shape).typed})")
        for name, element in ("bias", "f32"), ("boolean_mask", "i1"):
            if self.chance(0.2):
                shape = [pick.choice([1, n, n]) for n in (batch, HEADS, queries, keys)]
                data = g.rng.random(shape) < 0.7 if element == "i1" else None
                words.append(f"{name}({g.argument(shape, element, data).typed})")
        if self.chance(0.2):
            ids = [g.argument([batch, n], "i32", g.rng.integers(0, 2, (batch, n)))
                   for n in (queries, keys)]  # fmt: skip
            words.append(f"query_segments({ids[0].typed})")
            words.append(f"key_segments({ids[self.is_cross].typed})")
        return " ".join(words)

    def layer(self, x, memory):
        g, (batch, length, _) = self.g, x.shape
        q, k, v = self.project(x), self.project(memory), self.project(memory)
        if length == memory.shape[1] and self.chance(0.6):
            self.table = g.argument([length, WIDTH])
            q, k = self.rotate(q), self.rotate(k)
        layout = self.pick.choice(["bshd", "bhsd", "sbhd", "hdsb"])
        q, k, v = (g.copy(f"bshd->{layout}", tensor) for tensor in (q, k, v))

        features = self.features(batch, length, memory.shape[1])
        text = f"flash.attention {q.name}, {k.name}, {v.name} layout<{layout}> {features} "
        text += f": {q.type}, {k.type}, {v.type} ->"
        if self.chance(0.3):
            lse = [batch, HEADS, length]
            name = f"%pair{len(g.lines)}"
            g.lines.append(f"{name}:2 = {text} {q.type}, {tensor_type(lse)}")
            y = Tensor(f"{name}#0", q.shape, "f32")
            lse = Tensor(f"{name}#1", lse, "f32")
            if self.chance(0.5):
                self.extras.append(lse)
            else:
                body = "%t = math.tanh %b : f32\n%r = arith.addf %a, %t : f32"
                y = g.generic(f"{layout},bhs->{layout}", [y, lse], body)
        else:
            y = g.op(text, q.shape)
        y = g.collapse(g.copy(f"{layout}->bshd", y), [[0], [1], [2, 3]], x.shape)
        body = """%s = linalg.index 1 : index
            %i = arith.index_cast %s : index to i32
            %f = arith.sitofp %i : i32 to f32
            %wave = math.sin %f : f32
            %sum = arith.addf %a, %b : f32
            %r = arith.addf %sum, %wave : f32"""
        return g.generic("bsc,bsc->bsc", [x, y], body)

    def pool(self, x):
        """Results that mix tokens, which must never change."""
        g, (batch, length, _) = self.g, x.shape
        self.pooling = kind = self.pick.choice(
            ["none", "none", "none", "first", "last", "sum", "masked sum"]
        )
        if kind == "first":
            return [g.slice(x, [0, 0, 0], [batch, 1, HIDDEN])]
        if kind == "last":
            last = length - 1
            if self.is_dynamic:
                last = g.size(last, f"arith.subi {length.value}, %c1 : index")
            return [g.slice(x, [0, last, 0], [batch, 1, HIDDEN])]
        if kind == "masked sum":
            body = "%m = arith.uitofp %b : i1 to f32\n%r = arith.mulf %a, %m : f32"
            x = g.generic("bsc,bs->bsc", [x, self.query_mask], body)
        if kind == "none":
            return []
        return [g.generic("bsc->bc", [x], "%r = arith.addf %a, %out : f32")]


def command(*words):
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, words[:4]))} exits {done.returncode}:\n{done.stderr}")
    return done.stdout


def run(graph, g, results):
    """Runs a graph that lies beside the inputs that `g` has written."""
    inputs = [f"--input={graph.parent}/in{n}.npy" for n in range(len(g.inputs))]
    outputs = [graph.parent / f"out{n}.npy" for n in range(len(results))]
    flags = ["-O0", "--threads=1", "--pipeline-options=recognize=false"]
    command("flash-run", graph, *flags, *inputs, *(f"--output={path}" for path in outputs))
    return [np.load(path) for path in outputs]


def check(seed, folder):
    """Returns how many of the two modes packed something."""
    case = Case(seed)
    source = case.g.write(case.results, folder)
    expected = run(source, case.g, case.results)

    packed = set()
    for mode in "keep", "zero":
        text = command("flash-opt", source, f"--flash-unpad=padded-rows={mode}")
        if "flash.varlen_attention" not in text or text in packed:
            continue
        packed.add(text)
        graph = folder / f"{mode}.mlir"
        graph.write_text(text)
        results = run(graph, case.g, case.results)
        for n, (want, got) in enumerate(zip(expected, results, strict=True)):
            fine = np.isclose(got, want, rtol=1e-4, atol=1e-4, equal_nan=True)
            if mode == "zero" and n == 0:
                fine |= ~case.real_queries[:, :, None] & (got == 0)
            if mode == "zero" and n == len(results) - 1 and case.pooling == "masked sum":
                # NaN that comes only of multiplying a padded row by zero may vanish.
                real = np.where(case.real_queries[:, :, None], expected[0], 0)
                fine |= np.isclose(got, real.sum(axis=1), rtol=1e-4, atol=1e-4)
            if not fine.all():
                sys.exit(f"seed {seed}, {graph}: result {n} differs at {np.argwhere(~fine)[0]}")
    return len(packed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=16)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    seeds = range(args.first, args.first + args.count)
    rewrites = sum(check(seed, args.folder) for seed in seeds)
    print(f"{rewrites} rewrites of {args.count} graphs kept their results")
    return 0 if rewrites >= args.count else 1


if __name__ == "__main__":
    sys.exit(main())

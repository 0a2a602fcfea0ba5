"""Attention under a random mask function and a random score function, over several tiles.

Each is a tree of ops on positions and tables, so it tries the bounds by which tiles are skipped on
formulas that nobody thought of. Letters: b batch, h head, i query, j key, d and e widths.
"""

import math
import random

import numpy as np
from graph import LOWEST, Graph
from sample import Expectation, Sample


class FormulaCase:
    def __init__(self, seed):
        self.seed, self.rng, self.data = seed, random.Random(seed), np.random.default_rng(seed)
        pick = self.rng.choice
        sizes = {"b": pick([1, 2]), "h": pick([1, 2, 3]), "d": 4, "e": 4, "r": 7, "t": 7}
        sizes |= {"i": pick([33, 70, 150]), "j": pick([129, 200, 300])}
        self.g = g = Graph(self.rng, sizes, pick(["", "", "ij", "bij"]))
        self.dtype = pick(["i32", "i64"])
        q, k, v = (self.normal(axes) for axes in ("bhid", "bhjd", "bhje"))
        s = g.contract(q, k, tuple("bhij"))
        for _ in range(pick([0, 1, 1, 2])):
            s = self.change(s)
        # One key is kept, so that the compiler cannot prove the product away.
        visible = g.map("arith.ori", self.condition(2), self.is_at(g.argument((), -1, self.dtype)))
        if self.maybe(0.3):
            visible = g.map("arith.andi", visible, self.compare("sle", *map(self.index, "ji")))
        s = g.select(visible, s, pick([-math.inf, -math.inf, LOWEST["f32"]]))
        op = f"linalg.softmax dimension({s.axes.index('j')})"
        weights = g.named(op, g.operands([s]), g.empty(s.axes, "f32"))
        self.results = [g.contract(weights, v, tuple("bhie"))]
        if self.maybe(0.3):
            self.results.append(self.log_sum_exp(g.arrange(s, "bhij")))

    def sample(self):
        name, expect = f"formula{self.seed}", Expectation(1e-4, must_fuse=True, is_linear=True)
        return Sample(name, self.g.function(name, self.results), self.g.inputs, expect)

    def maybe(self, chance):
        return self.rng.random() < chance

    def one_of(self, *makers):
        return self.rng.choice(makers)()

    def normal(self, axes):
        return self.g.argument(tuple(axes), self.data.standard_normal([*map(self.g.size, axes)]))

    def index(self, axis):
        return self.g.iota(axis, self.dtype)

    def is_at(self, key):
        return self.compare("eq", self.index("j"), key)

    def compare(self, predicate, x, y):
        return self.g.map(f"arith.cmpi {predicate},", x, y)

    def clamp(self, x, least, greatest):
        return self.g.map("arith.minsi", self.g.map("arith.maxsi", x, least), greatest)

    def read(self, table, *indices):
        """table[indices], each clamped to the table's size."""
        g = self.g
        indices = [self.clamp(x, 0, 6) for x in indices]
        body = "".join(
            f"%n{n} = arith.index_cast %x{n} : {self.dtype} to index " for n in range(len(indices))
        )
        at = ", ".join(f"%n{n}" for n in range(len(indices)))
        body += f"%y = tensor.extract {table.name}[{at}] : {g.type_of(table)}"
        axes = tuple(dict.fromkeys(axis for x in indices for axis in x.axes))
        return g.generic(indices, g.empty(axes, table.dtype), body)

    def token(self, axis):
        """An integer that varies along the queries or the keys, mostly slowly."""
        g, rng = self.g, self.rng
        axes = (*rng.choice(["", "", "b", "h"]), axis)
        steps = self.data.random([*map(g.size, axes)]) < rng.choice([0.01, 0.05])
        return self.one_of(
            lambda: self.index(axis),
            lambda: self.index(axis),
            lambda: g.map("arith.divsi", self.index(axis), rng.choice([7, 32, 50])),
            lambda: g.map("arith.remsi", self.index(axis), rng.choice([5, 64, 140])),
            lambda: g.argument(axes, steps.cumsum(-1) - 1, self.dtype),
        )

    def pair(self, depth):
        """An integer that varies along both."""
        g, rng = self.g, self.rng
        if depth == 0:
            op = rng.choice(["subi", "subi", "subi", "addi", "muli", "minsi", "maxsi", "xori"])
            return g.commute(f"arith.{op}", self.token("i"), self.token("j"))
        x, number = self.pair(depth - 1), rng.choice([2, 3, 16, 45, -4])
        return self.one_of(
            lambda: g.map("math.absi", x),
            lambda: g.map(
                rng.choice(["arith.divsi", "arith.floordivsi", "arith.remsi"]), x, number
            ),
            lambda: g.map("arith.muli", x, rng.choice([number, 1 << 25])),  # That may wrap.
            lambda: g.map("arith.addi", x, self.index(rng.choice("bh"))),
            lambda: g.map("arith.subi", x, self.token(rng.choice("ij"))),
            lambda: self.clamp(x, -abs(number), 60),
            lambda: g.select(self.condition(0), x, number),
        )

    def condition(self, depth):
        g, rng = self.g, self.rng
        if depth > 0 and self.maybe(0.7):
            op = rng.choice(["andi", "andi", "ori", "ori", "xori"])
            return g.map(f"arith.{op}", self.condition(depth - 1), self.condition(depth - 1))
        predicate = rng.choice(["slt", "sle", "sgt", "sge", "slt", "sge", "eq", "ne", "ult", "uge"])
        limit = rng.choice([0, 0, 1, 3, -2, 40, -70, 130])
        blocks = [lambda axis=axis: g.map("arith.divsi", self.index(axis), 40) for axis in "ij"]
        return self.one_of(
            lambda: self.compare(predicate, self.pair(rng.randint(0, 2)), limit),
            lambda: self.compare(predicate, self.pair(rng.randint(0, 1)), limit),
            lambda: self.compare(predicate, self.token("i"), self.token("j")),
            lambda: self.compare(predicate, self.token(rng.choice("ij")), abs(limit)),
            lambda: self.read(
                g.argument(("r", "t"), self.data.random((7, 7)) < 0.5, "i1"),
                *(block() for block in blocks),
            ),
        )

    def change(self, s):
        g, rng = self.g, self.rng

        def term():
            return self.one_of(
                lambda: g.map("arith.mulf", g.cast(self.clamp(self.pair(1), -20, 20), "f32"), 0.1),
                lambda: self.read(self.normal("r"), self.pair(1)),
                lambda: self.read(self.normal("rt"), self.index("h"), self.pair(0)),
                lambda: g.map("arith.subf", self.normal("hi"), self.normal("bj")),
            )

        return self.one_of(
            lambda: g.commute("arith.addf", s, term()),
            lambda: g.map("math.tanh", g.commute("arith.addf", s, term())),
            lambda: g.commute("arith.mulf", s, term()),
            lambda: g.map(rng.choice(["arith.maximumf", "arith.minimumf"]), s, term()),
            lambda: g.select(self.condition(0), s, g.map("arith.mulf", s, 0.5)),
            lambda: g.map("math.log1p", g.map("math.absf", s)),
        )

    def log_sum_exp(self, s):
        g = self.g
        peak = g.reduce("arith.maximumf", s, "j", -math.inf)
        if self.maybe(0.5):
            peak = g.select(g.map("arith.cmpf oeq,", peak, -math.inf), 0, peak)
        total = g.reduce("arith.addf", g.map("math.exp", g.map("arith.subf", s, peak)), "j", 0)
        # The lowest float, in a row that sees no key, would make every other error look small.
        return g.map("math.atan", g.commute("arith.addf", g.map("math.log", total), peak))

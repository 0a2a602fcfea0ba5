"""Attention in a random spelling, or something that is nearly attention.

Letters: b batch, k KV head, g head within its group, i query, j key, d key width, e value width.
"""

import math
import random

import numpy as np
from graph import LOWEST, Graph, Tensor
from sample import Expectation, Sample

ODDITIES = [
    "other axis", "other sum", "other maximum", "epsilon", "squared", "mask after", "returned",
    "scale by pair", "clamp", "steps shuffled", "tiled keys", "tiled heads", "flipped element",
    "weak mask", "stacked masks", "odd mask", "row factor", "float mask", "low bias", "row shift",
    "stacked masks", "rounded positions", "select on product", "scale after mask", "bent scores",
    "bent scores", "table by distance", "odd mask",
]  # fmt: skip


class Case:
    def __init__(self, seed):
        self.seed = seed
        self.rng = rng = random.Random(seed)
        self.data = np.random.default_rng(seed)
        self.odd = set(rng.sample(ODDITIES, rng.choice([0, 0, 1, 1, 2])))
        self.must_fuse = not self.odd
        self.is_linear = not self.odd  # Whether no query-by-key operand may remain.
        self.dtype = rng.choice(["f32"] * 6 + ["f16", "bf16"])
        if "row shift" in self.odd:  # It is added in f32.
            self.dtype = "f32"
        # Beside a mask, 16 bits round a score to a multiple of 8 or more. Which one must not hang on
        # the order of a sum, so these graphs have numbers that add up exactly.
        self.is_exact = self.dtype != "f32" and self.maybe(0.6)
        self.tolerance = {"f32": 2e-5, "f16": 1e-2, "bf16": 6e-2}[self.dtype]

        keys = rng.choice([2, 5, 8, 13, 18])
        sizes = {"j": keys, "i": rng.choice([keys, keys, 1, 3, 11, 20]), "u": 1}
        sizes |= {letter: rng.choice([1, 2, 3]) for letter in "bkg"}
        sizes |= {"d": rng.choice([4, 8]), "e": rng.choice([1, 4, 8, 8])}
        self.g = Graph(rng, sizes, rng.choice(["", "", "", "b", "ij", "bij"]))
        # A group as long as the queries or keys may pass for the queries, which only renames axes.
        self.is_linear &= sizes["i"] > 3 or sizes["g"] * sizes["k"] == 1
        self.is_linear &= sizes["g"] != keys
        self.is_static = not self.g.dynamic
        self.extra_results, self.weight_mask, self.is_finite = [], None, False
        self.blends = self.has_bias = self.barely_hides = self.scales_at_run_time = False
        self.mask_count, self.bias_input, self.way = 0, None, None
        self.absorbs_nan = False  # A mask swallows scores, or multiplies them by zero.
        self.zeroes_nan = False  # A guard turns NaN into zero.
        # Where the keys are held apart from the new tokens, how many the cache has.
        self.cached = (
            rng.randint(1, keys - 1) if "j" not in self.g.dynamic and self.maybe(0.12) else 0
        )
        self.heads = rng.choice([("k", "g"), ("kg",), ("kg",)])
        self.folds_batch = self.heads == ("kg",) and self.maybe(0.4)
        self.results = [self.g.cast(x, "f32") for x in [self.build(), *self.extra_results]]
        self.poison = self.spoil_inputs()
        self.nan_may_vanish = self.poison.endswith("value") or ("nan" in self.poison and self.absorbs_nan)  # fmt: skip
        # A blend multiplies the bias of a hidden key by zero, and that may be minus infinity.
        self.nan_may_vanish |= self.blends and (self.pads_by_number or "low bias" in self.odd)
        # A negative factor turns a mask into a score whose exponential overflows.
        self.nan_may_vanish |= self.way == "unshifted" and "scale after mask" in self.odd
        if not self.nan_may_vanish and self.maybe(0.3):
            out = self.results[0]
            self.results[0] = self.g.select(self.g.map("arith.cmpf uno,", out, out), 7, out)

    def sample(self):
        name, notes = f"seed{self.seed}", [*sorted(self.odd), self.way, self.dtype, self.poison]
        expect = Expectation(self.tolerance, self.must_fuse, self.is_linear, self.nan_may_vanish, notes)  # fmt: skip
        return Sample(name, self.g.function(name, self.results), self.g.inputs, expect)

    def spoil_inputs(self):
        """Puts NaN, an infinity or huge numbers into an input, and says which.

        It leaves out the pairings in which docs/recognition.md lets a finite result change.
        """
        targets = dict(self.operand_inputs, bias=self.bias_input)
        # Otherwise exponentials overflow, or turn denormal and leave the source without digits.
        shifts_by_own_maximum = self.way != "unshifted" and self.weight_mask is None
        kinds = ["nan value"] * (not self.zeroes_nan or "select on product" in self.odd)
        if not (self.absorbs_nan and self.zeroes_nan):
            kinds += ["nan query", "nan key"] + ["nan bias"] * (self.bias_input is not None)
        # Beside a finite mask, an infinite score is beyond what it swallows.
        leans_on_mask = self.is_finite and (
            self.mask_count > 1 or "mask after" in self.odd or self.way in ("safe", "guarded", "log-sum-exp") or self.zeroes_nan
        )  # fmt: skip
        if shifts_by_own_maximum and not (self.absorbs_nan or leans_on_mask or self.has_floor):
            kinds += ["inf query", "inf key", "inf value"]
        if shifts_by_own_maximum and self.dtype == "f32":
            kinds += ["huge query"] * 2
        if not kinds or self.maybe(0.4):
            return ""
        kind = self.rng.choice(kinds)
        what, target = kind.split()
        array = targets[target]
        if what == "huge":
            factor = self.rng.choice([5e3, 5e3, 5e8])
            if self.way == "log-sum-exp":  # Beyond 2^24 it loses the sum of keys that tie.
                factor = 5e3
            array *= factor
            # Such scores have three decimals in the source too, which shows where two nearly tie.
            self.tolerance = max(self.tolerance, 2e-2)
        else:
            spot = tuple(self.data.integers(0, array.shape))
            array[spot] = np.nan if what == "nan" else self.rng.choice([np.inf, -np.inf])
        return kind

    def maybe(self, chance=0.5):
        return self.rng.random() < chance

    def shuffled(self, items):
        return tuple(self.rng.sample(list(items), len(items)))

    def normal(self, axes, spread=1.0):
        shape = [self.g.size(a) for a in axes]
        numbers = spread * self.data.standard_normal(shape)
        return self.g.argument(axes, np.round(numbers * 2) / 2 if self.is_exact else numbers)

    def integers(self, axes, low, high, dtype):
        return self.g.argument(
            axes, self.data.integers(low, high + 1, [self.g.size(a) for a in axes]), dtype
        )

    # Operands.

    def repeat(self, x, tiled):
        g = self.g
        if self.heads == ("k", "g"):
            return x
        if self.maybe(0.3):
            op, divisor = ("arith.remui", g.sizes["k"]) if tiled else ("arith.divui", g.sizes["g"])
            return g.gather(x, "k", "kg", op, divisor)
        x = g.fold(g.arrange(x, [*x.axes, "g"]), *("gk" if tiled else "kg"))
        return Tensor(x.name, tuple("kg" if a == "gk" else a for a in x.axes), x.dtype)

    def operands(self):
        g = self.g

        def order(*axes):
            return self.shuffled(axes) if self.maybe(0.3) else axes

        q = self.normal(order("b", *self.heads, "i", "d"))
        first = len(g.inputs)
        if self.maybe(0.25):  # Keys and values share one tensor.
            d, e = g.sizes["d"], g.sizes["e"]
            g.sizes["w"] = d + e
            both = g.unfold(g.cast(self.normal(("b", "j", "kw")), self.dtype), "k", "w")
            k, v = g.slice(both, "w", "d", 0), g.slice(both, "w", "e", d)
        else:
            k, v = (g.cast(self.normal(order("b", "k", "j", w)), self.dtype) for w in "de")
        self.operand_inputs = {"query": g.inputs[first - 1], "key": g.inputs[first], "value": g.inputs[-1]}  # fmt: skip
        if len(g.inputs) == first + 1:  # Poison must not land in the other half.
            both = g.inputs[-1].reshape(*g.inputs[-1].shape[:2], -1, g.sizes["w"])
            self.operand_inputs |= {"key": both[..., :d], "value": both[..., d:]}
        tiled = "tiled heads" in self.odd
        return (
            g.cast(q, self.dtype),
            self.repeat(k, tiled or "tiled keys" in self.odd),
            self.repeat(v, tiled),
        )

    def product(self, x, y, rows, inner, columns):
        g = self.g
        if not self.folds_batch:
            axes = ("b", *self.heads, rows, columns)
            return g.contract(x, y, self.shuffled(axes) if self.maybe(0.3) else axes)
        x = g.fold(g.arrange(x, ("b", "kg", rows, inner)), "b", "kg")
        y = g.fold(g.arrange(y, ("b", "kg", inner, columns)), "b", "kg")
        return g.unfold(g.contract(x, y, ("bkg", rows, columns)), "b", "kg")

    def pieces(self, x):
        """A tensor's cached keys (c) and its new ones (t)."""
        g = self.g
        g.sizes |= {"c": self.cached, "t": g.sizes["j"] - self.cached}
        return {"c": g.slice(x, "j", "c", 0), "t": g.slice(x, "j", "t", self.cached)}

    def product_with_keys(self, q, k):
        if not self.cached:
            return self.product(q, k, "i", "d", "j")
        old, new = (self.product(q, piece, "i", "d", a) for a, piece in self.pieces(k).items())
        new = self.g.arrange(new, ["t" if a == "c" else a for a in old.axes])
        return self.g.concat([old, new], old.axes.index("c"), "j")

    def product_with_values(self, p, v):
        g = self.g
        if "select on product" in self.odd:
            mask = self.computed_mask(self.rng.choice(["keys", "keys", "causal"]))
            mask = self.first_mask if self.first_mask and self.maybe() else mask
            return g.reduce("arith.addf", g.select(mask, g.map("arith.mulf", p, v), 0), "j", 0)
        if not self.cached or self.maybe(0.2):
            return self.product(p, v, "i", "j", "e")
        p, v = self.pieces(p), self.pieces(v)
        self.must_fuse &= self.way != "late" and g.sizes["j"] > 2  # Two single keys need no sum.
        return g.commute("arith.addf", *(self.product(p[a], v[a], "i", a, "e") for a in "ct"))

    # Masks. Each is a tensor, or else a NumPy array over [b, i, j] that is yet to be stored.

    def at_most(self, x, y):
        g = self.g
        if "rounded positions" in self.odd:
            return g.map("arith.cmpf ole,", *self.rounded(x, y))
        if self.maybe(0.2):
            self.is_linear &= self.alignment != "run time"  # It may be past what f32 holds.
            return g.map("arith.cmpf ole,", g.cast(x, "f32"), g.cast(y, "f32"))
        return self.rng.choice([
            lambda: g.map("arith.cmpi sle,", x, y),
            lambda: g.map("arith.cmpi sge,", y, x),
            lambda: g.map("arith.cmpi slt,", x, g.map("arith.addi", y, 1)),
            lambda: g.map("arith.cmpi sle,", g.map("arith.subi", x, y), 0),
            lambda: g.map("arith.xori", g.map("arith.cmpi sgt,", x, y), True),
            lambda: g.map("arith.ori", g.map("arith.cmpi slt,", x, y), g.map("arith.cmpi eq,", x, y)),
        ])()  # fmt: skip

    def rounded(self, *positions):
        """The positions as floats, after a shift to where those cannot hold them all."""
        g = self.g
        dtype, start = self.rng.choice([("bf16", 250), ("f16", 2040), ("f32", 2**24 - 4)])
        kind = positions[0].dtype
        shift = self.rng.choice([g.constant(start, kind), g.argument((), start, kind)])
        return [g.cast(g.map("arith.addi", x, shift), dtype) for x in positions]

    def positions(self):
        g, dtype = self.g, self.rng.choice(["i32", "i64"])
        i, self.j = g.iota("i", dtype), g.iota("j", dtype)
        self.alignment = self.rng.choice(["top", "top", "bottom", "bottom", "shifted", "run time"])
        self.offset = {
            "bottom": g.sizes["j"] - g.sizes["i"],
            "shifted": self.rng.choice([-2, -1, 3]),
        }.get(self.alignment, 0)
        if self.alignment == "bottom":
            i = g.map(
                "arith.subi", g.map("arith.addi", i, g.length("j", dtype)), g.length("i", dtype)
            )
        elif self.alignment == "run time":
            i = g.commute(
                "arith.addi", i, self.integers(self.rng.choice([(), ("b",)]), -3, 6, dtype)
            )
        elif self.offset:
            i = g.map("arith.addi", i, self.offset)
        self.position = i

    def computed_mask(self, kind):
        g, j, position = self.g, self.j, self.position
        if kind == "causal":
            return self.at_most(j, position)
        if kind == "window":
            reach = self.rng.randint(0, 4)
            if self.alignment == "top" and self.maybe(0.25):  # At run time, and perhaps vast.
                top = np.iinfo(j.dtype.replace("i", "int")).max
                self.is_linear = False
                if self.maybe():
                    bound = g.argument((), self.rng.choice([reach, top, -top, -top - 1]), j.dtype)
                    test = self.rng.choice(["slt", "sle", "sgt", "sge"])
                    return g.map(f"arith.cmpi {test},", g.map("arith.subi", position, j), bound)
                bound = g.argument((), self.rng.choice([reach, top]), j.dtype)
                return g.map("arith.cmpi sgt,", j, g.map("arith.subi", position, bound))
            if self.maybe():
                return self.at_most(
                    g.map("math.absi", g.map("arith.subi", position, j)), g.constant(reach, j.dtype)
                )
            return self.at_most(g.map("arith.subi", position, reach), j)
        if kind == "segments":
            ids = [self.integers(("b", a), 0, 1, j.dtype) for a in "ij"]
            return g.commute("arith.cmpi eq,", *ids)
        if kind in ("keys", "queries"):
            axis = "j" if kind == "keys" else "i"
            if self.maybe():
                bound = self.integers(("b",), 0, g.sizes[axis], j.dtype)
                return g.map(
                    self.rng.choice(["arith.cmpi slt,", "arith.cmpi sge,"]),
                    g.iota(axis, j.dtype),
                    bound,
                )
            return g.map("arith.cmpi ne,", self.integers(("b", axis), 0, 1, j.dtype), 0)
        ahead = g.map("arith.subi", position, j)
        return self.rng.choice([
            lambda: g.map("arith.ori", self.at_most(j, position), g.map("arith.cmpi slt,", j, 2)),
            lambda: g.map("arith.cmpi ne,", ahead, 1),
            lambda: g.map("arith.cmpi ult,", ahead, 3),
            lambda: g.map("arith.cmpi eq,", g.map("arith.remsi", ahead, 2), 0),
            lambda: g.map("arith.cmpi sle,", j, g.map("arith.muli", position, 2)),
            lambda: g.map("arith.cmpi sge,", g.map("arith.muli", ahead, 1 << 30), 0),
            lambda: g.commute("arith.cmpi eq,", *(g.map("arith.divsi", x, 2) for x in (j, position))),
            lambda: self.integers((*self.heads, "j"), 0, 1, "i1"),
            lambda: self.integers(("b", "i", "j"), 0, 1, "i1"),
        ])()  # fmt: skip

    def stored_mask(self, kinds):
        b, i, j = (self.g.sizes[a] for a in "bij")
        ahead = np.arange(i)[:, None] + self.offset - np.arange(j)
        visible = np.ones((b, i, j), bool)
        for kind in kinds:
            rows, columns = self.data.integers(0, 2, (b, i, 1)), self.data.integers(0, 2, (b, 1, j))
            visible &= {
                "causal": ahead >= 0, "window": ahead <= 2, "segments": rows == columns,
                "keys": columns > 0, "queries": rows > 0, "odd": ahead % 3 != 1,
            }[kind]  # fmt: skip
        if "flipped element" in self.odd:
            visible[tuple(self.data.integers(0, visible.shape))] ^= True
        return visible

    def masks(self):
        kinds = [k for k, chance in [("causal", 0.6), ("window", 0.25), ("keys", 0.35), ("queries", 0.15), ("segments", 0.15)] if self.maybe(chance)]  # fmt: skip
        kinds += ["odd"] * ("odd mask" in self.odd)
        if kinds and self.is_static and self.maybe(0.3):
            return [self.stored_mask(kinds)]
        masks = [self.computed_mask(kind) for kind in self.shuffled(kinds)]
        while len(masks) > 1 and ("stacked masks" not in self.odd or self.maybe(0.3)):
            x, y = masks.pop(), masks.pop()
            if self.maybe():
                masks.append(self.g.map("arith.andi", x, y))
            else:
                both = self.g.map("arith.mulf", self.g.cast(x, "f32"), self.g.cast(y, "f32"))
                masks.append(self.g.map("arith.cmpf ogt,", both, 0.5))
        return masks

    def rounds_exactly(self):
        """Whether the op's one rounding of the final score is the source's too."""
        return self.is_exact and self.mask_count + self.pads_by_number == 1 and "steps shuffled" not in self.odd  # fmt: skip

    def hide(self, s, mask):
        g, dtype = self.g, s.dtype
        values = [-math.inf, LOWEST[dtype]] + ([-1e30, -1e9, -1e4] if dtype == "f32" else [])
        if dtype != "f32" and self.rounds_exactly():
            values += [-1e4]
        elif dtype == "f16":
            values = [-math.inf]
        value = self.rng.choice([-3.0, -40.0] if "weak mask" in self.odd else values)
        self.is_finite |= math.isfinite(value)
        if value == -1e4:  # The source itself keeps only three decimals of such a score.
            self.tolerance = max(self.tolerance, 4e-3)
            self.barely_hides = True
        if isinstance(mask, np.ndarray):
            if self.maybe():
                self.absorbs_nan |= value <= -1e30
                return g.commute(
                    "arith.addf", s, g.stored(("b", "i", "j"), np.where(mask, 0, value), dtype)
                )
            mask = g.stored(("b", "i", "j"), mask, "i1")

        ways = ["select", "add", "weights"] + ["complement", "blend"] * math.isfinite(value)
        way = self.rng.choice(ways)
        self.absorbs_nan |= way in ("weights", "blend") or (way != "select" and value <= -1e30)
        if way == "weights" and self.weight_mask is None:
            self.weight_mask = mask
            return s
        if way == "select":
            return g.select(mask, s, value)
        if way in ("add", "weights"):
            return g.commute("arith.addf", s, g.select(mask, 0, value, dtype))
        ones = g.cast(mask, dtype)
        if "float mask" in self.odd or (way == "complement" and self.maybe(0.2)):
            self.is_linear = False  # With another bias, the two may need adding.
            self.must_fuse &= value <= -1e30
            ones = g.map("arith.mulf", ones, g.cast(self.integers(("b", "j"), 0, 1, "i32"), dtype))
        self.blends |= way == "blend"
        term = g.map("arith.mulf", g.map("arith.subf", 1, ones), value)
        return g.commute("arith.addf", g.map("arith.mulf", s, ones) if way == "blend" else s, term)

    # Scores.

    def scale(self, x):
        g = self.g
        factor = self.rng.choice([0.25, 0.5, -0.5] + ([2] if self.is_exact else [0.35]))
        count = len(g.arguments)
        scaled = self.rng.choice([
            lambda: g.commute("arith.mulf", x, g.constant(factor, x.dtype)),
            lambda: g.map("arith.divf", x, 1 / factor),
            lambda: g.map("arith.mulf", x, g.cast(g.argument((), factor), x.dtype)),
            lambda: g.map("arith.mulf", x, g.cast(self.normal(self.heads[:1], 0.4), x.dtype)),
        ])()  # fmt: skip
        self.scales_at_run_time |= len(g.arguments) > count
        return scaled

    def cap(self, s):
        g, cap = self.g, self.rng.choice([1.5, 3.0])
        return g.map("arith.mulf", g.map("math.tanh", g.map("arith.divf", s, cap)), cap)

    def alibi(self, s):
        self.has_bias = True
        g = self.g
        rates = self.data.uniform(0.02, 0.2, [g.size(a) for a in self.heads])
        rates = np.ceil(rates * 8) / 8 if self.is_exact else rates
        if "rounded positions" in self.odd:
            (key,) = self.rounded(self.j)
            if key.dtype != "f32":
                slopes = g.stored(self.heads, np.ceil(rates * 16) / 16, key.dtype)
                term = g.cast(g.map("arith.mulf", slopes, key), "f32")
                self.tolerance = max(self.tolerance, 2e-4)  # Scores of 500 have four decimals.
                return g.map("arith.addf", g.cast(s, "f32"), term)
        if self.is_static and self.maybe(0.2):
            self.is_linear &= s.dtype == "f32"
            distance = np.abs(np.arange(g.sizes["i"])[:, None] - np.arange(g.sizes["j"]))
            self.is_linear &= self.alignment == "top" and not self.has_window
            return g.map(
                "arith.addf",
                s,
                g.stored((*self.heads, "i", "j"), -rates[..., None, None] * distance, s.dtype),
            )
        slopes = (
            g.stored(self.heads, rates, "f32") if self.maybe() else g.argument(self.heads, rates)
        )
        ahead = g.map("arith.subi", self.position, self.j)
        if self.maybe(0.6):
            ahead = g.map("math.absi", ahead)
        else:
            self.is_linear = False  # Unless it is causal, which the lit tests cover.
        self.is_linear &= self.alignment in ("top", "bottom") and not self.has_window
        return g.map(
            "arith.subf", s, g.cast(g.commute("arith.mulf", slopes, g.cast(ahead, "f32")), s.dtype)
        )

    def bias(self, s):
        self.has_bias = True
        if self.pads_by_number:  # Which need not be 0 or 1.
            values = [LOWEST[s.dtype], -1e4]
            if s.dtype != "f32" and not self.rounds_exactly():
                values = [LOWEST["bf16"]] if s.dtype == "bf16" else [-2.0]
            g, value = self.g, self.rng.choice(values)
            self.absorbs_nan |= value <= -1e30
            flags = self.integers(
                ("b", "j"), self.rng.choice([0, 0, -1]), 1, self.rng.choice(["i64", "f32"])
            )
            self.is_finite, self.tolerance = True, max(self.tolerance, 8e-3 * (value == -1e4))
            return g.map(
                "arith.addf",
                s,
                g.map("arith.mulf", g.map("arith.subf", 1, g.cast(flags, s.dtype)), value),
            )
        axes = self.rng.choice(
            [("j",), ("b", "j"), (*self.heads, "j"), (*self.heads, "i", "j"), ("b", "i")]
        )
        self.is_linear &= "i" not in axes
        bias = self.normal(axes)
        self.bias_input = self.g.inputs[-1]
        if "low bias" in self.odd:
            low = self.rng.choice([-np.inf, LOWEST[s.dtype], max(-1e30, LOWEST[s.dtype])])
            low = (
                -np.inf if s.dtype == "f16" and not (self.is_exact and not self.mask_count) else low
            )
            self.g.inputs[-1][self.data.random(self.g.inputs[-1].shape) < 0.5] = low
            self.is_finite = True
        return self.g.commute("arith.addf", s, self.g.cast(bias, s.dtype))

    def bend(self, s):
        """A function of the score that no clause covers."""
        g = self.g
        distance = g.cast(g.cast(g.map("math.absi", g.map("arith.subi", self.position, self.j)), "f32"), s.dtype)  # fmt: skip
        return self.rng.choice([
            lambda: g.map("math.absf", s),
            lambda: g.map("arith.minimumf", g.map("arith.maximumf", s, -1.5), 1.5),
            lambda: g.map("arith.divf", s, g.map("arith.addf", distance, 1)),
            lambda: g.map("math.tanh", g.map("arith.addf", s, g.cast(self.normal((*self.heads, "j")), s.dtype))),
        ])()  # fmt: skip

    def table_by_distance(self, s):
        g, self.has_bias = self.g, True
        g.sizes["r"] = 5
        table = self.normal(("b", "r"))
        ahead = g.map("arith.subi", self.j, self.position)
        entry = g.map("arith.minsi", g.map("arith.maxsi", ahead, 0), 4)
        body = f"%b = linalg.index 0 : index %r = arith.index_cast %x0 : {entry.dtype} to index "
        body += f"%y = tensor.extract {table.name}[%b, %r] : {g.type_of(table)}"
        term = g.generic([entry], g.empty(("b", "i", "j"), "f32"), body)
        return g.commute("arith.addf", s, g.cast(term, s.dtype))

    def floor(self, s):
        g = self.g
        floor = -1.0 if "clamp" in self.odd else LOWEST[s.dtype]
        self.is_finite, self.is_linear = True, self.is_linear and not self.has_bias
        self.must_fuse &= not self.has_bias and self.weight_mask is None
        if self.maybe():
            return g.map("arith.maximumf", s, floor)
        self.zeroes_nan, self.is_linear = True, False  # This one drops NaN.
        self.must_fuse &= self.mask_count == 0 and s.dtype != "f16" and not self.scales_at_run_time
        return g.select(g.map("arith.cmpf ogt,", s, floor), s, floor)

    def scores(self, q, k):
        g = self.g
        places = self.rng.choice(["", "q", "k", "qk", "s", "s", "s"])
        q, k = (self.scale(x) if place in places else x for x, place in [(q, "q"), (k, "k")])
        s = self.product_with_keys(q, k)
        s = g.cast(s, "f32") if self.maybe(0.7) else s

        self.positions()
        masks = self.masks()
        self.mask_count, self.pads_by_number = len(masks), self.maybe(0.25)
        self.has_window = any(isinstance(m, np.ndarray) or len(m.axes) > 1 for m in masks)
        # Where a mask may provably hide every key, no product is left to find.
        self.must_fuse &= not masks or (
            g.sizes["j"] > 2 and g.sizes["i"] > 1 and self.alignment != "shifted"
        )
        self.first_mask = next((m for m in masks if isinstance(m, Tensor)), None)
        steps = [self.scale] * ("s" in places) + [self.cap] * self.maybe(0.2)
        added = [self.alibi] * self.maybe(0.2) + [self.bias] * (
            self.maybe(0.25) or "low bias" in self.odd
        )
        added += [self.table_by_distance] * ("table by distance" in self.odd)
        added += [self.bend] * ("bent scores" in self.odd)
        steps += added + [lambda x, mask=mask: self.hide(x, mask) for mask in masks]
        if "scale by pair" in self.odd:
            steps.insert(
                0, lambda x: g.map("arith.mulf", x, g.cast(self.normal(("i", "j"), 0.5), x.dtype))
            )
        if "scale after mask" in self.odd and s.dtype == "f32":
            steps.append(lambda x: g.map("arith.mulf", x, g.argument((), self.rng.choice([0.5, -0.5]))))  # fmt: skip
        self.has_floor = "clamp" in self.odd or self.maybe(0.08)
        steps += [self.floor] * self.has_floor
        for step in self.shuffled(steps) if "steps shuffled" in self.odd else steps:
            s = step(s)
        return g.cast(s, "f32")

    # Softmax.

    def named_softmax(self, s, axis):
        g = self.g
        op = f"linalg.softmax dimension({s.axes.index(axis)})"
        return g.named(op, g.operands([s]), g.empty(s.axes, s.dtype))

    def softmax_with_sink_column(self, s):
        g, at, first = self.g, s.axes.index("j"), self.maybe(0.3)
        g.sizes["n"] = g.sizes["j"] + 1
        sinks = g.arrange(self.normal(self.heads), ["u" if a == "j" else a for a in s.axes])
        s = g.concat([sinks, s] if first else [s, sinks], at, "n")
        if self.maybe():
            p = self.named_softmax(s, "n")
        else:
            e = g.map(
                "math.exp", g.map("arith.subf", s, g.reduce("arith.maximumf", s, "n", -math.inf))
            )
            p = g.map("arith.divf", e, g.reduce("arith.addf", e, "n", 0))
        return g.slice(p, "n", "j", int(first))

    def softmax(self, s):
        """Returns the weights, and what the product is yet to be divided by."""
        g, axis = self.g, "i" if "other axis" in self.odd else "j"
        way = self.rng.choice([
            "plain", "plain", "named", "unshifted", "reciprocal", "log", "log-sum-exp", "late", "base 2",
            "safe", "guarded", "no NaN", "sink", "sink column",
        ])  # fmt: skip
        self.way = way
        self.zeroes_nan |= way == "no NaN"
        self.must_fuse &= not (self.blends and way == "no NaN")
        self.must_fuse &= not (self.cached and way == "sink column")
        if "row shift" in self.odd:
            self.absorbs_nan = True
            s = g.map(
                "arith.subf", s, g.select(self.integers(("b", "i"), 0, 1, "i1"), 0, 1e30, "f32")
            )
        if self.weight_mask is None and way == "named":
            return self.named_softmax(s, axis), None
        if self.weight_mask is None and way == "sink column" and "j" not in g.dynamic:
            return self.softmax_with_sink_column(s), None

        peak = g.reduce(
            "arith.maximumf", s, "i" if "other maximum" in self.odd else axis, -math.inf
        )
        if way == "plain" and "other maximum" not in self.odd and self.maybe(0.3):
            body = "%c = arith.cmpf ogt, %x0, %out : f32 %y = arith.select %c, %x0, %out : f32"
            peak = g.generic([s], g.filled(peak.axes, -math.inf, "f32"), body)
        sinks = self.normal(self.heads) if way == "sink" else None
        if sinks:
            peak = g.map("arith.maximumf", peak, sinks)
        if way == "guarded":
            peak = g.select(g.map("arith.cmpf oeq,", peak, -math.inf), 0, peak)
        shifted = s if way == "unshifted" else g.map("arith.subf", s, peak)
        if way == "plain" and self.maybe(0.3):  # A temperature, after the maximum.
            temperature = self.rng.choice([0.7, 2.0])
            shifted = g.map("arith.divf", shifted, temperature)
            if self.barely_hides and temperature > 1:  # -5000 hides nothing for certain.
                self.is_linear = self.must_fuse = False
            self.must_fuse &= self.dtype == "f32" or not self.is_finite
            self.tolerance *= 2
        if way == "base 2":
            e = g.map("math.exp2", g.map("arith.mulf", shifted, math.log2(math.e)))
        else:
            e = g.map("math.exp", shifted)
        summed = e
        if self.weight_mask is not None:
            summed = e = g.commute("arith.mulf", e, g.cast(self.weight_mask, "f32"))
            self.must_fuse &= way not in ("guarded", "no NaN", "log", "log-sum-exp", "safe")
        if "other sum" in self.odd:
            summed = g.map("math.exp", g.map("arith.mulf", shifted, 0.5))
        total = g.reduce("arith.addf", summed, axis, 0)
        if sinks:
            total = g.commute(
                "arith.addf", total, g.map("math.exp", g.map("arith.subf", sinks, peak))
            )
        if way == "guarded":
            total = g.select(g.map("arith.cmpf oeq,", total, 0), 1, total)
        if "epsilon" in self.odd:
            total = g.map("arith.addf", total, 0.1)

        if way == "late" and axis == "j":
            return e, total
        if way == "log":
            return g.map("math.exp", g.map("arith.subf", shifted, g.map("math.log", total))), None
        if way == "log-sum-exp":
            self.must_fuse &= not self.is_finite and not self.has_bias
            lse = g.commute("arith.addf", g.map("math.log", total), peak)
            return g.map("math.exp", g.map("arith.subf", s, lse)), None
        if way == "reciprocal":
            return g.commute("arith.mulf", e, g.map("arith.divf", 1, total)), None
        p = g.map("arith.divf", e, total)
        if way == "safe":
            some = g.reduce("arith.ori", g.map("arith.cmpf une,", s, -math.inf), axis, False)
            return g.select(some, p, 0), None
        return (g.select(g.map("arith.cmpf uno,", p, p), 0, p) if way == "no NaN" else p), None

    def build(self):
        g = self.g
        q, k, v = self.operands()
        p, divisor = self.softmax(self.scores(q, k))
        if "squared" in self.odd:
            p = g.map("arith.mulf", p, p)
        if "mask after" in self.odd:
            mask = (
                self.first_mask
                if self.first_mask and self.maybe()
                else self.computed_mask("causal")
            )
            p = (
                g.select(mask, p, 0)
                if self.maybe()
                else g.map("arith.mulf", p, g.cast(mask, "f32"))
            )
        if "row factor" in self.odd:
            p = g.map(
                "arith.mulf", p, self.normal(self.rng.choice([self.heads, ("b", "i"), ("j",)]))
            )
        self.absorbs_nan |= "mask after" in self.odd
        if "returned" in self.odd:
            self.extra_results.append(p)
        out = self.product_with_values(g.cast(p, self.dtype), v)
        if divisor:
            out = g.map("arith.divf", g.cast(out, "f32"), divisor)
            if self.weight_mask is None and self.maybe(0.3):
                out = g.select(g.map("arith.cmpf ogt,", divisor, 0), out, 0)
                self.must_fuse &= not self.blends
                self.zeroes_nan = True
            out = g.cast(out, self.dtype)
        if self.maybe():
            out = g.fold(g.arrange(out, ("b", "i", *self.heads, "e")), *self.heads, "e")
        return out

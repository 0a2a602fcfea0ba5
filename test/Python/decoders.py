"""Small decoders as MLIR text, in each of the ways that a graph may keep a cache."""

from dataclasses import dataclass

import numpy as np

VOCABULARY, LAYERS, CAPACITY = 11, 2, 48
# The model's width, query heads, KV heads, their widths, the vocabulary, two axes that broadcast, and a fixed length.
LETTERS = {"m": 12, "h": 4, "g": 2, "d": 8, "e": 4, "v": VOCABULARY, "u": 1, "w": 1, "c": CAPACITY}

# The bodies of masks and biases, over the key %j, the query's position %pos, and the head %h.
CAUSAL = "%causal = arith.cmpi sle, %j, %pos : index\n%gap = arith.subi %pos, %j : index\n"
MASKS = {
    "causal": CAUSAL + "%r = arith.ori %causal, %causal : i1",
    "window": CAUSAL
    + "%near = arith.cmpi slt, %gap, %c5 : index\n%r = arith.andi %causal, %near : i1",
    "first keys and window": CAUSAL
    + """%near = arith.cmpi slt, %gap, %c5 : index
    %first = arith.cmpi slt, %j, %c2 : index
    %either = arith.ori %near, %first : i1
    %r = arith.andi %causal, %either : i1""",
    "none": "%r = arith.constant true",
}
FLOATS = """%gap = arith.subi %pos, %j : index
    %h1 = arith.addi %h, %c1 : index
    %hi = arith.index_cast %h1 : index to i64
    %ji = arith.index_cast %j : index to i64
    %gi = arith.index_cast %gap : index to i64
    %hf = arith.sitofp %hi : i64 to f32
    %jf = arith.sitofp %ji : i64 to f32
    %gf = arith.sitofp %gi : i64 to f32
    %tenth = arith.constant 0.1 : f32
    %slope = arith.mulf %hf, %tenth : f32
    """
BIASES = {
    "alibi": FLOATS + "%r = arith.mulf %slope, %jf : f32",
    "curve": FLOATS + "%x = arith.mulf %slope, %gf : f32\n%r = math.tanh %x : f32",
}


@dataclass(frozen=True)
class Decoder:
    batch: int | None = 1  # None is dynamic.
    count: int | None = 1
    update: str = "concat"  # Or insert, scatter or select, into a cache of fixed size.
    mask: str = "causal"
    bias: str | None = None
    padding: bool = False
    counts_mask: bool = False  # Positions are the sum of a mask of fixed length, less 1.
    latent: bool = False  # The values are the keys' first columns.
    last_only: bool = False
    fault: str | None = None  # Something that must keep it from being paged.

    @property
    def caches(self):
        return LAYERS * (1 if self.latent else 2)

    def text(self):
        return Writer(self).write()

    def run(self, function, tokens):
        """The logits of one sequence from the graph as it is, in every place of its batch."""
        batch, count = self.batch or 2, self.count or 2
        grows = self.update == "concat"
        shape = (batch, LETTERS["g"], 0 if grows else CAPACITY, LETTERS["d"])
        caches, rows = [np.zeros(shape, np.float32)] * self.caches, []
        padded = np.resize(tokens, -(-len(tokens) // count) * count)
        for past in range(0, len(padded), count):
            inputs = [np.tile(padded[past : past + count], (batch, 1))]
            if self.update == "scatter":
                inputs.append(np.arange(past, past + count))
            elif not grows:
                inputs.append(np.array(past))
            if self.padding:
                real = (
                    np.arange(past + count if grows and not self.counts_mask else CAPACITY)
                    < past + count
                )
                inputs.append(np.tile(real, (batch, 1)).astype(np.int64))
            logits, *caches = function(*inputs, *caches)
            rows.append(logits[-1])
        return np.concatenate(rows)[: len(tokens)]


class Writer:
    """A value is a name, the letters of its axes, and its element type."""

    def __init__(self, decoder):
        self.decoder, self.lines = decoder, []
        self.random = np.random.default_rng(7)
        fixed = None if decoder.update == "concat" else CAPACITY
        self.sizes = LETTERS | {"b": decoder.batch, "i": decoder.count, "p": fixed, "j": fixed}

    def type(self, value):
        _, axes, element = value
        return "tensor<" + "".join(f"{self.sizes[a] or '?'}x" for a in axes) + element + ">"

    def add(self, text, axes, element="f32"):
        value = (f"%t{len(self.lines)}", axes, element)
        self.lines.append(f"{value[0]} = {text.replace('TYPE', self.type(value))}")
        return value

    def empty(self, axes, element="f32"):
        dynamic = ", ".join(f"%size_{a}" for a in axes if not self.sizes[a])
        return self.add(f"tensor.empty({dynamic}) : TYPE", axes, element)

    def weight(self, axes):
        numbers = self.random.normal(0, 0.4, [self.sizes[a] for a in axes]).astype(np.float32)
        return self.add(f'arith.constant dense<"0x{numbers.tobytes().hex()}"> : TYPE', axes)

    def generic(self, axes, inputs, body, element="f32"):
        """The body has %a0, %a1... and %out, an index for each letter, and %pos; it yields %r."""
        loops = axes + "".join(dict.fromkeys(a for x in inputs for a in x[1] if a not in axes))
        out = self.empty(axes, element)
        if loops != axes:
            fill = f"linalg.fill ins(%zero_{element} : {element}) outs({out[0]} : TYPE) -> TYPE"
            out = self.add(fill, axes, element)
        maps = [f"affine_map<({', '.join(loops)}) -> ({', '.join(x[1])})>" for x in [*inputs, out]]
        kinds = ['"parallel"' if a in axes else '"reduction"' for a in loops]
        ins = f"ins({', '.join(x[0] for x in inputs)} : {', '.join(map(self.type, inputs))})"
        arguments = [*(f"%a{n}: {x[2]}" for n, x in enumerate(inputs)), f"%out: {element}"]
        head = [f"%{a} = linalg.index {n} : index" for n, a in enumerate(loops) if a in "bhij"]
        if "%pos" in body and self.decoder.update == "scatter":
            head.append(f"%given = tensor.extract %positions[%i] : {self.type(('', 'i', 'i64'))}")
            head.append("%pos = arith.index_cast %given : i64 to index")
        elif "%pos" in body:
            head.append("%pos = arith.addi %size_p0, %i : index")
        lines = "\n".join([*head, body, f"linalg.yield %r : {element}"])
        return self.add(
            f"linalg.generic {{indexing_maps = [{', '.join(maps)}], iterator_types = "
            f"[{', '.join(kinds)}]}} {ins if inputs else ''} outs({out[0]} : TYPE) {{\n"
            f"^bb0({', '.join(arguments)}):\n{lines}\n}} -> TYPE",
            axes,
            element,
        )

    def product(self, axes, x, weight_axes):
        body = "%x = arith.mulf %a0, %a1 : f32\n%r = arith.addf %x, %out : f32"
        return self.generic(axes, [x, self.weight(weight_axes)], body)

    def size(self, letter):
        return self.sizes[letter] or f"%size_{letter}"

    def updated(self, cache, new):
        """The cache, with the new keys or values at their positions."""
        kinds, sizes = (
            (self.type(cache), self.type(new)),
            ", ".join(str(self.size(a)) for a in "bgid"),
        )
        if self.decoder.update == "concat":
            return self.add(
                f"tensor.concat dim(2) {cache[0]}, {new[0]} : ({', '.join(kinds)}) -> TYPE", "bgjd"
            )
        if self.decoder.update == "insert":
            return self.add(
                f"tensor.insert_slice {new[0]} into {cache[0]}[0, 0, %size_p0, 0] [{sizes}] "
                f"[1, 1, 1, 1] : {kinds[1]} into TYPE",
                "bgjd",
            )
        if self.decoder.update == "select":
            body = f"""%here = arith.cmpi eq, %j, %size_p0 : index
                %g = linalg.index 1 : index
                %d = linalg.index 3 : index
                %new = tensor.extract {new[0]}[%b, %g, %c0, %d] : {kinds[1]}
                %r = arith.select %here, %new, %a0 : f32"""
            return self.generic("bgjd", [(cache[0], "bgjd", "f32")], body)
        text = f"""%given = tensor.extract %positions[%i] : {self.type(("", "i", "i64"))}
            %j = arith.index_cast %given : i64 to index
            %new = tensor.extract {new[0]}[%b, %g, %i, %d] : {kinds[1]}
            %next_d = tensor.insert %new into %in_d[%b, %g, %j, %d] : TYPE"""
        for axis, outer in zip("digb", "igb_", strict=True):
            start = cache[0] if axis == "b" else f"%in_{outer}"
            text = (
                ("" if axis == "b" else f"%next_{outer} = ")
                + f"scf.for %{axis} = %c0 to %size_{axis} step %c1 iter_args(%in_{axis} = {start}) "
                f"-> TYPE {{\n{text}\nscf.yield %next_{axis} : TYPE\n}}"
            )
        return self.add(text, "bgjd")

    def begin(self):
        decoder = self.decoder
        ids = ("%ids", "bi", "i64")
        caches = [(f"%cache{n}", "bgpd", "f32") for n in range(decoder.caches)]
        arguments = [ids]
        if decoder.update != "concat":
            arguments.append(("%positions", "i" if decoder.update == "scatter" else "", "i64"))
        arguments += [
            ("%real", "bc" if decoder.counts_mask else "bj", "i64")
        ] * decoder.padding + caches
        self.lines += [f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 5)]
        self.lines += [f"%size_{a} = arith.constant {LETTERS[a]} : index" for a in "gd"]
        self.lines += [
            "%zero_f32 = arith.constant 0.0 : f32",
            "%zero_i64 = arith.constant 0 : i64",
            f"%size_b = tensor.dim %ids, %c0 : {self.type(ids)}",
            f"%size_i = tensor.dim %ids, %c1 : {self.type(ids)}",
        ]
        if decoder.update == "concat":
            self.lines += [
                f"%size_p0 = tensor.dim %cache0, %c2 : {self.type(caches[0])}",
                "%size_j = arith.addi %size_p0, %size_i : index",
            ]
        elif decoder.update != "scatter":
            self.lines += [
                "%start = tensor.extract %positions[] : tensor<i64>",
                "%size_p0 = arith.index_cast %start : i64 to index",
            ]
        return arguments, caches

    def embed(self):
        table = self.weight("vm")
        place = "%i" if self.decoder.fault == "place in the call" else "%pos"
        if self.decoder.counts_mask:
            total = self.generic(
                "b", [("%real", "bc", "i64")], "%r = arith.addi %a0, %out : i64", "i64"
            )
            self.lines += [
                f"%total = tensor.extract {total[0]}[%c0] : {self.type(total)}",
                "%length = arith.index_cast %total : i64 to index",
                "%counted = arith.subi %length, %c1 : index",
            ]
            place = "%counted"
        body = f"""%id = arith.index_cast %a0 : i64 to index
            %m = linalg.index 2 : index
            %word = tensor.extract {table[0]}[%id, %m] : {self.type(table)}
            %whole = arith.index_cast {place} : index to i64
            %real_pos = arith.sitofp %whole : i64 to f32
            %angle = arith.mulf %real_pos, %a1 : f32
            %wave = math.sin %angle : f32
            %r = arith.addf %word, %wave : f32"""
        x = self.generic("bim", [("%ids", "bi", "i64"), self.weight("m")], body)
        if mixed := {"mixes tokens": "bm", "mixes sequences": "im"}.get(self.decoder.fault):
            total = self.generic(mixed, [x], "%r = arith.addf %a0, %out : f32")
            x = self.generic("bim", [x, total], "%r = arith.addf %a0, %a1 : f32")
        return x

    def clauses(self):
        decoder = self.decoder
        operands = {"boolean_mask": self.generic("uwij", [], MASKS[decoder.mask], "i1")}
        if decoder.padding:
            body = "%no = arith.constant 0 : i64\n%r = arith.cmpi ne, %a0, %no : i64"
            real = ("%real", "bj", "i64")
            if decoder.counts_mask:
                cut = f"%real[0, 0] [1, %size_j] [1, 1] : tensor<1x{CAPACITY}xi64> to TYPE"
                real = self.add(f"tensor.extract_slice {cut}", "bj", "i64")
            operands["key_valid"] = self.generic("bj", [real], body, "i1")
        if decoder.bias:
            operands["bias"] = self.generic("uhij", [], BIASES[decoder.bias])
        return " ".join(f"{name}({x[0]} : {self.type(x)})" for name, x in operands.items())

    def write(self):
        decoder = self.decoder
        arguments, caches = self.begin()
        x, clauses, returned = self.embed(), self.clauses(), []
        for _ in range(LAYERS):
            query = self.product("bihd", x, "mhd")
            keys = self.updated(caches[len(returned)], self.product("bgid", x, "mgd"))
            returned.append(keys)
            if decoder.latent:
                sizes = ", ".join(str(self.size(a)) for a in "bgje")
                values = self.add(
                    f"tensor.extract_slice {keys[0]}[0, 0, 0, 0] [{sizes}] [1, 1, 1, 1] : "
                    f"{self.type(keys)} to TYPE",
                    "bgje",
                )
            else:
                values = self.updated(caches[len(returned)], self.product("bgid", x, "mgd"))
                returned.append(values)
            width = values[1][-1]
            y = self.add(
                f"flash.attention {query[0]}, {keys[0]}, {values[0]} layout<bshd, bhsd> {clauses} "
                f": {self.type(query)}, {self.type(keys)}, {self.type(values)} -> TYPE",
                "bih" + width,
            )
            body = "%x = math.tanh %a1 : f32\n%r = arith.addf %a0, %x : f32"
            x = self.generic("bim", [x, self.product("bim", y, f"h{width}m")], body)

        if decoder.last_only:
            self.lines.append("%last = arith.subi %size_i, %c1 : index")
            x = self.add(
                f"tensor.extract_slice {x[0]}[0, %last, 0] [{self.size('b')}, 1, {LETTERS['m']}] "
                f"[1, 1, 1] : {self.type(x)} to TYPE",
                "bum",
            )
        results = [self.product(x[1][:2] + "v", x, "mv"), *returned]
        if decoder.fault == "returns the old cache":
            results[-1] = caches[-1]
        if decoder.fault == "returns a changed cache":
            results[-1] = self.generic("bgjd", [results[-1]], "%r = arith.addf %a0, %a0 : f32")
        if decoder.fault == "reads the cache":
            results.append(self.generic("bg", [returned[0]], "%r = arith.addf %a0, %out : f32"))
        types = ", ".join(map(self.type, results))
        signature = ", ".join(f"{x[0]}: {self.type(x)}" for x in arguments)
        self.lines.append(f"return {', '.join(x[0] for x in results)} : {types}")
        return f"func.func @main({signature}) -> ({types}) {{\n" + "\n".join(self.lines) + "\n}\n"

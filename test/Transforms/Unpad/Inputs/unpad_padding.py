"""Runs stacks with several kinds of masks before and after --flash-unpad=padded-rows=zero.

Each must give zero at the positions that the table calls padding, and its old results at the rest.
"""

import sys
from pathlib import Path

import numpy as np
from unpad_random import Graph, command, run

B, S = 4, 8
J = np.arange(S)
LENGTHS = np.array([8, 6, 3, 0])
M = np.stack([J >= 0, J < 6, J >= 5, J % 3 != 1])  # No padding; right; left; holes.
OTHER = np.stack([J % 2 == 0] * B)
ALL = np.ones((B, S), bool)

# Each condition's inputs, with their axes, and the body that makes %r of them and of position %j.
CONDITIONS = {
    "m": ([("bs", "i1", M)], "%r = arith.andi %a, %a : i1"),
    "other": ([("bs", "i1", OTHER)], "%r = arith.andi %a, %a : i1"),
    "ints": ([("bs", "i32", M)], "%r = arith.cmpi ne, %a, %none : i32"),
    "j<len": ([("b", "i32", LENGTHS)], "%r = arith.cmpi slt, %j, %a : i32"),
    "ints<4": ([("bs", "i32", np.stack([J] * B))], "%r = arith.cmpi slt, %a, %four : i32"),
    "j<4": ([], "%r = arith.cmpi slt, %j, %four : i32"),
    "j<n": ([("", "i32", 4)], "%r = arith.cmpi slt, %j, %a : i32"),
    "shared": ([("s", "i1", J < 4)], "%r = arith.andi %a, %a : i1"),
    "constant": ([], "%r = tensor.extract %stored[%row, %column] : tensor<4x8xi1>"),
    "j<min(len,4)": (
        [("b", "i32", LENGTHS)],
        "%n = arith.minsi %a, %four : i32\n%r = arith.cmpi slt, %j, %n : i32",
    ),
    "ints*(j<4)": (
        [("bs", "i32", M)],
        """%early = arith.cmpi slt, %j, %four : i32
        %factor = arith.extui %early : i1 to i32
        %product = arith.muli %a, %factor : i32
        %r = arith.cmpi ne, %product, %none : i32""",
    ),
    "feature": ([("bs0", "i32", np.stack([OTHER, M], -1))], "%r = arith.cmpi ne, %a, %none : i32"),
}

# Each layer's "key mask / query mask", the clauses of all layers, and the positions that are real.
CASES = [
    (["m", "m"], "", M),
    (["ints"], "", M),
    (["j<len"], "", LENGTHS[:, None] > J),
    (["m j<4", "m j<4"], "", M),
    (["m constant shared j<n"], "", M),
    (["m j<4 / m j<4"], "", M),
    (["j<4"], "", ALL),
    (["j<n"], "", ALL),
    (["ints<4"], "", ALL),
    (["shared"], "", ALL),
    (["constant"], "", ALL),
    (["feature"], "", ALL),
    (["j<min(len,4)"], "", ALL),
    (["ints*(j<4)"], "", ALL),
    (["/ j<4"], "", ALL),
    (["constant / constant"], "", ALL),
    (["m / j<4"], "", M),
    (["m other"], "", M | OTHER),
    (["m feature"], "", M | OTHER),
    (["m / other"], "", M | OTHER),
    (["m other", "m"], "", M),
    (["m", "m other"], "", M),
    (["other", "m"], "", M | OTHER),
    (["j<4", "other"], "", ALL),
    (["other", ""], "", ALL),
    # The rest of a mask keeps hiding keys at their old positions.
    (["m j<4", "m constant"], "window<left = 2, right = 1> empty_rows<nan>", M),
    # Real rows that see no key keep the weights that they give to padded ones.
    (["m j<4", "m j<4"], "empty_rows<fill(-1.0e9)>", M),
    (["m", "m"], "mask<causal> empty_rows<penalty(-1.0e4)>", M),
]


class Stack:
    def __init__(self, g, layers, clauses):
        self.g, self.inputs = g, {}
        x = g.argument([B, S, 2, 4])
        for layer in layers:
            masks = zip(["key_valid", "query_valid"], layer.split("/"), strict=False)
            words = [f"{side}({self.mask(names.split()).typed})" for side, names in masks if names]
            text = f"flash.attention {x.name}, {x.name}, {x.name} layout<bshd> {' '.join(words)}"
            y = g.op(f"{text} {clauses} : {x.type}, {x.type}, {x.type} ->", x.shape)
            x = g.generic("bshd,bshd->bshd", [x, y], "%r = arith.addf %a, %b : f32")
        self.result = x

    def mask(self, names):
        masks = [self.condition(name) for name in names]
        while len(masks) > 1:
            both = [("bs", masks.pop()), ("bs", masks.pop())]
            masks.append(self.flags(both, "%r = arith.andi %a, %b : i1"))
        return masks[0]

    def condition(self, name):
        inputs, body = CONDITIONS[name]
        for _, element, data in inputs:
            if id(data) not in self.inputs.setdefault(element, {}):
                self.inputs[element][id(data)] = self.g.argument(np.shape(data), element, data)
        return self.flags([(axes, self.inputs[e][id(data)]) for axes, e, data in inputs], body)

    def flags(self, inputs, body):
        out = self.g.op("tensor.empty() :", [B, S], "i1")
        maps = [f"affine_map<(b, s) -> ({','.join(axes)})>" for axes, _ in [*inputs, ("bs", out)]]
        tensors = [tensor for _, tensor in inputs]
        ins = f"ins({', '.join(t.name for t in tensors)} : {', '.join(t.type for t in tensors)})"
        scalars = "".join(f"%{n}: {t.element}, " for n, t in zip("ab", tensors, strict=False))
        return self.g.op(
            f"""linalg.generic {{indexing_maps = [{", ".join(maps)}],
                iterator_types = ["parallel", "parallel"]}} {ins if inputs else ""}
                outs({out.typed}) {{
            ^bb0({scalars}%out: i1):
              %row = linalg.index 0 : index
              %column = linalg.index 1 : index
              %j = arith.index_cast %column : index to i32
              {body}
              linalg.yield %r : i1
            }} ->""",
            [B, S],
            "i1",
        )


def main():
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    g = Graph(0)
    stored = (np.random.default_rng(0).random((B, S)) < 0.6).astype(int).tolist()
    g.lines += [
        "%none = arith.constant 0 : i32",
        "%four = arith.constant 4 : i32",
        f"%stored = arith.constant dense<{stored}> : tensor<4x8xi1>",
    ]
    results = [Stack(g, layers, clauses).result for layers, clauses, _ in CASES]
    source, packed = g.write(results, folder), folder / "packed.mlir"
    command("flash-opt", source, "--flash-unpad=padded-rows=zero", "-o", packed)

    before, after = (run(graph, g, results) for graph in (source, packed))
    wrong = [
        (layers, clauses)
        for (layers, clauses, real), want, got in zip(CASES, before, after, strict=True)
        if not np.allclose(got, np.where(real[..., None, None], want, 0), 0, 1e-5, equal_nan=True)
    ]
    assert not wrong, wrong


if __name__ == "__main__":
    main()

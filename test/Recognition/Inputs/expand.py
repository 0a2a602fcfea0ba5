"""Expands a short description of attention's logits into a function in linalg.

Each line of a test file that starts with `ATTENTION name(sizes) {` opens a scalar body, which ends at
a line holding `}`. The body reads the score %s and the indices %b, %h, %i and %j, and defines %x,
the logit. Further tensor arguments follow the sizes, after a semicolon, and are read with
tensor.extract. The function is `softmax(x) . v` over [B, H, S, 8] operands.

Usage: expand.py FILE [--main]. With --main, a function `main` calls all the others.
"""

import re
import sys
from pathlib import Path

PARALLEL = ", ".join(['"parallel"'] * 4)


def contraction(name, x, y, maps, out):
    lists = ", ".join(f"affine_map<(b, h, i, j, d) -> (b, h, {m})>" for m in maps)
    kinds = ", ".join(
        '"parallel"' if loop in f"b h {maps[2]}" else '"reduction"' for loop in "bhijd"
    )
    return f"""
  %{name}_empty = tensor.empty() : {out}
  %{name}_zero = linalg.fill ins(%zero : f32) outs(%{name}_empty : {out}) -> {out}
  %{name} = linalg.generic {{indexing_maps = [{lists}], iterator_types = [{kinds}]}}
      ins({x[0]}, {y[0]} : {x[1]}, {y[1]}) outs(%{name}_zero : {out}) {{
  ^bb0(%left: f32, %right: f32, %sum: f32):
    %product = arith.mulf %left, %right : f32
    %total = arith.addf %sum, %product : f32
    linalg.yield %total : f32
  }} -> {out}"""


def expand(name, queries, keys, extras, body):
    q, kv, matrix = (
        f"tensor<2x2x{shape}xf32>" for shape in (f"{queries}x8", f"{keys}x8", f"{queries}x{keys}")
    )
    arguments = f"%q: {q}, %k: {kv}, %v: {kv}" + (f", {extras}" if extras else "")
    indices = "\n".join(f"    %{axis} = linalg.index {n} : index" for n, axis in enumerate("bhij"))
    identity = "affine_map<(b, h, i, j) -> (b, h, i, j)>"
    text = f"""func.func @{name}({arguments}) -> {q} {{
  %zero = arith.constant 0.0 : f32
  %minus_inf = arith.constant 0xFF800000 : f32
  %lowest = arith.constant -3.40282347E+38 : f32
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  {contraction("scores", ("%q", q), ("%k", kv), ["i, d", "j, d", "i, j"], matrix)}
  %logits = linalg.generic {{indexing_maps = [{identity}, {identity}], iterator_types = [{PARALLEL}]}}
      ins(%scores : {matrix}) outs(%scores_empty : {matrix}) {{
  ^bb0(%s: f32, %unused: f32):
{indices}
{body}
    linalg.yield %x : f32
  }} -> {matrix}
  %p = linalg.softmax dimension(3) ins(%logits : {matrix}) outs(%scores_empty : {matrix}) -> {matrix} loc("{name}")
  {contraction("result", ("%p", matrix), ("%v", kv), ["i, j", "j, d", "i, d"], q)}
  return %result : {q}
}}"""
    return text, re.findall(r"tensor<[^>]*>", arguments), q


def main():
    source = Path(sys.argv[1]).read_text()
    pattern = r"^ATTENTION (\w+)\((\d+), (\d+)(?:; (.*?))?\) \{\n(.*?)^\}"
    parameters, calls, results = [], [], []
    for name, *rest in re.findall(pattern, source, re.MULTILINE | re.DOTALL):
        text, types, result = expand(name, *rest)
        print(text)
        names = [f"%{name}{n}" for n in range(len(types))]
        parameters += [f"{n}: {t}" for n, t in zip(names, types, strict=True)]
        calls.append(
            f"%{name} = call @{name}({', '.join(names)}) : ({', '.join(types)}) -> {result}"
        )
        results.append((f"%{name}", result))
    if "--main" in sys.argv:
        names, types = (", ".join(column) for column in zip(*results, strict=True))
        print(
            f"func.func @main({', '.join(parameters)}) -> ({types}) {{",
            *calls,
            f"return {names} : {types}",
            "}",
            sep="\n",
        )


if __name__ == "__main__":
    main()

"""traffic.py PAGE GRAPH MPIRUN...: holds the docs' formula to a count, and their table to it."""

import json
import re
import subprocess
import sys
from math import ceil
from pathlib import Path

page, graph, *mpirun = sys.argv[1:]
text = Path(page).read_text()
formulas = dict(re.findall(r"^(forward|backward) += (.*)$", text, re.MULTILINE))


def predict(direction, **sizes):
    c, h = ceil(sizes["S"] / sizes["n"]), ceil(sizes["H"] / sizes["n"])
    return eval(formulas[direction], {"c": c, "h": h, **sizes})


def count(entry, ranks, heads, key_heads):
    Path(graph).write_text(GRAPH.replace("HEADS", str(heads)).replace("KEYS", str(key_heads)))
    command = ["flash-run", graph, "-O0", "--seed=1", "--benchmark=1", f"--entry={entry}"]
    report = subprocess.check_output([*mpirun, "-n", str(ranks), *command])
    return json.loads(report)["exchanged_bytes"]


GRAPH = """
!q = tensor<2x13xHEADSx8xf16>
!k = tensor<2x13xKEYSx8xf16>
!v = tensor<2x13xKEYSx4xf16>
!o = tensor<2x13xHEADSx4xf16>
!l = tensor<2xHEADSx13xf32>
func.func @forward(%q: !q, %k: !k, %v: !v) -> !o {
  %out = flash.attention %q, %k, %v layout<bshd> : !q, !k, !v -> !o
  return %out : !o
}
func.func @backward(%q: !q, %k: !k, %v: !v, %out: !o, %lse: !l, %g: !o) -> (!q, !k, !v) {
  %d:3 = flash.attention_grad %q, %k, %v layout<bshd> saved(%out, %lse : !o, !l)
      grad_output(%g : !o) : !q, !k, !v -> !q, !k, !v
  return %d#0, %d#1, %d#2 : !q, !k, !v
}
func.func @step(%q: !q, %k: !k, %v: !v, %g: !o) -> (!o, !q, !k, !v) {
  %out, %lse = flash.attention %q, %k, %v layout<bshd> : !q, !k, !v -> !o, !l
  %d:3 = flash.attention_grad %q, %k, %v layout<bshd> saved(%out, %lse : !o, !l)
      grad_output(%g : !o) : !q, !k, !v -> !q, !k, !v
  return %out, %d#0, %d#1, %d#2 : !o, !q, !k, !v
}"""

# A gradient beside its forward op sends only as much again.
PARTS = {"forward": ["forward"], "backward": ["backward"], "step": ["forward", "forward"]}

# Each k is what the neediest rank uses, as the comment shows.
for entry, n, heads, key_heads, k in [
    ("forward", 3, 6, 2, 2),  # Heads 2 and 3 are in groups 0 and 1.
    ("backward", 4, 6, 2, 1),  # Two ranks share each group.
    ("step", 2, 6, 2, 1),  # Each rank has one group.
    ("forward", 6, 28, 4, 2),  # Heads 5 to 9 are in groups 0 and 1.
    ("backward", 3, 32, 8, 4),  # Heads 11 to 21 are in groups 2 to 5.
    ("step", 3, 32, 8, 4),
]:
    sizes = {"n": n, "B": 2, "S": 13, "H": heads, "k": k, "D": 8, "Dv": 4, "e": 2}
    expected = sum(predict(part, **sizes) for part in PARTS[entry])
    counted = count(entry, n, heads, key_heads)
    assert counted == expected, (entry, sizes, counted, expected)

rows = re.findall(r"^\| (\d+) \|.* (\d+) \| ([\d,]+) MiB \| ([\d,]+) MiB \|$", text, re.MULTILINE)
assert {"8", "64"} <= {row[0] for row in rows}
for ranks, stated, *figures in rows:
    n = int(ranks)
    groups, h = [head // 8 for head in range(64)], ceil(64 / n)
    k = max(len(set(groups[first : first + h])) for first in range(0, 64, h))
    assert k == int(stated), (ranks, k)
    for direction, figure in zip(["forward", "backward"], figures, strict=True):
        sent = predict(direction, n=n, B=1, S=131072, H=64, k=k, D=128, Dv=128, e=2)
        assert f"{sent / 2**20:,.0f}" == figure, (ranks, direction, sent / 2**20)

"""traffic.py PAGE GRAPH MPIRUN...: holds the docs' formula to a count, and their table to it."""

import json
import re
import subprocess
import sys
from math import ceil, gcd
from pathlib import Path

page, graph, *mpirun = sys.argv[1:]
text = Path(page).read_text()
formulas = dict(re.findall(r"^(forward|backward) += (.*)$", text, re.MULTILINE))


def predict(direction, **sizes):
    n, heads, group = sizes["n"], sizes["H"], sizes["H"] // sizes["G"]
    h = ceil(heads / n)
    has_own_ranks = n >= sizes["G"] and ceil(group / (n // sizes["G"])) == h
    k = 1 if has_own_ranks else h // gcd(group, h)
    return eval(formulas[direction], {"c": ceil(sizes["S"] / n), "h": h, "k": k, **sizes})


Path(graph).write_text("""
!q = tensor<2x13x6x8xf16>
!k = tensor<2x13x2x8xf16>
!v = tensor<2x13x2x4xf16>
!o = tensor<2x13x6x4xf16>
!l = tensor<2x6x13xf32>
func.func @forward(%q: !q, %k: !k, %v: !v) -> !o {
  %out = flash.attention %q, %k, %v layout<bshd> : !q, !k, !v -> !o
  return %out : !o
}
func.func @backward(%q: !q, %k: !k, %v: !v, %out: !o, %lse: !l, %g: !o) -> (!q, !k, !v) {
  %d:3 = flash.attention_grad %q, %k, %v layout<bshd> saved(%out, %lse : !o, !l)
      grad_output(%g : !o) : !q, !k, !v -> !q, !k, !v
  return %d#0, %d#1, %d#2 : !q, !k, !v
}""")
for direction, ranks in [("forward", 3), ("backward", 4)]:
    command = ["flash-run", graph, "-O0", "--seed=1", "--benchmark=1", f"--entry={direction}"]
    counted = json.loads(subprocess.check_output([*mpirun, "-n", str(ranks), *command]))
    expected = predict(direction, n=ranks, B=2, S=13, H=6, G=2, D=8, Dv=4, e=2)
    assert counted["exchanged_bytes"] == expected, (direction, counted, expected)

rows = re.findall(r"^\| (\d+) \|.* ([\d,]+) MiB \| ([\d,]+) MiB \|$", text, re.MULTILINE)
assert {"8", "64"} <= {row[0] for row in rows}
for ranks, *figures in rows:
    for direction, figure in zip(["forward", "backward"], figures, strict=True):
        sent = predict(direction, n=int(ranks), B=1, S=131072, H=64, G=8, D=128, Dv=128, e=2)
        assert f"{sent / 2**20:,.0f}" == figure, (ranks, direction, sent / 2**20)

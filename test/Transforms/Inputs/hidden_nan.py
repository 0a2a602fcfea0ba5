"""hidden_nan.py PAGE SCRATCH ELEMENT FLASH-RUN...: holds a backend to the page's table on NaN."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np

page, scratch, element, *command = sys.argv[1:]
rows = dict(re.findall(r"^\| (A .* hides) \| (.*) \|$", Path(page).read_text(), re.MULTILINE))

GRAPH = """
!x = tensor<1x5x1x64xELEMENT>
!l = tensor<1x1x5xf32>
func.func @main(%q: !x, %k: !x, %v: !x) -> (!x, !l, !x, !x, !x) {
  %valid = arith.constant dense<[[1, 0, 1, 1, 1]]> : tensor<1x5xi1>
  %mask = arith.constant dense<[[[[1, 1, 1, 0, 1]]]]> : tensor<1x1x1x5xi1>
  %out, %lse = flash.attention %q, %k, %v layout<bshd> HIDDEN : !x, !x, !x -> !x, !l
  %d:3 = flash.attention_grad %q, %k, %v layout<bshd> saved(%out, %lse : !x, !l)
      grad_output(%q : !x) HIDDEN : !x, !x, !x -> !x, !x, !x
  return %out, %lse, %d#0, %d#1, %d#2 : !x, !l, !x, !x, !x
}"""
HIDDEN = "key_valid(%valid : tensor<1x5xi1>) boolean_mask(%mask : tensor<1x1x1x5xi1>)"
Path(f"{scratch}.mlir").write_text(GRAPH.replace("ELEMENT", element).replace("HIDDEN", HIDDEN))


def run(spoiled=(), position=None):
    rng = np.random.default_rng(0)
    files = []
    for name in ["Query", "Key", "Value"]:
        array = rng.standard_normal((1, 5, 1, 64)).astype(element.replace("f", "float"))
        if name in spoiled:
            array[0, position] = np.nan
        np.save(f"{scratch}.{name}.npy", array)
        files.append(f"--input={scratch}.{name}.npy")
    outputs = [f"{scratch}.{number}.npy" for number in range(5)]
    files += [f"--output={path}" for path in outputs]
    subprocess.run([*command, "-O0", f"{scratch}.mlir", *files], check=True)
    return [np.load(path) for path in outputs]


clean = run()
for row, spoiled, position in [
    ("A key or value that `key_valid` hides", ["Key", "Value"], 1),
    ("A key that another mask hides", ["Key"], 3),
    ("A value that another mask hides", ["Value"], 3),
]:
    cells = zip(rows[row].split(" | "), run(spoiled, position), clean, strict=True)
    for number, (promise, result, expected) in enumerate(cells):
        if promise == "No effect" or "--no-fuse" in command:
            assert np.array_equal(result, expected), (row, number)

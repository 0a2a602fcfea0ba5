"""Holds tosa-attention.mlir to plain Python. Usage: check_tosa.py GRAPH FOLDER"""

import math
import random
import sys
from pathlib import Path

from npy import encode, flash_run

HEADS, QUERIES, KEYS, WIDTH = 2, 5, 7, 4


def attend(query, keys, values):
    weights = [math.exp(0.5 * sum(a * b for a, b in zip(query, key, strict=True))) for key in keys]
    return [
        sum(w * value[d] for w, value in zip(weights, values, strict=True)) / sum(weights)
        for d in range(WIDTH)
    ]


def main():
    random.seed(1)
    operands, files = [], []
    for length in QUERIES, KEYS, KEYS:
        flat = [random.randint(-32, 32) / 16 for _ in range(HEADS * length * WIDTH)]
        rows = [flat[i : i + WIDTH] for i in range(0, len(flat), WIDTH)]
        operands.append([rows[h * length : (h + 1) * length] for h in range(HEADS)])
        files.append(encode(flat, (HEADS, length, WIDTH)))
    expected = [
        x for q, k, v in zip(*operands, strict=True) for row in q for x in attend(row, k, v)
    ]

    graph = Path(sys.argv[1]).read_text()
    done, outputs = flash_run(
        sys.argv[2], graph, files, 1, "--pipeline-options=require-fusion=true"
    )
    assert done.returncode == 0, done.stderr
    for got, wanted in zip(outputs[0][0], expected, strict=True):
        assert abs(got - wanted) <= 1e-5, (got, wanted)


main()

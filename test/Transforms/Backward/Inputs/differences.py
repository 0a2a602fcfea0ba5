"""Checks a function made by --flash-backward against central differences of the forward one.

Usage: differences.py GRAPH SCRATCH FUNCTION ARGUMENT...

The arguments are the numbers of those whose gradients the backward function returns.
"""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np

STEP = 1e-2
TOLERANCE = 2e-3  # Of a gradient's norm, which is what a step in a random direction brings.

rng = np.random.default_rng(0)
graph, scratch, name, *wanted = sys.argv[1:]
text = Path(graph).read_text()


def signature(function):
    line = re.search(rf"func @{function}\((.*)\) -> (.*) {{", text)
    return [re.findall(r"tensor<(.*?)>", types) for types in line.groups()]


def random(tensor_type):
    *sizes, element = tensor_type.split("x")
    shape = [int(size) for size in sizes]
    if element == "f32":
        return rng.standard_normal(shape).astype(np.float32)
    return rng.random(shape) < 0.7 if element == "i1" else rng.integers(0, 2**62, shape)


def run(function, inputs):
    command = ["flash-run", graph, "-O0", "--entry", function]
    for number, array in enumerate(inputs):
        np.save(f"{scratch}.in{number}.npy", array)
        command += ["--input", f"{scratch}.in{number}.npy"]
    outputs = [f"{scratch}.out{number}.npy" for number in range(len(signature(function)[1]))]
    subprocess.run(command + [f"--output={path}" for path in outputs], check=True)
    return [np.load(path) for path in outputs]


def main():
    inputs, weights = ([random(t) for t in types] for types in signature(name))
    saved = run(f"{name}_forward", inputs)[len(weights) :] if f"@{name}_forward" in text else []
    gradients = run(f"{name}_backward", inputs + saved + weights)

    def loss(number, change):
        moved = list(inputs)
        moved[number] = (inputs[number] + change).astype(np.float32)
        pairs = zip(run(name, moved), weights, strict=True)
        return sum(np.sum(result * weight, dtype=np.float64) for result, weight in pairs)

    for number, gradient in zip(map(int, wanted), gradients, strict=True):
        direction = rng.standard_normal(gradient.shape)
        measured = (loss(number, STEP * direction) - loss(number, -STEP * direction)) / (2 * STEP)
        claimed, norm = np.sum(gradient * direction), np.linalg.norm(gradient)
        print(f"argument {number}: {claimed:.5f} against {measured:.5f}, of a norm of {norm:.3f}")
        assert abs(claimed - measured) < TOLERANCE * norm


if __name__ == "__main__":
    main()

"""Runs Triton's PTX for one architecture and checks what it computes. Run it under flash-sim.

The matrices hold small integers, so every product is exact and is compared exactly.
"""

import json
import math
import operator
import random
import struct
import sys
from pathlib import Path

import driver

FOLDER = Path(__file__).parent / "calibration"


def random_matrix(rows, columns):
    return [random.choices(range(-3, 4), k=columns) for _ in range(rows)]


def transposed(matrix):
    return list(zip(*matrix, strict=True))


def flat(matrix):
    return [value for row in matrix for value in row]


def product(a, b):
    columns = transposed(b)
    return [sum(map(operator.mul, row, column)) for row in a for column in columns]


def upload(values, dtype):
    if "bf16" not in dtype:
        return driver.upload(struct.pack(f"{len(values)}e", *values))
    words = memoryview(struct.pack(f"{len(values)}f", *values))
    return driver.upload(words.cast("H")[1::2].tobytes())


def run(name, case, arguments, grid):
    kernel = driver.load(FOLDER / f"{name}.ptx", case["entry"])
    shared = case["dynamic_shared"]
    driver.call("cuFuncSetAttribute", kernel, driver.MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
    scratch = [0, 0]  # Triton 3.6 appends two pointers.
    driver.launch(kernel, arguments + scratch, grid, (case["threads"], 1, 1), shared)


def check_matmul(name, case):
    constants, dtype = case["constants"], case["arguments"]["a"]
    # Enough steps to reuse each pipeline stage, the last of them partly past the end.
    m, n, k = 2 * constants["BM"], constants["BN"], 3 * constants["BK"] + 16
    a, b = random_matrix(m, k), random_matrix(k, n)
    device_a = upload(flat(a if constants["A_KMAJOR"] else transposed(a)), dtype)
    device_b = upload(flat(transposed(b) if constants["B_KMAJOR"] else b), dtype)
    c = driver.allocate(4 * m * n)
    run(name, case, [device_a, device_b, c, m, n, k], (2, 1, 1))
    sign = -1 if constants["NEGATE_A"] or constants["SUBTRACT"] else 1
    return driver.download(c, m * n, "f") == [sign * value for value in product(a, b)]


def descriptor(address, shape, layout):
    """Triton passes the tensor map, then the shape and the strides."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    byte_strides = [2 * stride for stride in strides[-2::-1]]
    result, tensor_map = driver.encode_tensor_map(
        address, shape[::-1], byte_strides, layout["block_size"][::-1], layout["swizzle"]
    )
    assert result == "SUCCESS"
    return [tensor_map, *shape, *strides]


def check_matmul_tma(name, case):
    constants = case["constants"]
    # Every last box overhangs its tensor.
    m, n, k = 2 * constants["BM"] - 5, 2 * constants["BN"] - 8, 4 * constants["BK"] + 16
    outer, chosen = {2: ([], 0), 3: ([3], 1), 4: ([2, 4], 1 * 4 + 2)}[constants["RANK"]]
    stack, b = random_matrix(math.prod(outer) * m, k), random_matrix(k, n)
    stored_b = transposed(b) if constants["B_KMAJOR"] else b
    c = driver.allocate(2 * m * n)
    a_layout, b_layout, c_layout = case["tensor_maps"]
    arguments = [
        *descriptor(upload(flat(stack), "fp16"), [*outer, m, k], a_layout),
        *descriptor(upload(flat(stored_b), "fp16"), [len(stored_b), len(stored_b[0])], b_layout),
        *descriptor(c, [m, n], c_layout),
        k,
    ]
    run(name, case, arguments, (2, 2, 1))
    return driver.download(c, m * n, "e") == product(stack[chosen * m : (chosen + 1) * m], b)


def check_softmax(name, case):
    rows, n = 3, 300
    x = [[random.randrange(-64, 64) / 8 for _ in range(n)] for _ in range(rows)]
    y = driver.allocate(4 * rows * n)
    run(name, case, [driver.upload(struct.pack(f"{rows * n}f", *flat(x))), y, n], (rows, 1, 1))
    totals = [sum(map(math.exp, row)) for row in x]
    expected = [math.exp(v) / total for row, total in zip(x, totals, strict=True) for v in row]
    pairs = zip(driver.download(y, rows * n, "f"), expected, strict=True)
    return all(math.isclose(got, wanted, rel_tol=2e-6) for got, wanted in pairs)


CHECKS = {"matmul": check_matmul, "matmul_tma": check_matmul_tma, "softmax": check_softmax}

if __name__ == "__main__":
    random.seed(0)
    driver.start()
    wrong = [
        name
        for name, case in json.loads((FOLDER / "manifest.json").read_text()).items()
        if case["arch"] == sys.argv[1] and not CHECKS[case["entry"]](name, case)
    ]
    sys.exit(f"wrong results from {', '.join(wrong)}" if wrong else 0)

"""Runs a kernel of kernels/ and checks its result. Run it under flash-sim.

Usage: run_kernel.py NAME [CHANGES]

CHANGES is JSON: "edits" maps pieces of the PTX to their replacements, "opt_in" raises the limit on
dynamic shared memory, and "grid", "block" and "shared" change the launch.
"""

import json
import struct
import sys
from pathlib import Path

import driver

SWIZZLE_32B = 1


def counting(words):
    return driver.upload(struct.pack(f"{words}I", *range(words)))


def exchange():
    return counting(64), 64, [thread << 16 | 63 - (thread ^ 1) for thread in range(64)]


def pipeline():
    return counting(128), 64, [2 * (63 - thread) + 64 for thread in range(64)]


def ring():
    rows = driver.upload(struct.pack("512e", *(row for row in range(32) for _ in range(16))))
    _, tensor_map = driver.encode_tensor_map(rows, [16, 32], [32], [16, 8], SWIZZLE_32B)
    columns = [2 * (thread % 4) for thread in range(128)]
    return tensor_map, 256, [16 * sum(8 * tile + n for tile in range(4)) for n in columns]


def traffic():
    return counting(128), 32, [4 * (word // 2) for word in range(64)]


def main(name, changes):
    ptx = (Path(__file__).parent / "kernels" / f"{name}.ptx").read_text()
    for old, new in changes.pop("edits", {}).items():
        assert ptx.count(old) == 1, old
        ptx = ptx.replace(old, new)
    driver.start()
    kernel = driver.load(ptx, name)
    if limit := changes.pop("opt_in", 0):
        driver.call("cuFuncSetAttribute", kernel, driver.MAX_DYNAMIC_SHARED_SIZE_BYTES, limit)
    source, threads, expected = globals()[name]()
    output = driver.allocate(4 * len(expected))
    driver.launch(kernel, [source, output], **{"block": (threads, 1, 1)} | changes)
    result = driver.download(output, len(expected), "I")
    assert result == expected, result


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]) if len(sys.argv) > 2 else {})

"""Writes and reads .npy files, and runs flash-run, with the standard library alone."""

import ast
import math
import struct
import subprocess
from pathlib import Path

LETTERS = {
    "b1": "?",
    **{"i1": "b", "i2": "h", "i4": "i", "i8": "q"},
    **{"u1": "B", "u2": "H", "u4": "I", "u8": "Q"},
    **{"f2": "e", "f4": "f", "f8": "d"},
}


def encode(values, shape, descr="<f4", fortran=False, version=1):
    """`values` are in the order in which the file stores them."""
    header = repr({"descr": descr, "fortran_order": fortran, "shape": tuple(shape)}) + "\n"
    length = struct.pack("<H" if version == 1 else "<I", len(header))
    order = ">" if descr[0] == ">" else "<"
    data = struct.pack(f"{order}{len(values)}{LETTERS[descr[1:]]}", *values)
    return b"\x93NUMPY" + bytes([version, 0]) + length + header.encode() + data


def decode(contents):
    """Returns the values, the shape and the type."""
    end = 10 + struct.unpack("<H", contents[8:10])[0]
    assert contents.startswith(b"\x93NUMPY\1\0") and end % 64 == 0
    header = ast.literal_eval(contents[10:end].decode())
    letters = f"<{math.prod(header['shape'])}{LETTERS[header['descr'][1:]]}"
    return list(struct.unpack(letters, contents[end:])), header["shape"], header["descr"]


def tensor(shape, element):
    return "tensor<" + "".join(f"{size}x" for size in shape) + element + ">"


def flash_run(folder, graph, inputs, results, *flags):
    """Runs the text `graph` on encoded inputs. Returns the process and the decoded outputs."""
    command = ["flash-run", "-", *flags]
    for number, contents in enumerate(inputs):
        Path(folder, f"in {number}.npy").write_bytes(contents)
        command += ["--input", f"{folder}/in {number}.npy"]
    outputs = [Path(folder, f"out {number}.npy") for number in range(results)]
    for path in outputs:
        path.unlink(missing_ok=True)
        command += ["--output", str(path)]
    done = subprocess.run(command, input=graph, capture_output=True, text=True, check=False)
    return done, [decode(path.read_bytes()) for path in outputs if path.exists()]

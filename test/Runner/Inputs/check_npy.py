"""Passes .npy files, sound and broken, through a graph that returns its arguments."""

import itertools
import math
import struct
import sys

from npy import encode, flash_run

SIX = [1, 2, 3, 4, 5, 6]
EVERY_HALF = struct.unpack("<31745e", struct.pack("<31745H", *range(31745)))
BETWEEN_HALVES = [(a + b) / 2 for a, b in itertools.pairwise(EVERY_HALF[:-1])]

# The argument's type, the file, and the values, shape and type that come back.
SOUND = [
    ("tensor<2x3xf32>", encode([1, 4, 2, 5, 3, 6], (2, 3), fortran=True), (SIX, (2, 3), "<f4")),
    (
        "tensor<2x2x3xi16>",
        encode([0, 6, 3, 9, 1, 7, 4, 10, 2, 8, 5, 11], (2, 2, 3), ">i2", fortran=True),
        (list(range(12)), (2, 2, 3), "<i2"),
    ),
    ("tensor<6xf32>", encode(SIX, (6,), ">f4", version=2), (SIX, (6,), "<f4")),
    ("tensor<?xf64>", encode([0.1], (1,), ">f8", version=3), ([0.1], (1,), "<f8")),
    ("tensor<f32>", encode([7], ()), ([7], (), "<f4")),
    ("index", encode([-(2**62) - 1], (), "<i8"), ([-(2**62) - 1], (), "<i8")),
    ("i1", encode([True], (), "|b1"), ([True], (), "|b1")),
    ("tensor<?x3xf32>", encode([], (0, 3)), ([], (0, 3), "<f4")),
    ("tensor<2xi1>", encode([True, False], (2,), "|b1"), ([True, False], (2,), "|b1")),
    ("tensor<2xi1>", encode([0, 1], (2,), "<i8"), ([False, True], (2,), "|b1")),
    ("tensor<2xi32>", encode([-(2**31), 5], (2,), "<i8"), ([-(2**31), 5], (2,), "<i4")),
    ("tensor<1xui8>", encode([255], (1,), "|u1"), ([255], (1,), "|u1")),
    ("tensor<2xf32>", encode([0.5, 1e300], (2,), "<f8"), ([0.5, math.inf], (2,), "<f4")),
    # A signless type takes unsigned integers of its width bit for bit.
    ("tensor<2xi8>", encode([1, 200], (2,), "|u1"), ([1, -56], (2,), "|i1")),
    ("i64", encode([2**63], (), ">u8"), ([-(2**63)], (), "<i8")),
    # Ties go to the even neighbour.
    ("tensor<3xbf16>", encode([257, 259, -0.75], (3,)), ([256, 260, -0.75], (3,), "<f4")),
    ("tensor<?xf32>", encode(EVERY_HALF, (31745,), "<f2"), (list(EVERY_HALF), (31745,), "<f4")),
    (
        "tensor<?xf16>",
        encode(BETWEEN_HALVES, (31743,)),
        ([EVERY_HALF[i + i % 2] for i in range(31743)], (31743,), "<f2"),
    ),
]
NOTES = ["in 10.npy' from i64 to i32\n", "from f64 to f32; 1 of its values became infinite"]

GOOD = encode(SIX, (2, 3))
BROKEN = [
    ("f32", b"", "is empty"),
    ("f32", b"1,2,3\n4,5,6\n", "is not a .npy file"),
    ("f32", b"PK\3\4", "is a zip archive"),
    ("f32", GOOD[:7], "is truncated within its header"),
    ("f32", GOOD[:30], "is truncated within its header"),
    ("f32", GOOD[:-1], "is truncated: 2x3xf32 takes 24 bytes, but 23 follow"),
    ("f32", GOOD + GOOD, "is too long"),
    ("f32", encode(SIX, (2, 3), version=4), "version 4"),
    ("f32", GOOD.replace(b"<f4", b"<c8"), "elements of type '<c8'"),
    ("f32", GOOD.replace(b"<f4", b"<V2"), "save bfloat16 as float32"),
    ("f32", GOOD.replace(b"(2, 3)", b"(2; 3)"), "malformed"),
    ("f32", encode(SIX, (2**19, 2**19)), "takes 1099511627776 bytes, but 24 follow"),
    ("f32", encode([], (2**62, 2**62, 0)), "impossible shape"),
    ("f32", encode(SIX, (-2, -3)), "impossible shape"),
    ("f32", encode(SIX, (3, 2)), "holds 3x2xf32, but argument 0 is 2x?xf32"),
    ("f32", encode(SIX, (6,)), "holds 6xf32, but argument 0 is 2x?xf32"),
    ("i32", GOOD, "holds 2x3xf32, but argument 0 is 2x?xi32"),
    ("i32", encode([1, 2**31], (2, 1), "<i8"), "2147483648 at [1, 0] does not fit i32"),
    ("i8", encode([1, 200], (2, 1), "<u2"), "200 at [1, 0] does not fit i8"),
    ("si64", encode([1, 2**63], (2, 1), "<u8"), "9223372036854775808 at [1, 0] does not fit i64"),
    ("i1", encode([2, 0], (2, 1), "<i8"), "2 at [0, 0] does not fit i1"),
]


def identity(types):
    names = [f"%x{number}" for number in range(len(types))]
    arguments = ", ".join(f"{name}: {type_}" for name, type_ in zip(names, types, strict=True))
    results = ", ".join(types)
    return (
        f"func.func @main({arguments}) -> ({results}) {{ return {', '.join(names)} : {results} }}"
    )


def main():
    types, files, expected = zip(*SOUND, strict=True)
    done, outputs = flash_run(sys.argv[1], identity(types), files, len(files), "-O0")
    assert done.returncode == 0, done.stderr
    for type_, got, wanted in zip(types, outputs, expected, strict=True):
        assert got == wanted, (type_, got[0][:8], got[1:])
    assert all(note in done.stderr for note in NOTES) and "bf16" not in done.stderr, done.stderr

    for element, contents, message in BROKEN:
        done, outputs = flash_run(sys.argv[1], identity([f"tensor<2x?x{element}>"]), [contents], 1)
        assert done.returncode == 1 and not outputs, message
        assert "in 0.npy" in done.stderr and message in done.stderr, (message, done.stderr)


main()

"""Makes a bytecode file claim version 2 of the one dialect that has a version."""

import sys
from pathlib import Path

# A section of kind 7 and length 1, then the number. Bytecode spells a small n as 2n + 1.
VERSION_1, VERSION_2 = b"\x07\x03\x03", b"\x07\x03\x05"

file = Path(sys.argv[1])
assert VERSION_1 in file.read_bytes()
file.write_bytes(file.read_bytes().replace(VERSION_1, VERSION_2, 1))

"""Makes a bytecode file claim version 63 of the one dialect that has a version."""

import re
import sys
from pathlib import Path

# A section of kind 7 and length 1, then the number. Bytecode spells a small n as 2n + 1.
file = Path(sys.argv[1])
raised, count = re.subn(b"\x07\x03.", b"\x07\x03\x7f", file.read_bytes(), count=1, flags=re.S)
assert count == 1
file.write_bytes(raised)

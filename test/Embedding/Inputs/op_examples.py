"""Prints the examples in the reference for ops, as input for --split-input-file."""

import re
import sys
from pathlib import Path

_, *sections = re.split(r"^#+ `(flash\.\w+)`.*$", Path(sys.argv[1]).read_text(), flags=re.M)
for op, text in zip(sections[::2], sections[1::2], strict=True):
    examples = re.findall(r"^```mlir\n(.*?)^```", text, re.M | re.S)
    if not any(f"{op} " in example for example in examples):
        sys.exit(f"the description of {op} has no example of it in a ```mlir block")
    print(*examples, sep="// -----\n", end="// -----\n")

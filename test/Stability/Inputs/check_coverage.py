"""Fails if the stored files miss a name in the reference, which another test holds to TableGen."""

import re
import sys
from pathlib import Path

reference, releases = map(Path, sys.argv[1:])
ops = (reference / "ops.md").read_text()
attributes = (reference / "attributes.md").read_text()
stored = "".join(file.read_text() for file in releases.glob("*/ops.mlir"))
generic = "".join(file.read_text() for file in releases.glob("*/ops.generic.mlir"))

syntax = "".join(re.findall(r"^operation ::= (.*?)^```", ops, re.M | re.S))
classes = re.findall(r"^## (\w+)Attr$", attributes, re.M)
mnemonics = {"Alignment": "align"}
needs = {
    "op": (re.findall(r"^## `(flash\.\w+)`", ops, re.M), generic),
    "clause": (re.findall(r"`([a-z_]+)`", syntax), stored),
    "enum case": (re.findall(r"^\* (\w+) \(`", attributes, re.M), stored),
    "attribute": (
        [f"#flash.{mnemonics.get(c, re.sub('(?<=.)(?=[A-Z])', '_', c).lower())}" for c in classes],
        generic,
    ),
}
for kind, (names, text) in needs.items():
    assert names, f"the reference lists no {kind}"
    if missing := {name for name in names if not re.search(rf"(?<![\w%]){name}\b", text)}:
        sys.exit(f"no stored file uses the {kind} {', '.join(sorted(missing))}")

"""One graph with its inputs and what is expected of it, whether just generated or stored."""

import json
import re
from dataclasses import asdict, dataclass, field

import numpy as np


@dataclass
class Expectation:
    tolerance: float
    must_fuse: bool = False
    is_linear: bool = False  # No query-by-key operand may remain.
    nan_may_vanish: bool = False  # By one of the liberties in docs/recognition.md.
    notes: list = field(default_factory=list)


@dataclass
class Sample:
    name: str
    lines: list  # Of a private function with that name.
    inputs: list
    expect: Expectation

    def types(self):
        """Those of the arguments, and those of the results."""
        return [re.findall(r"tensor<[^>]*>", side) for side in self.lines[0].split(" -> ")]

    def save(self, folder):
        header = f"// {json.dumps(asdict(self.expect))}"
        (folder / f"{self.name}.mlir").write_text("\n".join([header, *self.lines]) + "\n")
        np.savez(folder / f"{self.name}.npz", *self.inputs)

    @classmethod
    def load(cls, path):
        header, *lines = path.read_text().splitlines()
        lines[0] = re.sub(r"@\w+", f"@{path.stem}", lines[0], count=1)
        inputs = list(np.load(path.with_suffix(".npz")).values())
        return cls(path.stem, lines, inputs, Expectation(**json.loads(header.removeprefix("//"))))

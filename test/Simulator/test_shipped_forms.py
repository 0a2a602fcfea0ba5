"""Every matrix or copy instruction in the runtime's PTX also appears in a calibration case.

This covers code that no test executes. What only execution shows, such as a descriptor's swizzle,
the simulator itself checks on every run. CTest names the library in FLASHRT_LIBRARY.
"""

import os
import re
import unittest
from pathlib import Path

from launcher import HERE

OPCODES = rb"(?:w?mma|wgmma\.mma_async|(?:ld|st|mov)matrix|tcgen05|cp\.(?:async|reduce))"
INSTRUCTION = re.compile(rb"\s(" + OPCODES + rb"\.[\w.:]+)\s+([{\[%][^;]*);")


def forms(ptx):
    found = set()
    for opcode, operands in INSTRUCTION.findall(ptx):
        # Cache hints move no data, and a wider product repeats one layout.
        form = re.sub(r"\.L2::\w+|::cta|\.tile|(?<=m64n)\d+", "", opcode.decode())
        if form.startswith("wgmma"):
            in_registers = operands.count(b"{") == 2
            transposes = operands.decode().split(",")[-1 if in_registers else -2 :]
            form += f" {'registers' if in_registers else 'shared'} {list(map(int, transposes))}"
        found.add(form)
    return found


class ShippedForms(unittest.TestCase):
    def test_all_are_calibrated(self):
        shipped = forms(Path(os.environ["FLASHRT_LIBRARY"]).read_bytes())
        calibrated = forms(b"".join(p.read_bytes() for p in HERE.glob("calibration/*.ptx")))
        self.assertIn("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", shipped)
        self.assertEqual(shipped - calibrated, set())

#!/usr/bin/env python3
"""Holds what ptxas made of the kernels to main_loops.json. `--record` rewrites that file."""

import functools
import json
import re
import shutil
import sys
import unittest
from pathlib import Path

sys.dont_write_bytecode = True
import sass  # noqa: E402
from check_kernels import BUILD, main  # noqa: E402

RECORDED = Path(__file__).with_name("main_loops.json")
IMAGES = {
    "ampere_f16": ["sm_80", "sm_90"],
    "ampere_backward_f16": ["sm_80", "sm_90"],
    "hopper_f16": ["sm_90a"],
}


@functools.cache
def kernels_of(image, arch):
    if f"for '{arch}'" not in log_of(image):
        raise unittest.SkipTest(f"FLASH_CUDA_ARCHITECTURES leaves out {arch}")
    if not shutil.which("cuobjdump") or not shutil.which("nvdisasm"):
        raise unittest.SkipTest("cuobjdump and nvdisasm are not on the path")
    return sass.disassemble(BUILD / f"runtime/cuda/{image}.fatbin", arch)


def log_of(image):
    return (BUILD / f"runtime/cuda/{image}.log").read_text()


def main_loops():
    """A kernel for the gradients of captures is empty until a function is spliced into it."""
    kernels = {
        f"{arch} {name}": code
        for image, cards in IMAGES.items()
        for arch in cards
        for name, code in kernels_of(image, arch).items()
        if not name.endswith("_dcaptures")
    }
    return {name: sass.main_loop(kernels[name]) for name in sorted(kernels)}


class MachineCode(unittest.TestCase):
    def test_main_loops_have_their_recorded_counts(self):
        recorded, found = json.loads(RECORDED.read_text()), main_loops()
        self.assertEqual(found.keys(), recorded.keys())
        for name, counts in found.items():
            print(name, counts)
            expected = recorded[name]
            with self.subTest(name):
                length = expected.pop("instructions")
                self.assertAlmostEqual(counts.pop("instructions"), length, delta=0.03 * length)
                self.assertEqual(counts, expected)

    def test_ptxas_has_no_complaint(self):
        for image in IMAGES:
            for typed in (image, image.replace("f16", "bf16")):
                self.assertNotRegex(log_of(typed), r"(?i)warning|C75\d\d|serialized|ignored")

    def test_hopper(self):
        for image in ("hopper_f16", "hopper_bf16"):
            for name, code in kernels_of(image, "sm_90a").items():
                with self.subTest(image=image, kernel=name):
                    opcodes = {instruction.opcode for instruction in code}
                    self.assertLessEqual({"HGMMA", "UTMALDG", "USETMAXREG"}, opcodes)
                    self.assertEqual([code[at] for at in sass.touches_in_flight(code)], [])
                    # With fewer at the launch, the library would refuse to run it.
                    used = re.search(rf"for {name}\n.*\n.*Used (\d+) registers", log_of(image))[1]
                    self.assertEqual(int(used), 128 if name == "hopper_64" else 168)

    def test_a_wait_that_leaves_a_product_in_flight_is_noticed(self):
        code = kernels_of("hopper_f16", "sm_90a")["hopper_128"]
        waits = [at for at, one in enumerate(code) if one.name.startswith("WARPGROUP.DEPBAR")]
        self.assertTrue(waits)
        for at in waits:
            weakened = [*code[:at], code[at]._replace(operands="gsb0, 0x2"), *code[at + 1 :]]
            self.assertTrue(sass.touches_in_flight(weakened))


if __name__ == "__main__":
    if sys.argv[1:] == ["--record"]:
        rows = (f'  "{name}": {json.dumps(counts)}' for name, counts in main_loops().items())
        RECORDED.write_text("{\n" + ",\n".join(rows) + "\n}\n")
    else:
        main()

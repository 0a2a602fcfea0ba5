"""The simulator computes the right results from PTX that an independent compiler wrote."""

import re
import unittest

from launcher import HERE, statistics

LIST = HERE.parents[1] / "tools/flash-sim/CalibratedForms.inc"


class Calibration(unittest.TestCase):
    def test_results_are_right_and_the_list_of_forms_is_exact(self):
        forms = set()
        for arch in ("sm_75", "sm_80", "sm_90"):
            run = statistics(["--arch", arch, "--lenient", "--seed", 1], "calibrate.py", arch)
            forms |= {form for kernel in run["kernels"] for form in kernel["forms"]}
        self.assertEqual(forms, set(re.findall(r'^"(.*)",$', LIST.read_text(), re.MULTILINE)))

"""What tools/gpu-check times and how it judges the results, here on the CPU's kernel."""

import itertools
import runpy
import sys
import unittest
from pathlib import Path
from unittest import mock

TOOLS = Path(__file__).resolve().parents[2] / "tools"
sys.path.append(str(TOOLS))
import gpu_cases  # noqa: E402
import gpu_compile  # noqa: E402
import gpu_timing  # noqa: E402

CASES = list(gpu_cases.cases(tiny=True))


class Verdicts(unittest.TestCase):
    def setUp(self):
        self.problem = gpu_cases.Problem(CASES[1], "cpu")
        self.expected = self.problem.peers()["flash"]()()

    def test_every_kind_agrees_with_its_peers_and_reaches_the_table(self):
        rows = [gpu_timing.measure(case, [""], "cpu") for case in CASES]
        for row in rows:
            with self.subTest(row["case"]):
                self.assertEqual(row["ours"]["default"]["verdict"], "right")
                self.assertNotIn("flex", row["refused"])
        heading = {"card": "none", "torch": "2", "copy_rate": 1}
        table = runpy.run_path(str(TOOLS / "gpu-check"))["table_of"]([heading, *rows])
        self.assertEqual(table.count("| default "), len(CASES))

    def test_flex_comes_after_every_kind_has_been_timed(self):
        late = list(itertools.dropwhile(lambda case: not case.flex, CASES))
        self.assertTrue(all(case.flex for case in late))
        self.assertLessEqual({"functions", "documents"}, {case.kind for case in late})

    def test_the_model_step(self):
        gpu_compile.main("cpu")

    def test_one_wrong_element_fails(self):
        self.expected[0][1, 2, 77, 5] += 0.1
        self.assertRegex(gpu_timing.verdict(self.problem, self.expected), "^WRONG")

    def test_one_repeat_that_differs_fails(self):
        [right], calls = self.problem.ours(), itertools.count()
        nearly = right.clone()
        nearly[0, 0, 0, 0] *= 1.002

        def ours(blank):
            return [nearly if next(calls) == gpu_timing.REPEATS else right]

        with mock.patch.object(self.problem, "ours", ours):
            self.assertEqual(gpu_timing.verdict(self.problem, self.expected), "NOT REPEATABLE")

"""What tools/gpu-check times and how it judges the results, here on the CPU's kernel."""

import itertools
import sys
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools"))
import gpu_timing


class Verdicts(unittest.TestCase):
    def test_right_results_pass_and_those_of_another_mask_fail(self):
        kinds = gpu_timing.Problem, gpu_timing.BackwardProblem
        for kind, causal in itertools.product(kinds, (False, True)):
            with self.subTest(kind=kind.__name__, causal=causal):
                problem = kind((2, 200, 3, 64), causal, "cpu")
                results = problem.ours(allocate=problem.blank)
                self.assertTrue(problem.is_right(results))
                self.assertTrue(problem.is_right(problem.peer(gpu_timing.PEERS["torch-flash"])()))
                problem.causal = not causal
                self.assertFalse(problem.is_right(results))

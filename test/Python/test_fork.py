"""A process that has called the runtime can fork workers that call it too."""

import os
import subprocess
import sys
import unittest

PROGRAM = """
import multiprocessing
import flashrt
import numpy as np

qkv = np.random.default_rng(0).standard_normal((3, 2, 4, 512, 64), np.float32)

def attend(_):
    return flashrt.attention(*qkv, threads=2)

first = attend(None)
with multiprocessing.get_context("fork").Pool(2) as pool:
    for result in pool.map_async(attend, range(4)).get(timeout=120):
        np.testing.assert_allclose(result, first, atol=1e-5)
np.testing.assert_array_equal(attend(None), first)
"""


class Fork(unittest.TestCase):
    def test_a_pool_after_one_call(self):
        """In a process of its own, where the only OpenMP is the one that the library was built with."""
        environment = os.environ | {"OMP_NUM_THREADS": "2"}
        subprocess.run([sys.executable, "-B", "-c", PROGRAM], env=environment, check=True)

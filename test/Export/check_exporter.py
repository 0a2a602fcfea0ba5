#!/usr/bin/env python3
"""Runs the test_*.py of this folder, or those that the arguments name.

They need PyTorch and the Hugging Face hub, so CI runs them and ctest does not. They share one
process in flash-export's own environment, because PyTorch is slow to start.
"""

import sys
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "python"))
from flash_export import environment  # noqa: E402

environment.enter()
names = sys.argv[1:] or sorted(path.stem for path in HERE.glob("test_*.py"))
unittest.main(module=None, argv=[sys.argv[0], *names], verbosity=2)

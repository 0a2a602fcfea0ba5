#!/usr/bin/env python3
"""Installs the package with pip, and tests that copy with PyTorch and transformers.

These tests need PyPI and the Hugging Face hub, so CI runs them and ctest does not. They share one
process in flash-export's environment, which is left as it was. Arguments name the tests to run.
"""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "python"))
from flash_export import environment  # noqa: E402

TESTS = ["test_numpy", "test_bad_input", "test_fork", "test_torch", "test_autograd"]
TESTS += ["test_operators", "test_tensor_kinds", "test_transformers", "test_gpu_timing"]
TESTS += ["test_compile", "test_compile_meaning"]
TESTS += ["test_flash_attn", "test_flash_attn_sweep", "test_distributed"]


def install(target):
    """CTest covers the CUDA kernels, which would take minutes to build again."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target, ROOT]
    subprocess.run(pip, env=os.environ | {"CMAKE_ARGS": "-DFLASH_CUDA=OFF"}, check=True)
    assert Path(target, "flashrt/py.typed").exists()
    assert not any(path.is_symlink() for path in Path(target).rglob("*"))
    dynamic = subprocess.check_output(
        ["readelf", "-d", f"{target}/flashrt/libflashrt.so"], text=True
    )
    (search_path,) = re.findall(r"PATH\).*\[(.*)\]", dynamic)
    assert all(search_path.split(":")), f"{search_path} takes in the working directory"


def main():
    environment.enter()
    os.environ.pop("FLASHRT_LIBRARY", None)
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    with tempfile.TemporaryDirectory() as target:
        install(target)
        sys.path.insert(0, target)
        os.environ["PYTHONPATH"] = target
        assert importlib.util.find_spec("flashrt").origin == f"{target}/flashrt/__init__.py"
        unittest.main(module=None, argv=[sys.argv[0], *(sys.argv[1:] or TESTS)])


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Installs the package with pip, and tests that copy with PyTorch, transformers and JAX.

These tests need PyPI and the Hugging Face hub, so CI runs them and ctest does not. They share one
process in flash-export's environment, which is left as it was. Arguments name the tests to run.
"""

import importlib.util
import os
import re
import shlex
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "python"))
from flash_export import environment  # noqa: E402

TESTS = ["test_numpy", "test_load", "test_bad_input", "test_fork", "test_torch", "test_autograd"]
TESTS += ["test_operators", "test_tensor_kinds", "test_transformers", "test_gpu_timing"]
TESTS += [
    "test_compile",
    "test_compile_meaning",
    "test_compile_functions",
    "test_quantized_torch",
    "test_jax",
]
TESTS += ["test_flash_attn", "test_flash_attn_sweep", "test_distributed"]


def install(target):
    """To save minutes, this leaves out CUDA, which CTest covers, and takes the compiler as built."""
    settings = (
        f"-DFLASH_CUDA=OFF -DFLASH_BRIDGE={shlex.quote(str(ROOT / 'build/lib/libflashbridge.so'))}"
    )
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target, ROOT]
    subprocess.run(pip, env=os.environ | {"CMAKE_ARGS": settings}, check=True)
    assert Path(target, "flashrt/py.typed").exists()
    assert not any(path.is_symlink() for path in Path(target).rglob("*"))
    dynamic = subprocess.check_output(
        ["readelf", "-d", f"{target}/flashrt/libflashrt.so"], text=True
    )
    (search_path,) = re.findall(r"PATH\).*\[(.*)\]", dynamic)
    assert all(search_path.split(":")), f"{search_path} takes in the working directory"

    # The compiler shares a process with other copies of MLIR, on machines that have none.
    bridge = f"{target}/flashrt/libflashbridge.so"
    dynamic += subprocess.check_output(["readelf", "-d", bridge], text=True)
    assert not re.search(r"NEEDED.*lib(LLVM|MLIR|omp)", dynamic), dynamic
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", bridge], text=True)
    assert all(name.startswith("flashBridge") for name in symbols.split()), symbols


def check_jax(target):
    """JAX brings its own NumPy and sets up its devices once, so it gets a folder and a process."""
    with tempfile.TemporaryDirectory() as folder:
        pip = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-compile",
            "--target",
            folder,
        ]
        subprocess.run([*pip, "jax==0.10.2"], check=True)

        def run(name, *launcher, **variables):
            command = [*launcher, sys.executable, "-m", "unittest", name]
            variables |= {"PYTHONPATH": f"{target}:{folder}"}
            subprocess.run(
                command, cwd=Path(__file__).parent, env=os.environ | variables, check=True
            )

        run("test_jax")
        # The build has the CUDA kernels, which the installed copy leaves out.
        if "FLASH_CUDA:BOOL=ON" in (ROOT / "build/CMakeCache.txt").read_text():
            simulator = ROOT / "build/bin/flash-sim", "--arch", "sm_80", "--"
            run("test_jax_cuda", *simulator, FLASHRT_LIBRARY=str(ROOT / "build/lib/libflashrt.so"))


def main():
    environment.enter()
    os.environ.pop("FLASHRT_LIBRARY", None)
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    with tempfile.TemporaryDirectory() as target:
        install(target)
        sys.path.insert(0, target)
        os.environ["PYTHONPATH"] = target
        assert importlib.util.find_spec("flashrt").origin == f"{target}/flashrt/__init__.py"
        names = sys.argv[1:] or TESTS
        if "test_jax" in names:
            check_jax(target)
        if others := [name for name in names if name != "test_jax"]:
            unittest.main(module=None, argv=[sys.argv[0], *others])


if __name__ == "__main__":
    main()

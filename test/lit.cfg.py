# ruff: noqa: F821  (lit defines `config` and `lit_config`.)
import os
import platform
import re
import site
import subprocess
import sys
from pathlib import Path

import lit.formats

source = Path(config.flash_source_dir)
build = Path(config.flash_binary_dir)

config.name = "Flash"
config.test_format = lit.formats.ShTest(execute_external=False)
if "runner" not in config.available_features:
    site.addsitedir(source / "test")
    from without_runner import WithoutRunner

    config.test_format = WithoutRunner()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(source / "test")
config.test_exec_root = str(build / "test")

config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), config.llvm_tools_dir, os.environ["PATH"]]
)
# Tests run side by side, so an idle thread must not spin.
config.environment["OMP_WAIT_POLICY"] = "passive"

config.substitutions += [
    ("%python", sys.executable),
    ("%cc", config.c_compiler),
    ("%ptxas", str(Path(config.nvcc or "nvcc").resolve().with_name("ptxas"))),
    ("%root", str(source)),
    ("%libs", str(build / "lib")),
]

# The levels of x86-64 whose code this machine can run, as its dynamic loader sees them.
if platform.machine() == "x86_64":
    loader = subprocess.check_output(["/lib64/ld-linux-x86-64.so.2", "--help"], text=True)
    config.available_features.update(["x86-64", *re.findall(r"(x86-64-v\d) \(supported", loader)])

if os.environ.get("FLASH_REQUIRE_CUDA") == "1" and "cuda" not in config.available_features:
    lit_config.fatal("FLASH_REQUIRE_CUDA is 1, but the CUDA backend was not built")

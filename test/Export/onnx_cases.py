#!/usr/bin/env python3
"""Exports, fuses and runs the onnx package's own test cases for Attention, op and expanded.

Arguments are parts of the names to run. All the cases take minutes, so CI runs a few.
"""

import contextlib
import io
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "python"))
from flash_export import environment, options  # noqa: E402

if __name__ == "__main__":
    environment.enter()
import numpy as np  # noqa: E402
import onnx  # noqa: E402
from flash_export.export import export  # noqa: E402

BIN = ROOT / "build/bin"


def collect():
    """Importing the module makes its cases; the package's own collector would make every op's."""
    from onnx.backend.test.case import node

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import onnx.backend.test.case.node.attention  # noqa: F401
    return {case.name.removeprefix("test_attention_"): case for case in node._NodeTestCases}


def returns_probabilities(name, cases):
    (node,) = cases[name.partition("_expanded")[0]].model.graph.node
    modes = [one.i for one in node.attribute if one.name == "qk_matmul_output_mode"]
    return len(node.output) == 4 and modes == [3]


def check(name, cases):
    """Raises unless the case gives ONNX's results, and is fused if it can be."""
    inputs, expected = cases[name].data_sets[0]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        onnx.save(cases[name].model, "model.onnx")
        for number, array in enumerate(inputs):
            np.save(f"{number}.npy", array)
        given = [f"--input={number}.npy" for number in range(len(inputs))]
        with contextlib.redirect_stderr(io.StringIO()):
            export(options.parse(["model.onnx", *given, "-o", "e"]))

        flags = [f"--output=got{number}.npy" for number in range(len(expected))]
        if not returns_probabilities(name, cases):
            flags.append("--pipeline-options=require-fusion")
        done = subprocess.run(
            [BIN / "flash-run", "-O0", "e", *flags], capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        for number, want in enumerate(expected):
            # The tolerances of ONNX's own runner.
            relative = 2**-6 if want.dtype.name == "bfloat16" else cases[name].rtol
            got = np.load(f"got{number}.npy")
            np.testing.assert_allclose(got, want.astype(np.float32), relative, cases[name].atol)
        if not returns_probabilities(name, cases):
            fused = subprocess.check_output([BIN / "flash-opt", "e/graph.mlir", "--flash-fuse"])
            assert b"= flash.attention" in fused, "no softmax was found"


def main():
    cases, failures = collect(), 0
    names = [name for name in cases if any(part in name for part in sys.argv[1:] or [""])]
    for name in names:
        try:
            check(name, cases)
        except Exception as error:
            failures += 1
            print(f"{name}: {' '.join(str(error).split())[:400]}", flush=True)
    unfused = sum(returns_probabilities(name, cases) for name in names)
    print(f"{len(names) - failures} of {len(names)} passed; {unfused} return probabilities")
    return failures != 0


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Runs an export in IREE, with its attention in Flash's kernel, and checks the results.

    pip install iree-base-compiler iree-base-runtime
    examples/iree/run.py FOLDER

IREE has an MLIR of its own, so it gets the graph as text, and its runtime gets a module `flashrt`
with the functions that the text calls.
"""

import argparse
import ctypes
import functools
import re
import subprocess
from pathlib import Path
from typing import Any

import iree.compiler
import iree.runtime as rt
import numpy as np

BUILD = Path(__file__).resolve().parents[2] / "build"


class Kernels:
    """The host's side of the calls: put each array's address in its slot, and call libflashrt."""

    def __init__(self, library: Path, device: rt.HalDevice) -> None:
        self.library, self.device = ctypes.CDLL(str(library)), device
        self.library.flashrt_last_error.restype = ctypes.c_char_p

    def call(self, is_backward: bool, results: int, *references: rt.VmRef) -> Any:
        views = [reference.deref(rt.HalBufferView) for reference in references]
        words, slots, *arrays = (rt.DeviceArray(self.device, view).to_host() for view in views)
        words = words.copy()
        arrays[-results:] = [destination.copy() for destination in arrays[-results:]]
        words[slots] = [array.ctypes.data for array in arrays]

        params = ctypes.c_void_p(words.ctypes.data)
        if is_backward:  # The first word is the size of the first struct.
            gradients = ctypes.c_void_p(words.ctypes.data + int(words[0]))
            status = self.library.flashrt_attention_backward_staged(params, gradients)
        else:
            status = self.library.flashrt_attention_forward_staged(params)
        if status:
            raise RuntimeError(self.library.flashrt_last_error().decode())

        written = [rt.asdevicearray(self.device, array) for array in arrays[-results:]]
        returned = tuple(array._buffer_view.ref for array in written)
        return returned if results > 1 else returned[0]

    def module(self, text: str) -> rt.VmModule:
        """Implements the functions that `text` declares."""
        interface = rt.PyModuleInterface("flashrt", lambda _: self)
        for name in re.findall(r"func.func private @flashrt\.(\w+_v1_\w+)\(", text):
            inputs, results = (part.count("_") for part in name.partition("_v1")[2].split("_to"))
            convention = f"0{'r' * (2 + inputs + results)}_{'r' * results}"
            method = functools.partial(Kernels._enter, name.startswith("backward"), results)
            interface.export(name, convention, method)
        return interface.create()

    @staticmethod
    def _enter(is_backward: bool, results: int, state: "Kernels", *references: rt.VmRef) -> Any:
        return state.call(is_backward, results, *references)


def load(graph: Path, build: Path = BUILD) -> Any:
    """The graph's functions, compiled by IREE."""
    options = "lower=false withhold=score-function,mask-function"
    passes = [f"--flash-pipeline={options}", "--flash-to-calls", "--symbol-dce"]
    text = subprocess.check_output([build / "bin/flash-opt", graph, *passes], text=True)
    print(f"{text.count('call @flashrt.')} calls go to Flash")
    code = iree.compiler.compile_str(
        text, target_backends=["llvm-cpu"], extra_args=["--iree-llvmcpu-target-cpu=host"]
    )
    config = rt.Config("local-sync")
    context = rt.SystemContext(config=config)
    context.add_vm_module(Kernels(build / "lib/libflashrt.so", config.device).module(text))
    context.add_vm_module(rt.VmModule.copy_buffer(config.vm_instance, code))
    return context.modules.module


def read(folder: Path, prefix: str) -> list[Any]:
    count = len(list(folder.glob(f"{prefix}*.npy")))
    return [np.load(folder / f"{prefix}{number}.npy") for number in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs an export in IREE, and checks it.")
    parser.add_argument("folder", type=Path, help="what flash-export wrote")
    parser.add_argument("--build", type=Path, default=BUILD, help="Flash's build or prefix")
    args = parser.parse_args()

    results = load(args.folder / "graph.mlir", args.build).main(*read(args.folder, "in"))
    results = results if isinstance(results, tuple) else (results,)
    for number, (got, wanted) in enumerate(zip(results, read(args.folder, "out"), strict=True)):
        np.testing.assert_allclose(got.to_host(), wanted, 0, 1e-4 * np.abs(wanted).max())
        print(f"result {number} matches out{number}.npy")


if __name__ == "__main__":
    main()

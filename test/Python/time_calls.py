#!/usr/bin/env python3
"""Prints the microseconds that a call takes on tensors too small for the kernel's work to count."""

import tempfile
import timeit
from pathlib import Path

import flashrt.torch
import torch
from flashrt import _library
from flashrt._problem import Problem

torch.set_num_threads(1)
q, k, v, out = torch.randn(4, 1, 1, 1, 8)
arrays = [x.numpy() for x in (q, k, v)]
sdpa = torch.nn.functional.scaled_dot_product_attention
problem = Problem({"query": q, "key": k, "value": v, "causal": True, "threads": 1})
problem.write("output", out)
runtime, params = _library._library().flashrt_attention_forward, problem.params

with tempfile.TemporaryDirectory() as folder:
    pools = ", ".join(f"%pool{n}: memref<?x8xf32>" for n in range(120))
    text = f"func.func @main(%x: f32, {pools}) -> f32 {{ return %x : f32 }}"
    Path(folder, "graph.mlir").write_text(text)
    graph = flashrt.load(folder)
many_tensors = [torch.zeros(()), *torch.zeros(120, 2, 8)]
many_arrays = [x.numpy() for x in many_tensors]

CALLS = [
    "runtime(params)",
    "flashrt.attention(*arrays, causal=True)",
    "flashrt.attention(q, k, v, causal=True)",
    "flashrt.attention(q, k, v, causal=True, out=out)",
    "torch.ops.flashrt.attention.default(q, k, v, causal=True)",
    "flashrt.torch.attention(q, k, v, causal=True)",
    "sdpa(q, k, v, is_causal=True)",
    "graph(*many_arrays)",
    "graph(*many_tensors)",
]

if __name__ == "__main__":
    timers = [timeit.Timer(call, globals=globals()) for call in CALLS]
    turns = [[timer.timeit(100) / 100 for timer in timers] for _ in range(50)]
    for call, seconds in zip(CALLS, zip(*turns, strict=True), strict=True):
        print(f"{min(seconds) * 1e6:6.1f}  {call}")

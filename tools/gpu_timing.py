"""Prints the TFLOP/s of libflashrt's kernels beside PyTorch's. tools/gpu-check runs this.

The shapes are those of the FlashAttention papers: 16,384 tokens in all, and heads that together are
2,048 wide. A product counts as two operations, and a causal mask halves the count. The backward
pass counts as five matrix products to the forward pass's two, however many a kernel computes.
"""

import argparse
import math
import os
import statistics
import sys
from collections.abc import Callable, Sequence
from typing import Any

import flashrt
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

TOKENS, HIDDEN = 16384, 2048
WIDTHS, LENGTHS = (64, 128, 256), (1024, 2048, 4096, 8192, 16384)
HEAD_START_CYCLES = 40_000_000
PEERS = {"torch-flash": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}

Results = Sequence[torch.Tensor]
Attention = Callable[[], Results]


def milliseconds(attention: Attention, calls: int = 5) -> float:
    """The median of five rounds, after one that warms up.

    All are queued while the card is kept busy, so that no time in Python counts.
    """
    events = [torch.cuda.Event(enable_timing=True) for _ in range(6)]
    torch.cuda._sleep(HEAD_START_CYCLES)
    for event in events:
        for _ in range(calls):
            attention()
        event.record()
    torch.cuda.synchronize()
    return float(statistics.median(map(torch.cuda.Event.elapsed_time, events, events[1:]))) / calls


def is_close(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    return bool((actual.float() - expected).abs().max() <= 2**-8 * expected.abs().max())


class Problem:
    """The forward pass. The shape is [batch, tokens, heads, width]."""

    def __init__(self, shape: Sequence[int], causal: bool, device: str = "cuda") -> None:
        self.causal = causal
        self.inputs = [
            torch.randn(shape, device=device, dtype=torch.float16).transpose(1, 2) for _ in range(3)
        ]
        self.operations = 4 * math.prod(shape) * shape[1] / (2 if causal else 1)

    def blank(self, shape: Sequence[int], dtype: str) -> torch.Tensor:
        """Memory that cannot hold another kernel's right answer."""
        return self.inputs[0].new_full(shape, torch.nan, dtype=getattr(torch, dtype))

    def ours(self, **options: Any) -> Results:
        return [flashrt.attention(*self.inputs, causal=self.causal, **options)]

    def peer(self, backend: SDPBackend) -> Attention:
        def attention() -> Results:
            with sdpa_kernel(backend):
                return [scaled_dot_product_attention(*self.inputs, is_causal=self.causal)]

        return attention

    def is_right(self, results: Results) -> bool:
        """Holds rows from the whole length of the last head to attention in f32."""
        query, key, value = (tensor[-1, -1].float() for tensor in self.inputs)
        positions = torch.arange(len(key), device=key.device)
        rows = positions[::37]
        mask = rows[:, None] >= positions if self.causal else None
        expected = scaled_dot_product_attention(query[rows], key, value, mask)
        return is_close(results[0][-1, -1, rows], expected)

    def teraflops(self, attention: Attention) -> float:
        return self.operations / milliseconds(attention) / 1e9


class BackwardProblem(Problem):
    def __init__(self, shape: Sequence[int], causal: bool, device: str = "cuda") -> None:
        super().__init__(shape, causal, device)
        self.grad_output = torch.randn_like(self.inputs[0])
        self.saved = flashrt.attention_with_lse(*self.inputs, causal=causal)
        self.operations *= 2.5

    def ours(self, **options: Any) -> Results:
        operands = (*self.inputs, *self.saved, self.grad_output)
        return flashrt.attention_backward(*operands, causal=self.causal, **options)[:3]

    def autograd(self, inputs: Results, grad_output: torch.Tensor) -> Attention:
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        output = scaled_dot_product_attention(*leaves, is_causal=self.causal)
        return lambda: torch.autograd.grad(output, leaves, grad_output, retain_graph=True)

    def peer(self, backend: SDPBackend) -> Attention:
        with sdpa_kernel(backend):
            return self.autograd(self.inputs, self.grad_output)

    def is_right(self, results: Results) -> bool:
        """Holds the last head to PyTorch's gradients in f32."""
        *inputs, grad_output = (t[-1:, -1:].float() for t in (*self.inputs, self.grad_output))
        expected = self.autograd(inputs, grad_output)()
        return all(map(is_close, (result[-1:, -1:] for result in results), expected))


def print_row(problem: Problem, kernels: dict[str, str]) -> bool:
    """A peer that does not take the problem gets a dash. Returns whether our results are right."""
    rates: dict[str, float] = {}
    right = True
    for name, backend in PEERS.items():
        try:
            rates[name] = problem.teraflops(problem.peer(backend))
            print(f"{rates[name]:>22.0f}", end="")
        except RuntimeError:
            print(f"{'-':>22}", end="")
    for kernel in kernels.values():
        os.environ["FLASHRT_CUDA_KERNEL"] = kernel
        results = problem.ours(allocate=problem.blank)
        if not (all(result.isfinite().all() for result in results) and problem.is_right(results)):
            right, cell = False, "WRONG"
        else:
            rate = problem.teraflops(problem.ours)
            flash = rates.get("torch-flash")
            cell = f"{rate:.0f}" + (f" ({rate / flash:.2f}x)" if flash else "")
        print(f"{cell:>22}", end="")
    print(flush=True)
    return right


def print_table(kind: type[Problem], width: int, kernels: dict[str, str]) -> bool:
    print("\nbackward" if kind is BackwardProblem else "\nforward")
    print("width  tokens  causal" + "".join(f"{name:>22}" for name in (*PEERS, *kernels)))
    right = True
    for causal in (False, True):
        for length in LENGTHS:
            print(f"{width:>5}{length:>8}{'yes' if causal else 'no':>8}", end="", flush=True)
            os.environ["FLASHRT_CUDA_KERNEL"] = ""
            shape = (TOKENS // length, length, HIDDEN // width, width)
            right &= print_row(kind(shape, causal), kernels)
    return right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hopper", nargs="*", help="time Hopper's kernels, and these candidates")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit(f"timing: PyTorch {torch.__version__} finds no CUDA card")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, f16")
    print("TFLOP/s, and in brackets the ratio to torch-flash")

    right = True
    for width in WIDTHS:
        kernels = {"flashrt": ""}
        if options.hopper is not None:
            base = f"hopper_{width}"
            kernels |= {name: name for name in (base, *options.hopper) if name.startswith(base)}
        right &= print_table(Problem, width, kernels)
    if options.hopper is None and torch.cuda.get_device_capability() >= (8, 0):
        for width in WIDTHS:
            right &= print_table(BackwardProblem, width, {"flashrt": ""})
    sys.exit(not right)


if __name__ == "__main__":
    main()

"""Checks and times libflashrt's kernels beside PyTorch's, most wanted first. tools/gpu-check runs this.

Each row is printed, and appended to a file as a line of JSON, as soon as it is known.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from gpu_cases import Attention, Case, Problem, cases, kernels_for

REPEATS = 20
HEAD_START_CYCLES = 40_000_000
# Of the largest element. Both sides round their weights and their results.
TOLERANCES = {torch.float16: 2**-8, torch.bfloat16: 2**-5, torch.float32: 2**-14}


def seconds(attention: Attention, device: str, calls: int = 5) -> float:
    """The median of five rounds, after a call that compiles or plans and a round that warms up.

    On a card all are queued while it is kept busy, so that no time in Python counts.
    """
    attention()
    if device == "cpu":
        start = time.perf_counter()
        attention()
        return time.perf_counter() - start
    events = [torch.cuda.Event(enable_timing=True) for _ in range(6)]
    torch.cuda.synchronize()
    torch.cuda._sleep(HEAD_START_CYCLES)
    for event in events:
        for _ in range(calls):
            attention()
        event.record()
    torch.cuda.synchronize()
    rounds = map(torch.cuda.Event.elapsed_time, events, events[1:])
    return float(statistics.median(rounds)) / calls / 1e3


def copy_rate(device: str) -> float:
    """Bytes a second that a copy reads and writes together, which is what decoding can hope for."""
    source = torch.empty(2**30 if device == "cuda" else 2**20, dtype=torch.uint8, device=device)
    target = torch.empty_like(source)
    return 2 * len(source) / seconds(lambda: [target.copy_(source)], device)


def error_of(results: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> float:
    """The largest difference in any element, over the largest element. NaN counts as infinite."""
    errors = (
        (result.float() - peer.float()).abs().max() / peer.abs().max()
        for result, peer in zip(results, expected, strict=True)
    )
    return max(float(error.nan_to_num(torch.inf, torch.inf)) for error in errors)


def verdict(problem: Problem, expected: Sequence[torch.Tensor]) -> str:
    """An intermittent race is what the simulator cannot show, and repeats can."""
    first = problem.ours(blank=True)
    if (error := error_of(first, expected)) > TOLERANCES[problem.case.dtype]:
        return f"WRONG by {error:.1e}"
    for _ in range(REPEATS):
        if not all(map(torch.equal, problem.ours(blank=True), first)):
            return "NOT REPEATABLE"
    return "right"


def measure(case: Case, kernels: Sequence[str], device: str) -> dict[str, Any]:
    os.environ["FLASHRT_CUDA_KERNEL"] = ""
    problem = Problem(case, device)
    row: dict[str, Any] = {"case": str(case), "unit": problem.unit, "peers": {}, "refused": {}}
    expected = None
    for name, make in problem.peers().items():
        try:
            peer = make()
            row["peers"][name] = problem.work / seconds(peer, device)
            expected = expected or peer()
        except Exception as error:  # A peer may lack the case, a compiler, or the memory.
            row["refused"][name] = f"{type(error).__name__}: {error}"[:300]
    row["ours"] = {}
    for kernel in kernels:
        os.environ["FLASHRT_CUDA_KERNEL"] = kernel
        try:
            outcome = verdict(problem, expected) if expected else "UNCHECKED: no peer ran"
            rate = problem.work / seconds(problem.ours, device)
        except Exception as error:  # The later rows are still wanted.
            outcome, rate = f"FAILED: {type(error).__name__}: {error}"[:300], 0.0
        row["ours"][kernel or "default"] = {"rate": rate, "verdict": outcome}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path, help="the file that rows are appended to")
    parser.add_argument("--hopper", nargs="*", help="time Hopper's kernels, and these candidates")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no row later")
    parser.add_argument("--functions", action="store_true", help="the compiler is at hand")
    parser.add_argument("--rehearse", action="store_true", help="run tiny cases on the CPU")
    options = parser.parse_args()
    deadline = time.monotonic() + options.seconds
    device = "cpu" if options.rehearse else "cuda"
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"timing: PyTorch {torch.__version__} finds no CUDA card")
    card = torch.cuda.get_device_name() if device == "cuda" else "a rehearsal on the CPU"

    def report(row: dict[str, Any]) -> None:
        print(row, flush=True)
        with options.rows.open("a") as rows:
            print(json.dumps(row), file=rows)

    report({"card": card, "torch": torch.__version__, "copy_rate": copy_rate(device) / 1e9})
    right = True
    for case in cases(options.rehearse, options.functions):
        if time.monotonic() > deadline:
            report({"case": str(case), "skipped": "out of time"})
            continue
        report(row := measure(case, kernels_for(case, options.hopper), device))
        right &= all(cell["verdict"] == "right" for cell in row["ours"].values())
    sys.exit(not right)


if __name__ == "__main__":
    main()

"""Compile small Triton kernels to PTX, without a GPU, to calibrate the simulator.

Usage: python make_calibration.py OUT_DIR

Writes NAME.ptx for each case that the installed Triton serves, and its entry in manifest.json. Run
it once under Triton 3.6, and once under 3.1, the last to use tensor cores on sm_75.
"""

import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

TRITON = ".".join(triton.__version__.split(".")[:2])


@triton.jit
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    A_KMAJOR: tl.constexpr,
    B_KMAJOR: tl.constexpr,
    NEGATE_A: tl.constexpr,
    SUBTRACT: tl.constexpr,
) -> None:
    """C = A @ B or its negation, a block per tile of C.

    Negating A sends it through registers. Subtracting each step's product starts it from zero.
    """
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    cols = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for first in range(0, k, BK):
        across = first + tl.arange(0, BK)[None, :]
        down = first + tl.arange(0, BK)[:, None]
        x = tl.load(a + (rows * k + across if A_KMAJOR else across * m + rows), across < k, 0.0)
        y = tl.load(b + (cols * k + down if B_KMAJOR else down * n + cols), down < k, 0.0)
        total = total - tl.dot(x, y) if SUBTRACT else tl.dot(-x if NEGATE_A else x, y, total)
    tl.store(c + rows * n + cols, total)


@triton.jit
def matmul_tma(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    k: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    B_KMAJOR: tl.constexpr,
    RANK: tl.constexpr,
) -> None:
    """As matmul, on tensor descriptors. A is the matrix at [1] or [1, 2] of a larger tensor."""
    row = tl.program_id(0) * BM
    col = tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for first in range(-8, k, BK):  # The first boxes start outside their tensors.
        if RANK == 2:
            x = a.load([row, first])
        elif RANK == 3:
            x = a.load([1, row, first]).reshape(BM, BK)
        else:
            x = a.load([1, 2, row, first]).reshape(BM, BK)
        y = b.load([col, first]).T if B_KMAJOR else b.load([first, col])
        total = tl.dot(x, y, total)
    c.store([row, col], total.to(c.dtype))


@triton.jit
def softmax(x: tl.tensor, y: tl.tensor, n: tl.tensor, BN: tl.constexpr) -> None:
    """A block per row of up to BN elements."""
    cols = tl.arange(0, BN)
    at = tl.program_id(0) * n + cols
    scores = tl.load(x + at, cols < n, -float("inf"))
    weights = tl.exp(scores - tl.max(scores, 0))
    tl.store(y + at, weights / tl.sum(weights, 0), cols < n)


@dataclass(frozen=True)
class Case:
    name: str
    kernel: Any
    arch: int
    arguments: dict[str, str]
    constants: dict[str, int]
    unaligned: set[str] = field(default_factory=set)  # The others are multiples of 16.

    @property
    def triton(self) -> str:
        return "3.1" if self.arch == 75 else "3.6"


def matmul_case(
    arch: int,
    dtype: str = "fp16",
    a: str = "mk",
    b: str = "nk",
    tile: tuple[int, int] = (64, 64),
    negate: bool = False,
    subtract: bool = False,
) -> Case:
    """`a` and `b` name their axes in storage order, and `tile` is (n, k)."""
    name = (
        f"matmul_sm{arch}_{dtype}_{a}_{b}_n{tile[0]}k{tile[1]}{'_rs' * negate}{'_sub' * subtract}"
    )
    arguments = {"a": f"*{dtype}", "b": f"*{dtype}", "c": "*fp32"} | dict.fromkeys("mnk", "i32")
    constants = {"BM": 64, "BN": tile[0], "BK": tile[1], "NEGATE_A": negate, "SUBTRACT": subtract}
    constants |= {"A_KMAJOR": a == "mk", "B_KMAJOR": b == "nk"}
    return Case(name, matmul, arch, arguments, constants)


def tma_case(tile: int, b: str, rank: int) -> Case:
    """A tile of 16, 32 or 64 elements selects the 32, 64 or 128 byte swizzle."""
    arguments = {
        "a": f"tensordesc<fp16[{'1,' * (rank - 2)}64,{tile}]>",
        "b": f"tensordesc<fp16[{tile},{tile}]>",
        "c": f"tensordesc<fp16[64,{tile}]>",
        "k": "i32",
    }
    constants = {"BM": 64, "BN": tile, "BK": tile, "B_KMAJOR": b == "nk", "RANK": rank}
    name = f"tma_sm90_{rank}d_{b}_sw{2 * tile}"
    return Case(name, matmul_tma, 90, arguments, constants, set(arguments))


ORDERS = ("nk", "kn")
CASES = [
    *(matmul_case(75, b=b, tile=(32, 32)) for b in ORDERS),
    matmul_case(80, "fp16", b="nk", tile=(32, 32)),
    matmul_case(80, "bf16", b="kn"),
    matmul_case(80, "fp16", b="kn", tile=(16, 16)),  # Too narrow for 16-byte copies.
    # Tiles written by ordinary code pin each swizzle alone: between TMA and wgmma, an error cancels.
    *(matmul_case(90, b=b, tile=(t, t)) for t in (16, 32, 64) for b in ORDERS),
    matmul_case(90, "bf16", subtract=True),
    matmul_case(90, "bf16", a="km"),
    matmul_case(90, "fp16", b="nk", negate=True),
    # Wider than one swizzle atom, so that the descriptor's leading byte offset matters.
    *(matmul_case(90, dtype, b="kn", tile=(128, 64), negate=True) for dtype in ("fp16", "bf16")),
    tma_case(16, "kn", 2),
    tma_case(32, "nk", 3),
    *(tma_case(64, b, 4) for b in ORDERS),
    Case("softmax_sm80", softmax, 80, {"x": "*fp32", "y": "*fp32", "n": "i32"}, {"BN": 512}, {"n"}),
]


def compile_case(case: Case) -> Any:
    names = case.kernel.arg_names
    aligned = [names.index(name) for name in case.arguments if name not in case.unaligned]
    if case.triton == "3.1":
        source = ASTSource(
            case.kernel,
            {names.index(name): kind for name, kind in case.arguments.items()},
            {names.index(name): value for name, value in case.constants.items()},
            triton.compiler.AttrsDescriptor(tuple(aligned), ()),
        )
    else:
        source = ASTSource(
            case.kernel,
            case.arguments | dict.fromkeys(case.constants, "constexpr"),
            case.constants,
            {(index,): [["tt.divisibility", 16]] for index in aligned},
        )
    options = {"num_warps": 4, "num_stages": 3, "ptx_version": 83 if case.triton == "3.1" else 87}
    return triton.compile(source, target=GPUTarget("cuda", case.arch, 32), options=options)


def without_remarks(ptx: str) -> str:
    """Drop comments, blank lines and debugging information, which holds local paths."""
    code = re.split(r"^\s*\.(?:file|section)\s", ptx, maxsplit=1, flags=re.MULTILINE)[0]
    lines = (line.split("//")[0].rstrip() for line in code.splitlines())
    return "".join(f"{line}\n" for line in lines if line and line.split()[0] != ".loc")


def main(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    path = out / "manifest.json"
    manifest = json.loads(path.read_text()) if path.exists() else {}
    for case in (case for case in CASES if case.triton == TRITON):
        compiled = compile_case(case)
        (out / f"{case.name}.ptx").write_text(without_remarks(compiled.asm["ptx"]))
        manifest[case.name] = {
            "triton": triton.__version__,
            "arch": f"sm_{case.arch}",
            "entry": compiled.metadata.name,
            "arguments": case.arguments,
            "constants": case.constants,
            "threads": 32 * compiled.metadata.num_warps,
            "dynamic_shared": compiled.metadata.shared,
            "tensor_maps": getattr(compiled.metadata, "tensordesc_meta", None) or [],
        }
    names = [case.name for case in CASES if case.name in manifest]
    rows = (f" {json.dumps(name)}: {json.dumps(manifest[name])}" for name in names)
    path.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    if len(sys.argv) != 2 or TRITON not in {case.triton for case in CASES}:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))

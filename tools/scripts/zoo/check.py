#!/usr/bin/python3
"""Checks exported models: is every attention fused, and are PyTorch's results kept? Needs NumPy."""

import math
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from cases import ATTENTIONS, CASES, DECODER_TOKENS, ROOT, TOKENS, Case, parse_arguments, zoo_parser

PAGE = ROOT / "docs/models.md"
PAIRS = (TOKENS * TOKENS, TOKENS * DECODER_TOKENS, DECODER_TOKENS * DECODER_TOKENS)


class Shortfall(Exception):
    pass


@dataclass
class Outcome:
    fused: int = 0
    error: float = 0.0
    faults: list[str] = field(default_factory=list)


def run(*command: str | Path) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Shortfall(str(error)) from error
    if done.returncode:
        ending = "crashes" if done.returncode < 0 else f"exits {done.returncode}"
        raise Shortfall(f"{Path(command[0]).name} {ending}\n{done.stderr[:300]}")
    return done.stdout


def is_query_by_key(shape: str) -> bool:
    sizes = shape.split("x")[:-1]
    if "?" in sizes:
        # Only batch and length are dynamic, and [batch, length] is the mask that a caller passes.
        return sizes.count("?") > 2 or (len(sizes) > 2 and sizes[-2:] == ["?", "?"])
    count = math.prod(map(int, sizes))
    return count > 0 and any(count % pairs == 0 for pairs in PAIRS)


def check_fusion(case: Case, folder: Path, tools: Path, outcome: Outcome) -> None:
    flags = ["--flash-fuse", "--mlir-print-op-generic", "--mlir-elide-resource-strings-if-larger=8"]
    fused = run(tools / "flash-opt", folder / "graph.mlir", *flags)
    outcome.fused = fused.count('"flash.attention"(')
    if outcome.fused != case.attentions:
        raise Shortfall(f"{outcome.fused} of {case.attentions} attentions are fused")
    shapes = set(re.findall(r"tensor<((?:[\d?]+x)+)", fused))
    left = sorted(shape[:-1] for shape in shapes if is_query_by_key(shape))
    if left and not case.has_pair_bias:
        raise Shortfall(f"query-by-key tensors remain: {', '.join(left)}")


def numbered(folder: Path, prefix: str) -> list[Path]:
    count = len(list(folder.glob(f"{prefix}*.npy")))
    return [folder / f"{prefix}{index}.npy" for index in range(count)]


def check_values(case: Case, folder: Path, tools: Path, outcome: Outcome) -> None:
    samples = sorted(path.parent for path in folder.rglob("out0.npy"))
    if not samples:
        raise Shortfall(f"{folder} holds no out0.npy")
    for sample in samples:
        expected = numbered(sample, "out")
        with tempfile.TemporaryDirectory() as scratch:
            inputs = [f"--input={path}" for path in numbered(sample, "in")]
            outputs = [f"--output={scratch}/{path.name}" for path in expected]
            run(tools / "flash-run", folder / "graph.mlir", *inputs, *outputs)
            for path in expected:
                name = path.relative_to(folder)
                want, got = np.load(path), np.load(Path(scratch, path.name))
                if got.shape != want.shape:
                    raise Shortfall(f"{name} has shape {got.shape}, not {want.shape}")
                error = float(np.abs(got - want).max() / np.abs(want).max())
                if not error <= case.tolerance:
                    raise Shortfall(f"{name} is off by {error:.1e} of its largest value")
                outcome.error = max(outcome.error, error)


def table(outcomes: dict[str, Outcome]) -> str:
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for name, outcome in outcomes.items():
        case = CASES[name]
        cell = f"{outcome.fused}/{case.attentions}, {outcome.error:.0e}"
        if outcome.faults:
            cell = "**fails**: " + "; ".join(fault.splitlines()[0] for fault in outcome.faults)
        rows.setdefault((case.title, case.exercises), {})[case.attention] = cell
    lines = [["Model", "Exercises", "Eager", "SDPA", "SDPA kept whole"], ["---"] * 5]
    lines += [
        [*row, *(cells.get(kind, "n/a") for kind in ATTENTIONS)] for row, cells in rows.items()
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main() -> int:
    parser = zoo_parser(__doc__)
    parser.add_argument("--bin", type=Path, default=ROOT / "build/bin", help="folder of the tools")
    parser.add_argument("--only", choices=["fusion", "values"])
    parser.add_argument("--write", action="store_true", help="replace the table in docs/models.md")
    args = parse_arguments(parser)
    if args.write and (args.only or args.names != list(CASES)):
        parser.error("--write needs both checks of every case")

    checks = {"fusion": check_fusion, "values": check_values}
    outcomes = {name: Outcome() for name in args.names}
    for name, outcome in outcomes.items():
        for kind in [args.only] if args.only else checks:
            try:
                checks[kind](CASES[name], args.zoo / name, args.bin, outcome)
            except Shortfall as why:
                outcome.faults.append(str(why).strip())
        print(f"{name}: {'; '.join(outcome.faults) or 'ok'}", flush=True)

    if args.write:
        old = re.compile(r"^\| Model \| Exercises .*\n(\|.*\n)*", re.MULTILINE)
        PAGE.write_text(old.sub(lambda _: table(outcomes), PAGE.read_text()))
    failed = sum(bool(outcome.faults) for outcome in outcomes.values())
    print(f"{len(outcomes) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

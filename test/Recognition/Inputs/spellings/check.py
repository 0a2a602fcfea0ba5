"""Compares fused with unfused results, NaN included, and checks that plain attention is fused.

A graph that fails is saved in the scratch folder, with its inputs. Once it passes, move both files
to ../regressions under a name that says what it was. flash-opt and flash-run must be on the PATH.
"""

import argparse
import collections
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from attention import Case
from formulas import FormulaCase
from sample import Sample

BATCH = 25  # Graphs to a module, which also tests that matches do not disturb each other.
PREPARATIONS = [
    [],
    ["--inline", "--cse"],
    ["--inline", "--linalg-fuse-elementwise-ops"],
    ["--inline", "--linalg-fold-unit-extent-dims"],
]


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(
            f"{' '.join(map(str, command[:2]))}: exit {done.returncode}\n{done.stderr[:2000]}"
        )
    return done.stdout


def write_module(samples, path):
    """Returns the name of the sample that each line belongs to."""
    lines, owners, calls, arguments, results = [], [], [], {}, {}
    for sample in samples:
        lines += sample.lines
        owners += [sample.name] * len(sample.lines)
        passed, got = (
            {f"%{sample.name}_{letter}{n}": kind for n, kind in enumerate(kinds)}
            for letter, kinds in zip("ar", sample.types(), strict=True)
        )
        types = f"({', '.join(passed.values())}) -> ({', '.join(got.values())})"
        calls.append(f"{', '.join(got)} = call @{sample.name}({', '.join(passed)}) : {types}")
        arguments |= passed
        results |= got
    signature = ", ".join(f"{name}: {kind}" for name, kind in arguments.items())
    lines += [f"func.func @main({signature}) -> ({', '.join(results.values())}) {{", *calls]
    lines += [f"return {', '.join(results)} : {', '.join(results.values())}", "}"]
    path.write_text("\n".join(lines) + "\n")
    return owners


def compute(graph, samples, folder, *options):
    """Each result, with its sample."""
    command = ["flash-run", graph, "-O0", "--threads", 1, *options]
    for n, array in enumerate(x for sample in samples for x in sample.inputs):
        np.save(folder / f"in{n}.npy", array)
        command += ["--input", folder / f"in{n}.npy"]
    owners = [sample for sample in samples for _ in sample.types()[1]]
    paths = [folder / f"out{n}.npy" for n in range(len(owners))]
    run(*command, *(word for path in paths for word in ("--output", path)))
    return zip(owners, map(np.load, paths), strict=True)


def judge_fusion(row, expect):
    if "reason" in row:
        return f"not fused: {row['reason']}" if expect.must_fuse else None
    for text in row["mask"] + row["features"]:
        is_table = text.startswith(("dense", "bias"))
        if expect.is_linear and is_table and "1" not in text.split()[1].split("x")[2:]:
            return "a query-by-key operand remains"
    return None


def judge_values(got, want, expect):
    finite = np.isfinite(want)
    if not expect.nan_may_vanish and not np.array_equal(got[~finite], want[~finite], True):
        return "a NaN or infinity is lost"
    if not finite.any():
        return None
    error = np.abs(got[finite] - want[finite]).max() / max(np.abs(want[finite]).max(), 1)
    return None if error <= expect.tolerance else f"off by {error:.2g}"


def check_batch(samples, preparation, folder, tally):
    """Yields a sample and a description for each fault."""
    source, graph, fused = (folder / f"{name}.mlir" for name in ("source", "prepared", "fused"))
    owners = write_module(samples, source)
    run("flash-opt", source, *preparation, "--mlir-print-debuginfo", "-o", graph)
    flags = ["--flash-fuse", "--flash-report=format=json output=-", "-o", fused]
    report = json.loads(run("flash-opt", graph, *flags))
    rows = collections.defaultdict(lambda: {"reason": "no softmax was found"})
    for row in report["fused"] + report["left_alone"]:
        rows[owners[int(row["location"].rpartition(":")[2]) - 1]] = row

    faults = [(sample, judge_fusion(rows[sample.name], sample.expect)) for sample in samples]
    tally["fused"] += sum("reason" not in rows[sample.name] for sample in samples)
    unfused = list(compute(graph, samples, folder, "--no-fuse"))
    for (sample, want), (_, got) in zip(unfused, compute(graph, samples, folder), strict=True):
        tally["with NaN"] += bool(np.isnan(want).any())
        faults.append((sample, judge_values(got, want, sample.expect)))
    for sample, fault in faults:
        if fault:
            row = rows[sample.name]
            yield sample, f"{fault}; {sample.expect.notes} {row.get('mask')} {row.get('features')}"


def batches(args):
    if args.stored:
        samples = [Sample.load(path) for path in sorted(args.stored.glob("*.mlir"))]
        yield from ((samples, preparation) for preparation in PREPARATIONS)
    for kind, count in (Case, args.count), (FormulaCase, args.formulas):
        for start in range(args.first, args.first + count, BATCH):
            seeds = range(start, min(start + BATCH, args.first + count))
            yield [kind(seed).sample() for seed in seeds], PREPARATIONS[start // BATCH % 4]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path, help="a folder for the files")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=0, help="how many graphs to generate")
    parser.add_argument("--formulas", type=int, default=0, help="how many with random functions")
    parser.add_argument("--stored", type=Path, help="a folder of saved graphs to run too")
    args = parser.parse_args()
    args.scratch.mkdir(parents=True, exist_ok=True)

    tally, faulty = collections.Counter(), set()
    for samples, preparation in batches(args):
        tally["graphs"] += len(samples)
        try:
            faults = list(check_batch(samples, preparation, args.scratch, tally))
        except RuntimeError as error:
            print(error)
            faults = [(sample, "its batch failed") for sample in samples]
        for sample, fault in faults:
            faulty.add(sample.name)
            sample.save(args.scratch)
            print(f"{sample.name}: {fault}", flush=True)
    print(", ".join(f"{count} {what}" for what, count in tally.items()), f"{len(faulty)} faulty")
    return 0 if tally["graphs"] and not faulty else 1


if __name__ == "__main__":
    sys.exit(main())

"""Compares fused with unfused results on random graphs, and checks that plain attention is fused.

Usage: check.py FIRST_SEED COUNT FOLDER. A failure names its seed; to see the graph, run that seed
alone and read FOLDER/graph.mlir. flash-opt and flash-run must be on the PATH.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from attention import Case

BATCH = 10  # Graphs to a module, which also tests that matches do not disturb each other.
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


def write_module(cases, path):
    """Returns the seed that each line belongs to."""
    lines, owners, calls, arguments, results = [], [], [], [], []
    for seed, case in cases.items():
        g = case.g
        lines += g.function(f"seed{seed}", case.results)
        owners += [seed] * (len(lines) - len(owners))
        passed = [(f"%a{seed}_{n}", g.type_of(x)) for n, x in enumerate(g.arguments)]
        got = [(f"%r{seed}_{n}", g.type_of(x)) for n, x in enumerate(case.results)]
        calls.append(f"{column(got, 0)} = call @seed{seed}({column(passed, 0)}) : ({column(passed, 1)}) -> ({column(got, 1)})")  # fmt: skip
        arguments += passed
        results += got
    signature = ", ".join(f"{name}: {kind}" for name, kind in arguments)
    lines += [f"func.func @main({signature}) -> ({column(results, 1)}) {{", *calls]
    lines += [f"return {column(results, 0)} : {column(results, 1)}", "}"]
    path.write_text("\n".join(lines) + "\n")
    return owners


def column(pairs, number):
    return ", ".join(pair[number] for pair in pairs)


def compute(graph, cases, folder, *options):
    command = ["flash-run", graph, "-O0", "--threads", 1, *options]
    for n, array in enumerate(x for case in cases.values() for x in case.g.inputs):
        np.save(folder / f"in{n}.npy", array)
        command += ["--input", folder / f"in{n}.npy"]
    outputs = [
        (seed, folder / f"out{seed % BATCH}_{n}.npy")
        for seed in cases
        for n in range(len(cases[seed].results))
    ]
    run(*command, *(word for _, path in outputs for word in ("--output", path)))
    return [(seed, np.load(path)) for seed, path in outputs]


def check_batch(seeds, folder, tally):
    """Yields a seed and a description for each fault."""
    cases = {seed: Case(seed) for seed in seeds}
    source, graph = folder / "graph.mlir", folder / "prepared.mlir"
    owners = write_module(cases, source)
    preparation = PREPARATIONS[seeds[0] // BATCH % len(PREPARATIONS)]
    run("flash-opt", source, *preparation, "--mlir-print-debuginfo", "-o", graph)

    report = json.loads(
        run(
            "flash-opt",
            graph,
            "--flash-fuse",
            "--flash-report=format=json output=-",
            "-o",
            "/dev/null",
        )
    )
    rows = {
        owners[int(row["location"].rpartition(":")[2]) - 1]: row
        for row in report["fused"] + report["left_alone"]
    }
    for seed, case in cases.items():
        row = rows.get(seed, {"reason": "no softmax was found"})
        tally["fused"] += "reason" not in row
        if "reason" in row:
            if case.must_fuse:
                yield seed, f"not fused: {row['reason']}"
        elif case.is_linear:
            shapes = [
                text.split()[1].split("x")
                for text in row["mask"] + row["features"]
                if text.startswith(("dense", "bias"))
            ]
            if any("1" not in shape[2:] for shape in shapes):
                yield seed, f"a query-by-key operand remains: {row['mask']} {row['features']}"

    for (seed, want), (_, got) in zip(
        compute(graph, cases, folder, "--no-fuse"), compute(graph, cases, folder), strict=True
    ):
        finite = np.isfinite(want)
        tally["finite"] += int(finite.sum())
        tally["elements"] += finite.size
        if finite.any():
            error = np.abs(got[finite] - want[finite]).max() / max(np.abs(want[finite]).max(), 1)
            if not error <= cases[seed].tolerance:
                yield seed, f"off by {error:.2g}, with {sorted(cases[seed].odd)}: {rows.get(seed)}"


def main():
    first, count, folder = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    folder.mkdir(parents=True, exist_ok=True)
    tally, faulty = {"fused": 0, "finite": 0, "elements": 0}, set()
    for start in range(first, first + count, BATCH):
        seeds = range(start, min(start + BATCH, first + count))
        try:
            for seed, fault in check_batch(seeds, folder, tally):
                faulty.add(seed)
                print(f"seed {seed}: {fault}", flush=True)
        except RuntimeError as error:
            faulty.update(seeds)
            print(f"seeds {seeds[0]} to {seeds[-1]}: {error}", flush=True)
    share = tally["finite"] / max(tally["elements"], 1)
    print(
        f"{count} graphs, {tally['fused']} fused, {len(faulty)} faulty; {share:.0%} of the results were finite"
    )
    return 1 if faulty else 0


if __name__ == "__main__":
    sys.exit(main())

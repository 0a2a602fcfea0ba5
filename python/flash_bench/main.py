"""Times Flash's CPU kernel beside PyTorch, ONNX Runtime and OpenVINO, if this Python has them."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Iterator
from dataclasses import fields, replace
from importlib.metadata import version
from pathlib import Path

from . import report
from .peers import ONLY_AVX2, PEERS, is_installed, limit_ms
from .shapes import CACHE_TYPES, ELEMENT_BYTES, SETS, Shape
from .timing import flash_ms, median_ms

NAMED = {name: shape for shapes in SETS.values() for name, shape in shapes.items()}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def lengths(text: str) -> tuple[int, ...]:
    return tuple(map(positive, text.split(",")))


def make_parser(version: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="flash-bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"sets ({', '.join(SETS)}) or their shapes; default: standard")
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    add("--rounds", type=positive, default=3, help="turns for each contender; its best counts")
    add("--runs", type=positive, default=5, help="calls in a turn, whose median is taken")
    add("--no-peers", action="store_true", help="time Flash alone")
    add("--version", action="version", version=f"flash-bench {version}")
    add("--no-limit", action="store_true", help="do not measure the machine's limits")
    add("--avx2", action="store_true", help="hold all to AVX2; leaves out ONNX Runtime")
    add("--json", type=Path, metavar="FILE")
    add("--chart", type=Path, metavar="FILE.svg")

    add = parser.add_argument_group(
        "shape", "These change the named shapes or, with no name, describe a new one."
    ).add_argument
    for name in ["batch", "heads", "kv-heads", "queries", "keys", "width", "page-size"]:
        add(f"--{name}", type=positive, metavar="N")
    add("--causal", action="store_true", default=None)
    add("--window", type=positive, metavar="N", help="keys that a query sees, its own included")
    add("--lengths", type=lengths, metavar="N,N,...", help="unpadded keys of each sequence")
    add("--bias", action="store_true", default=None, help="one for each head, query and key")
    add("--dropout", type=float, metavar="P")
    add("--backward", action="store_true", default=None, help="time forward plus backward")
    add("--dtype", choices=ELEMENT_BYTES)
    add("--cache", choices=CACHE_TYPES, help="keys and values of 8 bits; no peer has them")
    add("--layout", choices=["bhsd", "bshd"])
    return parser


def choose_shapes(args: argparse.Namespace) -> dict[str, Shape]:
    flags = {field.name: getattr(args, field.name) for field in fields(Shape)}
    given = {name: x for name, x in flags.items() if x is not None and name != "threads"}
    shapes = {}
    if given.keys() - {"backward"} and not args.names:
        batch, heads = len(args.lengths or [1]), args.heads or 8
        queries = args.queries or args.keys or 1024
        shapes["custom"] = Shape(batch, heads, heads, queries, queries, 64)
    default = "training" if args.backward else "standard"
    for name in args.names or ([] if shapes else [default]):
        if name not in SETS and name not in NAMED:
            raise ValueError(f"unknown name '{name}'; there are {', '.join([*SETS, *NAMED])}")
        shapes |= SETS.get(name) or {name: NAMED[name]}
    for name, shape in shapes.items():
        shapes[name] = replace(shape, **given, threads=shape.threads or args.threads)
        shapes[name].check()
    return shapes


def describe_machine(threads: set[int], peers: list[str]) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    counts = " or ".join(map(str, sorted(threads)))
    parts = [model[1] if model else platform.machine(), f"{counts} threads"]
    return ", ".join(parts + [f"{peer} {version(peer)}" for peer in peers])


def take_turns(
    timer: str, shape: Shape, peers: list[str], args: argparse.Namespace
) -> Iterator[tuple[str, float]]:
    yield "flash", flash_ms(timer, shape, args.runs)
    if "torch" in peers and not args.no_limit:  # At once, since memory's rate drifts.
        yield "limit", limit_ms(shape, args.runs, shape.threads == args.threads)
    for peer in peers:
        if not shape.cache and (run := PEERS[peer][1](shape)):
            yield peer, median_ms(run, args.runs)


def measure(
    timer: str, shapes: dict[str, Shape], peers: list[str], args: argparse.Namespace
) -> list[report.Result]:
    """Each round visits every shape and contender, so that a busy spell falls on none alone."""
    results = [report.Result(name, shape, {}) for name, shape in shapes.items()]
    for number in range(1, args.rounds + 1):
        print(f"round {number} of {args.rounds}:", end="", file=sys.stderr)
        try:
            for result in results:
                print("", result.name, end="", file=sys.stderr, flush=True)
                result.add_round(dict(take_turns(timer, result.shape, peers, args)))
        finally:
            print(file=sys.stderr)
    return results


def is_one_file(first: Path, second: Path) -> bool:
    """Whether writing one would replace the other. A pipe or a terminal takes both."""
    if first.exists() and second.exists():
        return first.is_file() and first.samefile(second)
    return first.resolve() == second.resolve()


def run_all(timer: str, args: argparse.Namespace) -> None:
    shapes = choose_shapes(args)
    outputs = [(args.json, report.as_json), (args.chart, report.chart)]
    for path, _ in outputs:
        if path and not path.parent.is_dir():
            raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
        if path and path.is_dir():
            raise ValueError(f"cannot write {path}: it is a folder")
    if args.json and args.chart and is_one_file(args.json, args.chart):
        raise ValueError(f"--json and --chart both name {args.json}")
    os.environ["OPENBLAS_NUM_THREADS"] = str(args.threads)  # Read when NumPy is imported.
    peers = [] if args.no_peers else list(filter(is_installed, PEERS))
    if not args.no_peers and (missing := [peer for peer in PEERS if peer not in peers]):
        print(f"{sys.executable} lacks {' and '.join(missing)}; going on", file=sys.stderr)
    if args.avx2:
        os.environ.update(ONLY_AVX2)
        peers = [peer for peer in peers if peer != "onnxruntime"]

    results = measure(timer, shapes, peers, args)
    machine = describe_machine({shape.threads for shape in shapes.values()}, peers)
    machine += ", held to AVX2" if args.avx2 else ""
    print(f"{machine}\n\n{report.table(results)}")
    for path, render in outputs:
        if path:
            path.write_text(render(results, machine))


def main(timer: str, version: str) -> int:
    """`timer` is the path of flashrt-time."""
    try:
        run_all(timer, make_parser(version).parse_args())
    except (OSError, ValueError) as error:
        print(f"flash-bench: {error}", file=sys.stderr)
        return 1
    return 0

"""Runs the passes that flash-opt runs, from the library that lib/Bridge builds."""

import ctypes
import functools
import json
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from .._library import library_path
from . import ir
from .report import Miss, Report

_RECEIVER = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
_DECOMPOSED = " is decomposed: "
_STAYS_DENSE = " stays a query-by-key tensor: "


@functools.cache
def load() -> ctypes.CDLL:
    path = library_path().with_name("libflashbridge.so")
    if not path.exists():
        raise ImportError(
            f"this flashrt has the kernels but not the compiler: there is no {path}. Install MLIR 22 "
            "(on Debian: clang-22 clang-tools-22 libmlir-22-dev mlir-22-tools llvm-22-dev zlib1g-dev "
            "libzstd-dev) and then flashrt again"
        )
    return ctypes.CDLL(str(path))


def ask(entry: str, *arguments: object) -> dict[str, Any]:
    """Calls a function of lib/Bridge/Bridge.cpp, and gives its answer or raises its errors."""
    answers: list[bytes] = []
    getattr(load(), entry)(*arguments, _RECEIVER(answers.append))
    answer: dict[str, Any] = json.loads(answers[0])
    if answer["result"] is None:
        raise RuntimeError("; ".join(item["message"] for item in answer["diagnostics"]))
    return answer


@dataclass(frozen=True)
class Goal:
    target: str  # As --flash-legalize takes it.
    withheld: Sequence[str] = ()
    keeps_gradients: bool = False
    drops_padding: bool = False
    functions: bool = True

    def pipeline(self, report: Path) -> str:
        withhold = f" withhold={','.join(self.withheld)}" if self.withheld else ""
        return ",".join([
            f"flash-recognize{{gradients={self.keeps_gradients} functions={self.functions}}}",
            *["flash-unpad{padded-rows=zero skip-copies=true}"] * self.drops_padding,
            f'flash-report{{format=json target={self.target} output="{report}"}}',
            f"flash-legalize{{target={self.target}{withhold}}}",
        ])  # fmt: skip


def _run(text: str, goal: Goal) -> tuple[ir.Block, Report, list[dict[str, Any]]]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "report.json")
        answer = ask("flashBridgeTransform", text.encode(), goal.pipeline(file).encode())
        report = Report.from_json(
            json.loads(file.read_text().replace("'bridge.call'", "another op"))
        )
    return ir.parse(answer["result"]), report, answer["diagnostics"]


class Description(Protocol):
    text: str

    def locate(self, place: int) -> str: ...


Described = TypeVar("Described", bound=Description)


def transform(
    describe: Callable[[Mapping[int, str]], Described],
    goal: Goal,
    find_obstacle: Callable[[ir.Op], str | None],
    linear: Collection[int] = (),
) -> tuple[Described, ir.Block, Report]:
    """Fuses all the attention that will reach a kernel, and leaves the rest as the framework has it.

    Only the fused op tells whether a kernel takes it. So where none does, the graph is described
    again, and `describe` is given the places of the softmaxes that it must keep opaque. The same
    goes for the places that are `linear` as they stand, if fusing would make them quadratic.
    """
    unfit: dict[int, str] = {}
    while True:
        description = describe(unfit)
        body, report, diagnostics = _run(description.text, goal)
        found = {op.place: why for op in body.ops if op.is_attention and (why := find_obstacle(op))}
        for item in diagnostics:
            if _DECOMPOSED in item["message"]:
                found[item["place"]] = item["message"].partition(_DECOMPOSED)[2]
            elif _STAYS_DENSE in item["message"] and item["place"] in linear:
                found[item["place"]] = item["message"]
            else:
                report.notes.append(f"{description.locate(item['place'])}: {item['message']}")
        if not found:
            report.left_alone += [Miss(description.locate(at), why) for at, why in unfit.items()]
            return description, body, report
        if found.keys() <= unfit.keys():
            raise RuntimeError(f"attention that no kernel takes was fused twice: {found}")
        unfit |= found

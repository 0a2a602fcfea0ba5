"""What was fused and why the rest was not, for a terminal or a notebook."""

import html
import os
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, Self

_WIDTH = 100
_LEGEND = (
    "B sequences; H query and Hkv KV heads; Sq queries, Sk keys; widths D and Dv; ? is dynamic."
)


@dataclass(frozen=True)
class Fused:
    location: str
    shape: dict[str, int | None]
    element: str
    mask: list[str]
    features: list[str]
    kernel: str
    score_function: str = ""
    mask_function: str = ""
    tiles_skipped: float | None = None  # The share that the mask function is known to hide.
    quadratic: str = ""  # Why the op takes a query-by-key tensor, if it does.

    def facts(self) -> tuple[str, ...]:
        sizes = (
            f"{n}={'?' if self.shape[n] is None else self.shape[n]}"
            for n in ("B", "H", "Hkv", "Sq", "Sk", "D", "Dv")
        )
        mask, features = ", ".join(self.mask) or "none", ", ".join(self.features) or "none"
        tiles = f"{self.tiles_skipped:.0%} skipped" if self.tiles_skipped else ""
        functions = self.score_function, self.mask_function, tiles, self.quadratic
        return f"{' '.join(sizes)} {self.element}", mask, features, *functions, self.kernel


@dataclass(frozen=True)
class Miss:
    location: str
    reason: str
    may_be_attention: bool = True


def _fold(rows: Iterable[tuple[str, tuple[str, ...]]]) -> list[tuple[str, tuple[str, ...]]]:
    """Joins the rows that differ only in a layer's number, and shortens their paths."""
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for location, facts in rows:
        short = re.sub(r"(?:^|(?<= at ))/.*/(?:site|dist)-packages/", "", location)
        short = short.replace(os.getcwd() + os.sep, "")
        groups.setdefault((re.sub(r"(?<![^.])\d+(?=[. ])", "*", short), facts), []).append(short)
    return [
        (f"{len(all_)} x {pattern}" if len(all_) > 1 else all_[0], facts)
        for (pattern, facts), all_ in groups.items()
    ]


@dataclass(repr=False)
class Report:
    """A row for each attention that was fused and each softmax that was not, in program order."""

    fused: list[Fused] = field(default_factory=list)
    left_alone: list[Miss] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_json(cls, report: dict[str, Any]) -> Self:
        def rows(kind: type[Any], name: str) -> list[Any]:
            keys = kind.__dataclass_fields__.keys()
            return [kind(**{key: row[key] for key in keys & row.keys()}) for row in report[name]]

        return cls(rows(Fused, "fused"), rows(Miss, "left_alone"))

    def extend(self, other: "Report") -> None:
        self.fused += other.fused
        self.left_alone += other.left_alone
        self.notes += other.notes

    def require_fusion(self) -> None:
        """The option `strict`."""
        misses = _fold((x.location, (x.reason,)) for x in self.left_alone if x.may_be_attention)
        if misses:
            reasons = "".join(f"\n  {location}: {reason}" for location, (reason,) in misses)
            raise RuntimeError(f"strict is set, and some attention reaches no kernel:{reasons}")

    def _title(self) -> str:
        return f"{len(self.fused)} fused, {len(self.left_alone)} left alone"

    def _tables(self) -> list[tuple[tuple[str, ...], list[tuple[str, tuple[str, ...]]]]]:
        return [
            (
                ("shape", "mask", "features", "score", "visible", "tiles", "quadratic", "kernel"),
                _fold((x.location, x.facts()) for x in self.fused),
            ),
            (("not fused",), _fold((x.location, (x.reason,)) for x in self.left_alone)),
        ]

    def __repr__(self) -> str:
        lines = [self._title()]
        for labels, rows in self._tables():
            for location, facts in rows:
                lines += ["", location]
                for label, fact in zip(labels, facts, strict=True):
                    lines += textwrap.wrap(
                        fact, _WIDTH, initial_indent=f"  {label:11}", subsequent_indent=" " * 13
                    )
        for note in dict.fromkeys([*self.notes, *[_LEGEND] * bool(self.fused)]):
            lines += ["", *textwrap.wrap(note, _WIDTH)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Iterable[str]) -> str:
            return (
                "<tr>"
                + "".join(
                    f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in cells
                )
                + "</tr>"
            )

        parts = [f"<p><b>{self._title()}</b></p>"]
        for labels, rows in self._tables():
            if rows:
                cells = [(location, *facts) for location, facts in rows]
                is_used = [*map(any, zip(*cells, strict=True))]
                head = row("th", compress(("location", *labels), is_used))
                body = "".join(row("td", compress(line, is_used)) for line in cells)
                parts.append(f"<table>{head}{body}</table>")
        notes = dict.fromkeys([*self.notes, *[_LEGEND] * bool(self.fused)])
        return "".join(parts + [f"<p>{html.escape(note)}</p>" for note in notes])

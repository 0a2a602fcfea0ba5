"""Results as a Markdown table, as JSON and as a chart."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from xml.sax.saxutils import escape

from .peers import PEERS
from .shapes import Shape

COLOURS = {"flash": "#d9480f", "torch": "#1971c2", "onnxruntime": "#868e96", "openvino": "#7048e8"}


@dataclass(frozen=True)
class Result:
    name: str
    shape: Shape
    ms: dict[str, float]  # Of "flash", of each peer that ran, and of "limit" if it was measured.
    shares: list[float] = field(default_factory=list)  # The limit's time over Flash's, by round.

    def add_round(self, times: dict[str, float]) -> None:
        """Keeps each contender's best time, but compares Flash with the limit of the same round."""
        for who, time in times.items():
            self.ms[who] = min(time, self.ms.get(who, time))
        if "limit" in times:
            self.shares.append(times["limit"] / times["flash"])

    def over_peer(self) -> float | None:
        peers = [time for who, time in self.ms.items() if who in PEERS]
        return min(peers) / self.ms["flash"] if peers else None

    def of_limit(self) -> float | None:
        return statistics.median(self.shares) if self.shares else None


def table(results: list[Result]) -> str:
    def column(title: str, values: list[float | None], form: str) -> list[str]:
        cells = [title, *("-" if x is None else format(x, form) for x in values)]
        width = max(map(len, cells))
        cells.insert(1, "-" * (width - 1) + ":")
        return [cell.rjust(width) for cell in cells] if any(values) else []

    names = ["shape", *(result.name for result in results)]
    width = max(map(len, names))
    columns = [[name.ljust(width) for name in [names[0], "-" * width, *names[1:]]]]
    for who in COLOURS:
        columns.append(column(f"{who} ms", [r.ms.get(who) for r in results], ".4g"))
    columns += [
        column("GFLOP/s", [r.shape.flops() / r.ms["flash"] / 1e6 for r in results], ".0f"),
        column("over faster peer", [r.over_peer() for r in results], ".2f"),
        column("share of limit", [r.of_limit() for r in results], ".2f"),
    ]
    rows = zip(*filter(None, columns), strict=True)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def as_json(results: list[Result], machine: str) -> str:
    rows = [asdict(r) | {"over_peer": r.over_peer(), "of_limit": r.of_limit()} for r in results]
    return json.dumps({"machine": machine, "results": rows}, indent=2) + "\n"


def chart(results: list[Result], machine: str) -> str:
    """An SVG with a group of bars for each shape, scaled to the group's slowest."""
    left, length, pitch, width = 150, 400, 17, 720
    parts = []

    def label(x: float, y: int, text: str, style: str = "") -> None:
        parts.append(f'<text x="{x:.0f}" y="{y}" {style}>{escape(text)}</text>')

    label(12, 22, "Time of one attention call; shorter is faster", 'font-weight="bold"')
    label(12, 40, machine, 'fill="#495057"')
    y = 56
    for result in results:
        times = {who: result.ms[who] for who in COLOURS if who in result.ms}
        label(left - 8, y + 11, result.name, 'text-anchor="end" font-weight="bold"')
        for who, time in times.items():
            bar = length * time / max(times.values())
            parts.append(
                f'<rect x="{left}" y="{y}" width="{bar:.1f}" height="14" fill="{COLOURS[who]}"/>'
            )
            label(left + bar + 6, y + 11, f"{who} {time:.4g} ms")
            y += pitch
        y += pitch // 2
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{y}" '
        'font-family="sans-serif" font-size="12">'
    )
    background = f'<rect width="{width}" height="{y}" fill="white"/>'
    return "\n".join([opening, background, *parts, "</svg>\n"])

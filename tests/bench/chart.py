"""Draws how many times better than its peer rota is on each workload, on a logarithmic scale."""

import math
from typing import NamedTuple

LEFT, WIDTH, ROW = 290, 440, 42
TICKS = (0.5, 1, 2, 5, 10, 20, 50)


class Row(NamedTuple):
    title: str
    own: float
    peer: str
    theirs: float
    unit: str
    target: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.own if self.unit == "ms" else self.own / self.theirs

    def figures(self) -> str:
        own, theirs = (f"{value:,.{int(value < 20)}f}" for value in (self.own, self.theirs))
        unit = " ms" if self.unit == "ms" else self.unit
        return f"rota {own}{unit}, {self.peer} {theirs}{unit}"


def x_of(ratio: float) -> float:
    return round(LEFT + WIDTH * math.log(ratio / TICKS[0]) / math.log(TICKS[-1] / TICKS[0]), 1)


def draw(rows: list[Row]) -> str:
    bottom = 40 + ROW * len(rows)
    parts = [
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{LEFT}" y="20" font-weight="bold">Times better than the peer (the mark is the target)</text>',
    ]
    for tick in TICKS:
        parts.append(f'<path d="M{x_of(tick)} 32V{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{x_of(tick)}" y="{bottom + 16}" text-anchor="middle" fill="#666">{tick}x</text>')
    for number, row in enumerate(rows):
        y, end, mark = 40 + ROW * number, x_of(row.ratio), x_of(row.target)
        parts += [
            f'<text x="10" y="{y + 12}" font-weight="bold">{row.title}</text>',
            f'<text x="10" y="{y + 28}" fill="#666">{row.figures()}</text>',
            f'<path d="M{x_of(1)} {y + 15}H{end}" stroke="#2f6fb3" stroke-width="18"/>',
            f'<path d="M{mark} {y + 2}v26" stroke="#222" stroke-width="2"/>',
            f'<text x="{max(end, mark) + 6}" y="{y + 20}">{row.ratio:.1f}x</text>',
        ]
    size = f'width="{LEFT + WIDTH + 50}" height="{bottom + 28}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#222">'
    return "\n".join([head, *parts, "</svg>\n"])

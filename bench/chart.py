#!/usr/bin/env python3
"""Draw the first table of the benchmark's output, read from standard input, as an SVG chart of its ratios."""

import re
import sys
from html import escape
from itertools import dropwhile, takewhile

ROW_HEIGHT = 22
LABEL_WIDTH = 300
BAR_WIDTH = 380
MARGIN = 50


def read_ratios(lines: list[str]) -> dict[str, float]:
    """The last back end's ratio to the first, by model and test."""
    table = takewhile(lambda line: line.startswith("|"), dropwhile(lambda line: not line.startswith("|"), lines))
    rows = (re.fullmatch(r"\| (.+?) \| (.+?) \|.*\(([\d.]+)x\) \|", line) for line in table)
    return {f"{row[1]}, {row[2]}": float(row[3]) for row in rows if row}


def draw(ratios: dict[str, float]) -> str:
    unit = BAR_WIDTH / max(1, *ratios.values())
    bottom = (len(ratios) + 1) * ROW_HEIGHT
    baseline = f"{LABEL_WIDTH + unit:.0f}"
    shapes = []
    for row, (label, ratio) in enumerate(ratios.items(), start=1):
        y, width = row * ROW_HEIGHT, round(ratio * unit)
        shapes += [
            f'<text x="{LABEL_WIDTH - 8}" y="{y}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{y - 13}" width="{width}" height="17" fill="#5b9bd5"/>',
            f'<text x="{LABEL_WIDTH + width + 6}" y="{y}">{ratio:.2f}x</text>',
        ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{LABEL_WIDTH + BAR_WIDTH + MARGIN}" '
            f'height="{bottom + 10}" font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            f'<path d="M{baseline} 4V{bottom - 13}" stroke="black"/>',
            f'<text x="{baseline}" y="{bottom}" text-anchor="middle">stock</text>',
            "</svg>",
        ]
    )


if __name__ == "__main__":
    print(draw(read_ratios(sys.stdin.read().splitlines()) or sys.exit("found no table with ratios")))

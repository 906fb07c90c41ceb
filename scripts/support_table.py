#!/usr/bin/env python3
"""Rewrite the support table in docs/ops.md: the cases of test-backend-ops that we accept, beside the stock back end."""

import argparse
import sys
import textwrap
from collections import Counter
from pathlib import Path

from backend_ops import Program

PAGE = Path(__file__).resolve().parent.parent / "docs/ops.md"
MARK = "<!-- The rest of this page is written by scripts/support_table.py. -->\n"


def by_op(cases: dict[str, bool]) -> Counter[str]:
    return Counter(case.partition("(")[0] for case, accepted in cases.items() if accepted)


def table(ours: dict[str, bool], stock: dict[str, bool]) -> str:
    columns = [by_op(dict.fromkeys(ours, True)), by_op(ours), by_op(stock)]
    complete = [op for op in sorted(columns[0]) if all(column[op] == columns[0][op] for column in columns)]
    rows = [[op, *(column[op] for column in columns)] for op in sorted(columns[0]) if op not in complete]
    rows.append(["all ops", *(column.total() for column in columns)])
    lines = ["| op | cases | ggml-vk | stock |", "|---|--:|--:|--:|", *(f"| {' | '.join(map(str, r))} |" for r in rows)]
    return "\n".join(["", *lines, "", textwrap.fill(f"Both accept every case of {', '.join(complete)}.", 120), ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", type=Path, required=True, help="the folder that holds test-backend-ops")
    parser.add_argument("--library", type=Path, required=True, help="our back end")
    parser.add_argument("--stock", type=Path, required=True, help="the host's own libggml-vulkan.so")
    args = parser.parse_args()
    prose, mark, _ = PAGE.read_text().partition(MARK)
    if not mark:
        sys.exit(f"{PAGE} lacks the line {MARK}")
    ours, stock = (Program(args.host.resolve(), library).listing("support") for library in (args.library, args.stock))
    PAGE.write_text(prose + mark + table(ours, stock))


if __name__ == "__main__":
    main()

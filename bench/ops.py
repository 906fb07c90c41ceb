#!/usr/bin/env python3
"""Time a seeded sample of `test-backend-ops perf` on two back ends, and print Markdown tables, worst first.

A ratio is stock's time over ours, so above 1 we are faster.
"""

import argparse
import itertools
import math
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

CASES_PER_PROCESS = 16
TOO_SLOW = 0.9
WORTH_A_SECOND_LOOK = 0.95
SECOND_LOOKS = 4
PROGRAM_SECONDS = 1.0  # for which test-backend-ops computes each graph


@dataclass(frozen=True)
class Timing:
    """Seconds for each of a graph's repeats of one node, in the graph's first pass and in later ones."""

    repeats: int
    first: float
    later: float

    @property
    def microseconds(self) -> float:
        """The figure of test-backend-ops: a mean over all passes, and so with a share of the first one's planning."""
        later_passes = max(0, math.ceil((PROGRAM_SECONDS / self.repeats - self.first) / self.later))
        return 1e6 * (self.first + later_passes * self.later) / (1 + later_passes)


@dataclass(frozen=True)
class Program:
    host: Path
    timer: Path
    library: Path

    def report(self, label: str, options: list[str], seconds: float | None, **variables: str) -> dict[str, list[str]]:
        """What the timer printed after `label` for each case, until the program ended or its time was up."""
        variables |= {
            "GGML_BACKEND_PATH": str(self.library.resolve()),
            "LD_PRELOAD": f"{self.timer.resolve()} {os.environ.get('LD_PRELOAD', '')}",
            "TEST_ARG_HARDWARE_CONCURRENCY": "1",
            "GGML_NO_BACKTRACE": "1",
            "GGML_VK_COMPILE_AHEAD": "0",  # it only lengthens the set-up
        }
        command = [str(self.host / "test-backend-ops"), "perf", "-b", "Vulkan0", *options]
        try:
            done = subprocess.run(command, env=os.environ | variables, capture_output=True, timeout=seconds)
            output = done.stdout
            if done.returncode:
                print(f"{self.library} failed: {done.stderr.decode()[-500:]}", file=sys.stderr)
        except subprocess.TimeoutExpired as expired:
            output = expired.stdout or b""
        return {case: words.split() for words, case in re.findall(rf"{label}:(.*)\n +(\w+\(.*\)):", output.decode())}

    def accepted(self) -> list[str]:
        return list(self.report("accepted", [], None))

    def time(self, cases: list[str], turn: str, deadline: float | None) -> dict[str, Timing]:
        seconds = deadline and deadline - monotonic()
        if seconds is not None and seconds <= 0:
            return {}
        report = self.report("timed", ["-o", ",".join(cases)], seconds, OPS_TIMER_TURN=turn)
        return {case: Timing(int(n), float(first), float(later)) for case, (n, first, later) in report.items()}


def by_op(cases: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for case in cases:
        groups[case.partition("(")[0]].append(case)
    return groups


def sample(cases: list[str], count: int, seed: int) -> list[str]:
    """A case of every op, then a second of each, and so on: a run that is cut short still covers them evenly."""
    drawn = [random.Random(f"{seed} {op}").sample(group, len(group))[:count] for op, group in by_op(cases).items()]
    return [case for rank in itertools.zip_longest(*drawn) for case in rank if case]


def time_all(programs: list[Program], cases: list[str], jobs: int, deadline: float | None) -> list[dict[str, Timing]]:
    timings: list[dict[str, Timing]] = [{} for _ in programs]
    with tempfile.NamedTemporaryFile() as turn, ThreadPoolExecutor(jobs) as threads:
        batches = [
            (found, threads.submit(program.time, cases[start : start + CASES_PER_PROCESS], turn.name, deadline))
            for start in range(0, len(cases), CASES_PER_PROCESS)
            for program, found in zip(programs, timings, strict=True)
        ]
        for found, batch in batches:
            found |= batch.result()
    return timings


def time_slowest_again(programs: list[Program], timings: list[dict[str, Timing]], deadline: float | None) -> None:
    """With no other process at work. A tiny op's time differs by a tenth between processes: each keeps its best."""
    slowest = [case for case, ratio in ratios_of(*timings).items() if ratio < WORTH_A_SECOND_LOOK]
    for _ in range(SECOND_LOOKS):
        for best, again in zip(timings, time_all(programs, slowest, 1, deadline), strict=True):
            best |= {case: timing for case, timing in again.items() if timing.microseconds < best[case].microseconds}


def ratios_of(stock: dict[str, Timing], ours: dict[str, Timing]) -> dict[str, float]:
    return {case: stock[case].microseconds / ours[case].microseconds for case in stock if case in ours}


def print_tables(stock: dict[str, Timing], ours: dict[str, Timing], every_case: bool) -> None:
    ratios = ratios_of(stock, ours)
    if not ratios:
        sys.exit("no case was timed on both back ends")
    worst_first = sorted(ratios, key=ratios.__getitem__)
    print("| ratio | stock, µs | ours, µs | ours once planned | case |\n|--:|--:|--:|--:|---|")
    for case in worst_first:
        if every_case or ratios[case] < TOO_SLOW:
            times = stock[case].microseconds, ours[case].microseconds, 1e6 * ours[case].later
            print(f"| {ratios[case]:.2f} | {' | '.join(f'{time:.1f}' for time in times)} | `{case}` |")

    print(f"\n| op | cases | below {TOO_SLOW} | worst | geometric mean | best |\n|---|--:|--:|--:|--:|--:|")
    for op, cases in (by_op(worst_first) | {"all": worst_first}).items():
        found = [ratios[case] for case in cases]
        slow, mean = sum(ratio < TOO_SLOW for ratio in found), statistics.geometric_mean(found)
        print(f"| {op} | {len(found)} | {slow} | {found[0]:.2f} | {mean:.2f} | {found[-1]:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", type=Path, required=True, help="the folder that holds test-backend-ops")
    parser.add_argument("--timer", type=Path, required=True, help="ops_timer.c as a shared library")
    parser.add_argument("--stock", type=Path, required=True, help="the back end to compare with")
    parser.add_argument("--library", type=Path, required=True, help="our back end")
    parser.add_argument("--only", default="", help="a regular expression to find in a case's name")
    parser.add_argument("--cases", type=int, default=8, help="at most this many of each op (default: 8)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, help="stop after this long, and report the cases that are done")
    parser.add_argument("--jobs", type=int, default=max(1, len(os.sched_getaffinity(0)) - 3), help="processes at once")
    parser.add_argument("--every-case", action="store_true", help=f"list all cases, not only those below {TOO_SLOW}")
    args = parser.parse_args()
    try:
        only = re.compile(args.only)
    except re.error as error:
        parser.error(f"--only: {error}")
    if min(args.cases, args.jobs) < 1:
        parser.error("--cases and --jobs must be at least 1")
    deadline = args.seconds and monotonic() + args.seconds

    programs = [Program(args.host, args.timer, library) for library in (args.stock, args.library)]
    with ThreadPoolExecutor() as threads:
        by_stock, by_us = threads.map(Program.accepted, programs)
    cases = sample([case for case in by_stock if case in by_us and only.search(case)], args.cases, args.seed)
    stock, ours = time_all(programs, cases, args.jobs, deadline)
    time_slowest_again(programs, [stock, ours], deadline)
    print_tables(stock, ours, args.every_case)
    print(f"\nTimed {len(stock.keys() & ours.keys())} of {len(cases)} chosen cases on both back ends.")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Run llama.cpp's test-backend-ops against our library: every case, or a seeded sample.

The sample takes a share of the cases that we accept from every combination of op and types,
so a rare type is never left out. It fails if any case fails, or if a chosen case did not run.
"""

import argparse
import csv
import math
import os
import random
import re
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

# The cases that test a chain of ops, as a fusion would take it. The program cannot list them.
CHAINS = "_ADD$|_MUL$|_FUSION$|_SHARED$|^ADD_RMS|^TOPK_|NORM_SCALE|MUL_ROPE|ROPE_SET_ROWS|MOE_REDUCE|SOFTCAP|RELU_SQR"
# Linux takes 128 KiB in one argument, and a case's name has up to 300 characters.
CASES_PER_PROCESS = 400


@dataclass(frozen=True)
class Program:
    host: Path
    library: Path

    def start(self, *arguments: str) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [self.host / "test-backend-ops", *arguments, "-b", "Vulkan0"],
            env=os.environ | {"GGML_BACKEND_PATH": str(self.library.resolve())},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def accepted_cases(self) -> list[str]:
        process = self.start("support", "--output", "csv")
        output, _ = process.communicate()
        if process.returncode:
            sys.exit(f"{output[-2000:]}\ntest-backend-ops could not list the cases: exit status {process.returncode}")
        rows = csv.reader(line for line in output.splitlines() if line.startswith('"Vulkan0"'))
        return sorted({f"{op}({parameters})" for _, op, parameters, _, supported, *_ in rows if supported == "1"})

    def test(self, *filters: str) -> dict[str, str]:
        """Run the cases that the filters match, printing failures as they come. Gives each case's verdict."""
        verdicts = {}
        pending = ""  # what the program printed since its last verdict
        with self.start("test", *filters) as process:
            assert process.stdout
            for line in process.stdout:
                pending += line
                if found := re.search(r"(\w+\(.*\)): \S*?(OK|FAIL|not supported)", line):
                    verdicts[found[1]] = found[2]
                    if found[2] == "FAIL":
                        print(pending, end="", flush=True)
                    elif len(verdicts) % 2000 == 0:
                        print(f"  {len(verdicts)} cases so far", flush=True)
                    pending = ""
        if process.returncode and (process.returncode != 1 or "FAIL" not in verdicts.values()):
            last = next(reversed(verdicts), "its start")
            sys.exit(f"{pending}\ntest-backend-ops ended with status {process.returncode} after {last}")
        return verdicts


def sample(cases: list[str], share: float, seed: int) -> list[str]:
    groups = defaultdict(list)
    for case in cases:
        groups[case.partition("(")[0], *re.findall(r"type\w*=\w+", case)].append(case)
    # A generator for each group keeps its choice the same when we come to accept more of another.
    return [
        case
        for key, group in groups.items()
        for case in random.Random(f"{seed} {key}").sample(group, math.ceil(share * len(group)))
    ]


def run_sample(program: Program, share: float, seed: int) -> dict[str, str]:
    accepted = program.accepted_cases()
    chosen = sample(accepted, share, seed)
    print(f"{len(chosen)} of {len(accepted)} accepted single-op cases, and some chains (seed {seed})", flush=True)
    verdicts: dict[str, str] = {}
    for start in range(0, len(chosen), CASES_PER_PROCESS):
        verdicts |= program.test("-o", ",".join(chosen[start : start + CASES_PER_PROCESS]))
    if missed := [case for case in chosen if case not in verdicts]:
        sys.exit(f"{len(missed)} chosen cases did not run, such as {missed[0]}")
    # With no list to draw from, the length of a chain's parameters stands in for a hash of them.
    period = math.ceil(share**-0.5)
    return verdicts | program.test("-o", CHAINS, "-p", f"^.{{{seed % period}}}(.{{{period}}})*$")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", type=Path, required=True, help="the folder that holds test-backend-ops")
    parser.add_argument("--library", type=Path, required=True, help="the back end to check")
    parser.add_argument("--share", type=float, default=1, help="of the cases, above 0 and up to 1 (the default)")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if not 0 < args.share <= 1:
        parser.error("--share must be above 0 and at most 1")

    program = Program(args.host.resolve(), args.library)
    verdicts = program.test() if args.share == 1 else run_sample(program, args.share, args.seed)
    counts = Counter(verdicts.values())
    print(f"test-backend-ops: {counts['OK']} passed, {counts['FAIL']} failed, {counts['not supported']} skipped")
    return 0 if counts["OK"] and not counts["FAIL"] else 1


if __name__ == "__main__":
    sys.exit(main())

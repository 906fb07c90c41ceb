#!/usr/bin/env python3
"""Run llama.cpp's test-backend-ops against our library: every case, or a seeded sample.

The sample takes a share of the cases from every combination of op and types,
so a rare type is never left out, and skips the very largest.
It fails if any case fails, or if a chosen case did not run.
"""

import argparse
import csv
import math
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# A process takes over a second to start.
FEWEST_CASES_A_PROCESS, MOST_PROCESSES = 50, 200
# Where a case's sizes multiply to more, a software device can take a minute over it.
MOST_SAMPLED_SIZE = 1 << 36


@dataclass(frozen=True)
class Program:
    host: Path
    library: Path

    def start(self, *arguments: str, **variables: str) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [self.host / "test-backend-ops", *arguments, "-b", "Vulkan0"],
            env=os.environ | {"GGML_BACKEND_PATH": str(self.library.resolve()), **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def listing(self, mode: str, **variables: str) -> dict[str, bool]:
        """Each case that the mode reports, and whether it is supported."""
        output, _ = self.start(mode, "--output", "csv", **variables).communicate()
        rows = list(csv.reader(line for line in output.splitlines() if line.startswith('"Vulkan0')))
        if not rows:
            sys.exit(f"{output[-2000:]}\ntest-backend-ops listed no cases")
        return {f"{op}({parameters})": supported == "1" for _, op, parameters, _, supported, *_ in rows}

    def candidates(self) -> list[str]:
        """Every case but those that we are known to decline."""
        # The support mode leaves out the cases that test a chain of ops, which are the ones that reach our fusions.
        # The test mode names them all, and does so at once if the host is made to decline every op.
        with tempfile.TemporaryDirectory() as folder:
            shim = f"{folder}/decline.so"
            source = b"_Bool ggml_backend_supports_op(void) { return 0; }"
            subprocess.run(["cc", "-shared", "-xc", "-", "-o", shim], input=source, check=True)
            cases = self.listing("test", LD_PRELOAD=f"{shim} {os.environ.get('LD_PRELOAD', '')}")
        supported = self.listing("support")
        return [case for case in cases if supported.get(case, True)]

    def test(self, cases: list[str]) -> dict[str, str]:
        """Run the cases on one core, printing failures as they come. Gives each case's verdict."""
        verdicts = {}
        pending = ""  # what the program printed since its last verdict
        with self.start("test", "-o", ",".join(cases), TEST_ARG_HARDWARE_CONCURRENCY="1") as process:
            assert process.stdout
            for line in process.stdout:
                pending += line
                if found := re.search(r"(\w+\(.*\)): \S*?(OK|FAIL|not supported)", line):
                    verdicts[found[1]] = found[2]
                    if found[2] == "FAIL":
                        print(pending, end="", flush=True)
                    pending = ""
        # It ends with status 1 if a case fails, and also if it skips them all.
        is_explained = "FAIL" in verdicts.values() or set(verdicts.values()) == {"not supported"}
        if process.returncode and not (process.returncode == 1 and is_explained):
            last = next(reversed(verdicts), "its start")
            sys.exit(f"{pending}\ntest-backend-ops ended with status {process.returncode} after {last}")
        return verdicts


def size(case: str) -> int:
    return math.prod(max(1, int(number)) for number in re.findall(r"(?<=[=,[])\d+(?=[],)])", case))


def sample(cases: list[str], share: float, seed: int) -> list[str]:
    groups = defaultdict(list)
    for case in cases:
        if size(case) <= MOST_SAMPLED_SIZE:
            groups[case.partition("(")[0], *re.findall(r"type\w*=\w+", case)].append(case)
    # A generator for each group keeps its choice the same when we come to accept more of another.
    return [
        case
        for key, group in groups.items()
        for case in random.Random(f"{seed} {key}").sample(group, math.ceil(share * len(group)))
    ]


def run_cases(program: Program, cases: list[str]) -> dict[str, str]:
    # Most of the time goes into compiling shaders, which a process does on one core. Neighbouring cases share them.
    step = max(FEWEST_CASES_A_PROCESS, len(cases) // MOST_PROCESSES)
    batches = [cases[start : start + step] for start in range(0, len(cases), step)]
    verdicts: dict[str, str] = {}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        for results in threads.map(program.test, batches):
            if (len(verdicts) + len(results)) // 2000 > len(verdicts) // 2000:
                print(f"  {len(verdicts) + len(results)} cases so far", flush=True)
            verdicts |= results
    if missed := [case for case in cases if case not in verdicts]:
        sys.exit(f"{len(missed)} chosen cases did not run, such as {missed[0]}")
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", type=Path, required=True, help="the folder that holds test-backend-ops")
    parser.add_argument("--library", type=Path, required=True, help="the back end to check")
    parser.add_argument("--share", type=float, default=1, help="of the cases, above 0 and up to 1 (the default)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--part", nargs=2, type=int, default=[0, 1], metavar=("I", "N"), help="of the sample, from 0")
    args = parser.parse_args()
    part, parts = args.part
    if not 0 <= part < parts:
        parser.error("--part takes I and N with 0 <= I < N")
    if not 0 < args.share <= 1:
        parser.error("--share must be above 0 and at most 1")

    program = Program(args.host.resolve(), args.library)
    candidates = program.candidates()
    drawn = candidates if args.share == 1 else sample(candidates, args.share, args.seed)
    chosen = drawn[(part + args.seed) % parts :: parts]
    print(f"Running {len(chosen)} of {len(candidates)} cases (seed {args.seed})", flush=True)
    verdicts = run_cases(program, chosen)
    counts = Counter(verdicts.values())
    print(f"test-backend-ops: {counts['OK']} passed, {counts['FAIL']} failed, {counts['not supported']} skipped")
    return 0 if counts["OK"] and not counts["FAIL"] else 1


if __name__ == "__main__":
    sys.exit(main())

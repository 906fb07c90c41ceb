#!/usr/bin/env python3
"""Check that real models lose no more accuracy on our device than on the CPU.

Each quantised model is compared with its F16 original, run on the CPU, by llama-perplexity's
mean KL divergence. Ours may be at most 1.25 times the CPU back end's on the same file, and the
whole model must run on the device. Needs only Python's standard library and no network.
"""

import argparse
import hashlib
import math
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

MODELS = ["smollm2-135m.Q4_K_M", "smollm2-135m.Q8_0", "gpt2.Q5_K_M"]
MAX_RATIO = 1.25
# One for the token embedding, which llama.cpp keeps on the CPU, and one for all the rest.
GRAPH_SPLITS = 2


@dataclass(frozen=True)
class Perplexity:
    """llama-perplexity over a fixed text."""

    host: Path
    text: Path
    context: int
    chunks: int

    def run(self, model: Path, options: list[str | Path], library: Path | None = None) -> str:
        """The program's log, from our device if a library is given and else from the CPU."""
        environment = {name: value for name, value in os.environ.items() if name != "GGML_BACKEND_PATH"}
        device = ["-dev", "none"]
        if library:
            environment["GGML_BACKEND_PATH"] = str(library.resolve())
            device = ["-dev", "Vulkan0", "-ngl", "99"]
        sizes = f"-c {self.context} -b {self.context} --chunks {self.chunks}".split()
        command: list[str | Path] = [self.host / "llama-perplexity", "-m", model, "-f", self.text]
        command += ["-fit", "off", "-lv", "4", *sizes, *device, *options]
        done = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        )
        if done.returncode:
            sys.exit(f"{done.stdout[-3000:]}\nexit status {done.returncode} from {' '.join(map(str, command))}")
        return done.stdout

    def base_logits(self, model: Path) -> Path:
        """The logits of the model's F16 original, kept beside it for later runs."""
        original = model.with_suffix("").with_suffix(".F16.gguf")
        text_hash = hashlib.sha256(self.text.read_bytes()).hexdigest()[:8]
        logits = original.with_suffix(f".{text_hash}-{self.chunks}x{self.context}.logits")
        if not logits.exists():
            partial = logits.with_suffix(".partial")
            self.run(original, ["--kl-divergence-base", partial])
            if not partial.exists():
                sys.exit(f"{self.text} is too short for a context of {self.context} tokens")
            partial.rename(logits)
        return logits


def mean_kld(log: str) -> float:
    found = re.search(r"Mean +KLD: +(\S+)", log)
    if not found:
        sys.exit(f"{log[-2000:]}\nllama-perplexity gave no mean: it needs 100 tokens in the chunks' second halves")
    return float(found[1])


def graph_splits(log: str) -> int:
    """The most splits of any graph that llama.cpp reported, as "2" or "2 / 3" for prompt and token; 0 if none."""
    reports = re.findall(r"splits = ([\d /]+)", log)
    return max((int(count) for report in reports for count in report.split("/")), default=0)


def check(perplexity: Perplexity, library: Path, model: Path, ubatch: int, flash_attention: str) -> bool:
    options: list[str | Path] = ["--kl-divergence", "--kl-divergence-base", perplexity.base_logits(model)]
    options += ["-ub", str(ubatch), "-fa", flash_attention]
    cpu = mean_kld(perplexity.run(model, options))
    log = perplexity.run(model, options, library)
    ours, splits = mean_kld(log), graph_splits(log)
    passed = ours <= MAX_RATIO * cpu and splits == GRAPH_SPLITS
    verdict = "ok" if passed else "FAILED"
    ratio = ours / cpu if cpu > 0 else math.inf  # the F16 model is its own reference
    print(f"| {model.stem} | {ubatch} | {cpu:.6f} | {ours:.6f} | {ratio:.2f} | {splits} | {verdict} |", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", type=Path, required=True, help="the folder that holds llama-perplexity")
    parser.add_argument("--models", type=Path, required=True, help="the folder that holds the models and their F16")
    parser.add_argument("--library", type=Path, required=True, help="the back end to check")
    parser.add_argument("--only", nargs="+", default=MODELS, metavar="NAME.QUANT", help="default: %(default)s")
    parser.add_argument("--ubatch", nargs="+", type=int, default=[512, 1], help="tokens a pass; default: %(default)s")
    parser.add_argument("--flash-attention", choices=["on", "off"], default="on")
    parser.add_argument("--text", type=Path, default=Path("/usr/share/common-licenses/GPL-3"))
    parser.add_argument("--context", type=int, default=512, help="tokens in a chunk; its second half is scored")
    parser.add_argument("--chunks", type=int, default=4)
    args = parser.parse_args()
    models = [args.models / f"{name}.gguf" for name in args.only]
    for file in (args.host / "llama-perplexity", args.library, args.text, *models):
        if not file.is_file():
            parser.error(f"no such file: {file}")

    perplexity = Perplexity(args.host.resolve(), args.text, args.context, args.chunks)
    print("| model | ubatch | CPU's KLD | our KLD | ratio | splits | verdict |", "|---" * 7 + "|", sep="\n", flush=True)
    results = [
        check(perplexity, args.library, model, ubatch, args.flash_attention)
        for model in models
        for ubatch in args.ubatch
    ]
    print(f"\naccuracy: {results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

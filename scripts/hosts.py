#!/usr/bin/env python3
"""Run real programs on one library file, and compare their output with the CPU's.

scripts/test sets up the programs and passes GGML_VK_CACHE, GGML_VK_TEST_HOST and GGML_VK_TEST_LIBRARY.
Arguments go to unittest: Today, Older, Thorough, or the name of a test.
"""

import json
import os
import re
import socket
import subprocess
import tempfile
import time
import unittest
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from accuracy import graph_splits
from numpy.typing import NDArray

CACHE = Path(os.environ["GGML_VK_CACHE"])
TODAY = Path(os.environ["GGML_VK_TEST_HOST"]) / "host"
LIBRARY = os.environ["GGML_VK_TEST_LIBRARY"]
MODEL = CACHE / "models/smollm2-135m.Q8_0.gguf"
# No token of its answer is a close call, which rounding could decide either way.
PROMPT = "The months of the year are January, February,"
ANSWER = "March, April, May, June,"
TOKENS = 8
TIMEOUT = 600

Command = list[str | Path]
Variables = dict[str, str]
# These hosts read the variable only when they are asked for a device by name.
ON_DEVICE: Command = ["-dev", "Vulkan0"]
# The second keeps out a stock back end that the host links.
BY_PATH = {"GGML_BACKEND_PATH": LIBRARY, "GGML_DISABLE_VULKAN": "1"}
# The command that was built with the library.
GGML_VK = Path(LIBRARY).with_name("ggml-vk")


class Output(NamedTuple):
    text: str
    log: str


def conda(package: str) -> Path:
    return CACHE / f"conda-{package}"


def run_by(ggml_vk: Path) -> Command:
    return [ggml_vk, "run", "--"]


def environment(variables: Variables) -> Variables:
    # The profile is the proof that our library did the work.
    profile = {"GGML_VK_PERF_LOGGER": "1", "GGML_VK_PERF_LOGGER_CONCURRENT": "1"}
    return {name: value for name, value in os.environ.items() if name != "GGML_BACKEND_PATH"} | profile | variables


def graphs_run(log: str) -> int:
    return len(re.findall(r" us a graph in \d+ stages", log))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class HostTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        # What starts the programs that `complete` runs.
        self.launcher: Command = []
        self.timeout = TIMEOUT

    def execute(self, command: Command, variables: Variables, status: int = 0, user: int | None = None) -> Output:
        # Compiling takes half of a run's time, so the tests share their shaders.
        caches = {"XDG_CACHE_HOME": str(self.folder / "cache"), "MESA_SHADER_CACHE_DIR": str(CACHE / "shaders")}
        done = subprocess.run(
            command,
            env=environment(caches | variables),
            user=user,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=self.timeout,
        )
        self.assertEqual(done.returncode, status, f"{command}\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}")
        return Output(done.stdout.strip(), done.stderr)

    def complete(self, program: Path, options: Command, variables: Variables) -> str:
        """Checks the answer, and returns the log."""
        settings = f"-n {TOKENS} -c 256 --temp 0 -ngl 99 -no-cnv --no-warmup --no-display-prompt -v".split()
        text, log = self.execute([*self.launcher, program, "-m", MODEL, "-p", PROMPT, *settings, *options], variables)
        self.assertEqual(text[: len(ANSWER)], ANSWER)
        return log

    def architectures_match_the_cpu(self, names: str, most_splits: int = 2) -> None:
        """Runs llama.cpp's own test, on small random models of the architectures whose names match."""
        command: Command = [TODAY / "test-llama-archs", "-s", "1", "-b", "Vulkan0", "-a", f"^({names})$", "-v", "4"]
        text, log = self.execute(command, BY_PATH)
        self.assertGreater(graphs_run(log), 0)
        self.assertLessEqual(graph_splits(text + log), most_splits)

    def runs_wholly_on_device(self, program: Path, options: Command, variables: Variables) -> None:
        log = self.complete(program, [*ON_DEVICE, *options], variables)
        self.assertGreaterEqual(graphs_run(log), TOKENS)
        self.assertRegex(log, r"splits = 2\b")

    def serve(self, command: Command, variables: Variables) -> tuple[int, Path]:
        """Starts a server on a loopback port, until the test ends. Returns the port and the file of its log."""
        port = free_port()
        log = self.folder / f"{port}.log"
        command = [*command, "--host", "127.0.0.1", "--port", str(port)]
        with log.open("wb") as file:
            server = subprocess.Popen(command, env=environment(variables), stdout=file, stderr=file)
        self.addCleanup(server.wait)
        self.addCleanup(server.kill)
        for _ in range(TIMEOUT * 10):
            self.assertIsNone(server.poll(), log.read_text(errors="replace")[-4000:])
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return port, log
            time.sleep(0.1)
        self.fail(f"{command[0]} never listened")


class Today(HostTest):
    def test_the_answer_is_the_cpus(self) -> None:
        # Spare tokens: the program exits without flushing its output, and a run this quick can lose the end.
        options: Command = ["-dev", "none", "-n", str(4 * TOKENS)]
        self.assertEqual(graphs_run(self.complete(TODAY / "llama-completion", options, {})), 0)

    def test_partial_offload(self) -> None:
        # The prompt is a large enough batch for the other layers' weights to be brought over.
        variables = BY_PATH | {"GGML_OP_OFFLOAD_MIN_BATCH": "8"}
        log = self.complete(TODAY / "llama-completion", [*ON_DEVICE, "-ngl", "20"], variables)
        self.assertGreater(graphs_run(log), TOKENS + 10)

    def test_two_devices(self) -> None:
        first = os.environ.get("GGML_VK_VISIBLE_DEVICES", "0")
        variables = BY_PATH | {"GGML_VK_VISIBLE_DEVICES": f"{first},{first}"}
        log = self.complete(TODAY / "llama-completion", ["-dev", "Vulkan0,Vulkan1", "-ts", "1,1"], variables)
        self.assertGreaterEqual(graphs_run(log), 2 * TOKENS)

    def test_two_rpc_servers(self) -> None:
        servers = [self.serve([TODAY / "ggml-rpc-server", "--device", "Vulkan0"], BY_PATH) for _ in range(2)]
        addresses = ",".join(f"127.0.0.1:{port}" for port, _ in servers)
        self.complete(TODAY / "llama-completion", ["--rpc", addresses, "-ts", "1,1"], {})
        self.assertGreaterEqual(min(graphs_run(log.read_text()) for _, log in servers), TOKENS)

    def test_restored_state(self) -> None:
        options: Command = [*ON_DEVICE, "--prompt-cache", "state"]
        self.complete(TODAY / "llama-completion", options, BY_PATH)
        log = self.complete(TODAY / "llama-completion", options, BY_PATH)
        self.assertIn("session file has exact match for prompt", log)
        self.assertGreaterEqual(graphs_run(log), TOKENS - 1)

    def test_importance_matrix(self) -> None:
        """The program reads the activations of every product, from an evaluation callback."""
        command: Command = [TODAY / "llama-imatrix", "-m", MODEL, "-f", "/usr/share/common-licenses/GPL-3"]
        command += ["-c", "16", "--chunks", "1", "-ngl", "99", "-o", "sums.gguf"]

        def squares(options: Command) -> tuple[dict[str, NDArray[np.float32]], int]:
            log = self.execute([*command, *options], BY_PATH).log
            tensors = gguf.GGUFReader(self.folder / "sums.gguf").tensors
            return {each.name: each.data.copy() for each in tensors if each.name.endswith("sum2")}, graphs_run(log)

        expected, _ = squares(["-dev", "none"])
        actual, graphs = squares(ON_DEVICE)
        errors = {name: np.linalg.norm(actual[name] - sums) / np.linalg.norm(sums) for name, sums in expected.items()}
        self.assertEqual({name: error for name, error in errors.items() if not error < 0.1}, {})
        self.assertIn(len(errors), range(1, graphs + 1))

    def test_some_architectures(self) -> None:
        self.architectures_match_the_cpu("phi3|gpt-oss|qwen35")

    def test_the_cpu_stays_last_among_the_devices(self) -> None:
        text = self.execute([*run_by(GGML_VK), TODAY / "test-backend-ops", "-o", "ARANGE"], {}).text
        self.assertEqual(re.findall(r"Backend \d+/\d+: (\w+)", text), ["Vulkan0", "CPU"])


class Older(HostTest):
    def test_old_host(self) -> None:
        self.runs_wholly_on_device(conda("llama.cpp-6441") / "bin/llama-cli", [], BY_PATH)


class Thorough(HostTest):
    def test_hosts_in_between(self) -> None:
        for build in (7700, 8646, 9222):
            with self.subTest(build):
                self.runs_wholly_on_device(conda(f"llama.cpp-{build}") / "bin/llama-completion", [], BY_PATH)

    def test_experts_on_the_device_and_on_the_cpu(self) -> None:
        write_as_experts(self.folder / "experts.gguf")
        self.runs_wholly_on_device(TODAY / "llama-completion", ["-m", "experts.gguf"], BY_PATH)
        # For the prompt, the host uploads just the experts that its tokens chose.
        options: Command = [*ON_DEVICE, "-m", "experts.gguf", "--n-cpu-moe", "10"]
        log = self.complete(TODAY / "llama-completion", options, BY_PATH | {"GGML_OP_OFFLOAD_MIN_BATCH": "8"})
        self.assertGreater(graphs_run(log), 10 * TOKENS)

    def test_all_architectures(self) -> None:
        self.timeout *= 6
        # Whatever the back end, these read some weights on the CPU: experts, tied logits, a second embedding.
        split = "deepseek2|bitnet|limite"
        self.architectures_match_the_cpu(split, most_splits=4)
        self.architectures_match_the_cpu(f"(?!({split})$).*")

    def test_training(self) -> None:
        self.assertGreater(graphs_run(self.execute([*run_by(GGML_VK), TODAY / "test-opt"], {}).log), 0)

    def test_python(self) -> None:
        script = f"""
import llama_cpp
model = llama_cpp.Llama({str(MODEL)!r}, n_gpu_layers=-1, n_ctx=256)
print(model({PROMPT!r}, max_tokens={TOKENS}, temperature=0)["choices"][0]["text"])
"""
        text, log = self.execute([*run_by(GGML_VK), conda("llama-cpp-python-0.3.16") / "bin/python", "-c", script], {})
        self.assertEqual(text, ANSWER)
        self.assertGreaterEqual(graphs_run(log), TOKENS)

    def test_rust_crate(self) -> None:
        text, log = self.execute([CACHE / "llama-cpp-sys-2-0.1.145/complete", MODEL, PROMPT, str(TOKENS)], BY_PATH)
        self.assertEqual(text, ANSWER)
        self.assertGreaterEqual(graphs_run(log), TOKENS)
        self.assertRegex(log, r"splits = 2\b")

    def test_node(self) -> None:
        for version in ("3.22.2", "3.22.3"):
            modules = CACHE / f"node-llama-cpp-{version}/node_modules"
            script = f"""
const {{getLlama, LlamaCompletion}} = await import("{modules}/node-llama-cpp/dist/index.js");
const llama = await getLlama({{gpu: "vulkan", build: "never"}});
const model = await llama.loadModel({{modelPath: "{MODEL}", gpuLayers: "max"}});
const contextSequence = (await model.createContext({{contextSize: 256}})).getSequence();
console.log(await new LlamaCompletion({{contextSequence}}).generateCompletion("{PROMPT}", {{maxTokens: {TOKENS}}}));
"""
            (self.folder / "complete.mjs").write_text(script)
            with self.subTest(version):
                text, log = self.execute([*run_by(GGML_VK), "node", "complete.mjs"], {})
                self.assertEqual(text, ANSWER)
                self.assertGreaterEqual(graphs_run(log), TOKENS)

    def test_server_answers_four_requests_at_once(self) -> None:
        settings = ["-ngl", "99", "-c", "1024", "--parallel", "4", "--no-warmup"]
        command: Command = [conda("llama.cpp-9222") / "bin/llama-server", "-m", MODEL, *settings]
        prompts = [PROMPT, "Count to ten: 1, 2, 3,", "The alphabet: A, B, C,", "Days: Monday, Tuesday,"]
        requests = [{"prompt": prompt, "n_predict": TOKENS, "temperature": 0} for prompt in prompts]

        def answers(options: Command) -> tuple[list[str], int]:
            port, log = self.serve([*command, *options], BY_PATH)
            with ThreadPoolExecutor(len(prompts)) as pool:
                replies = list(pool.map(partial(ask_server, port, "completion"), requests))
            return [reply["content"] for reply in replies], graphs_run(log.read_text())

        expected, _ = answers(["-dev", "none"])
        actual, graphs = answers(ON_DEVICE)
        self.assertEqual(actual, expected)
        self.assertIn(graphs, range(TOKENS, len(prompts) * TOKENS), "the requests should share batches")

    def test_embeddings(self) -> None:
        # Not llama-embedding, which can exit before its log thread has printed all of the result.
        command: Command = [conda("llama.cpp-9222") / "bin/llama-server", "--embeddings", "-ngl", "99", "--no-warmup"]
        command += ["-m", CACHE / "models/all-minilm-l6-v2.F16.gguf"]
        texts = ["A cat sits on the mat.", "A kitten rests on a rug.", "Interest rates rose again in March."]

        def embeddings(options: Command) -> tuple[NDArray[np.float64], int]:
            port, log = self.serve([*command, *options], BY_PATH)
            results = ask_server(port, "v1/embeddings", {"input": texts})["data"]
            return np.array([result["embedding"] for result in results]), graphs_run(log.read_text())

        expected, _ = embeddings(["-dev", "none"])
        actual, graphs = embeddings(ON_DEVICE)
        self.assertGreater(expected[0] @ expected[1], expected[0] @ expected[2] + 0.3, "the model should make sense")
        self.assertGreater((actual * expected).sum(axis=1).min(), 0.999)
        self.assertGreater(graphs, 0)

    def test_whisper(self) -> None:
        speech = "The weather is very nice today, and I would like to go for a walk."
        self.execute(["espeak-ng", "-v", "en-us", "-s", "140", "-w", "speech.wav", speech], {})
        command: Command = [conda("whisper.cpp-1.8.3") / "bin/whisper-cli", "-m", CACHE / "models/whisper-tiny.bin"]
        command += ["--no-timestamps", "speech.wav"]
        expected = self.execute([*command, "--no-gpu"], {}).text
        text, log = self.execute([*run_by(GGML_VK), *command], {})
        self.assertIn("I would like to go", expected)
        self.assertEqual(text, expected)
        self.assertGreater(graphs_run(log), len(speech.split()))


def write_as_experts(path: Path, experts: int = 4) -> None:
    """The model as a mixture of experts that are all equivalent, so that any routing gives the same answer.

    Each has its hidden units in another order, so that mixing up their matrices does not.
    """
    dense, writer = gguf.GGUFReader(MODEL), gguf.GGUFWriter(path, "llama")
    for name, field in dense.fields.items():
        if name.startswith(("llama.", "tokenizer.")):
            writer.add_key_value(name, field.contents(), *field.types)
    writer.add_expert_count(experts)
    writer.add_expert_used_count(2)
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType.Q8_0]
    for tensor in dense.tensors:
        name, data = tensor.name, tensor.data
        if name.endswith("ffn_norm.weight"):
            router = np.random.default_rng(len(writer.tensors[0])).standard_normal((experts, len(data)), np.float32)
            writer.add_tensor(name.replace("ffn_norm", "ffn_gate_inp"), router)
        elif ".ffn_" in name:
            axis, step = (1, block_bytes) if "down" in name else (0, block_values)
            data = np.stack([np.roll(data, expert * step, axis) for expert in range(experts)])
            name = name.replace(".weight", "_exps.weight")
        writer.add_tensor(name, data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def ask_server(port: int, path: str, request: object) -> dict[str, Any]:
    """Waits while the server is still loading its model."""
    body = json.dumps(request).encode()
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while True:
        try:
            with without_proxy.open(f"http://127.0.0.1:{port}/{path}", body, TIMEOUT) as response:
                return dict(json.load(response))
        except urllib.error.HTTPError as error:
            if error.code != HTTPStatus.SERVICE_UNAVAILABLE:
                raise
            time.sleep(0.1)


if __name__ == "__main__":
    unittest.main(verbosity=2)

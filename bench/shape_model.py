#!/usr/bin/env python3
"""Write a GGUF with a public model's shapes and random weights, for timing.

Weights are Gaussian values quantised by the host's own ggml. The file has no
tokenizer: it serves llama-bench and llama-batched-bench, not text generation.
"""

import argparse
import ctypes
import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

# Every block size divides a run.
RUN_VALUES = 256
# Tensors repeat a small pool of runs. Its length is prime, so that rows do not repeat with it.
POOL_RUNS = 4093
# By the end of its name, the one value of each tensor that random ones would not suit.
CONSTANTS = {"norm.weight": 1, "rope_freqs.weight": 1, "ssm_a": -1}
# Of the gated delta nets that stand in for attention in three of every four layers of Qwen 3.5.
DELTA_HEAD_DIM, DELTA_KEY_HEADS, DELTA_HEADS, DELTA_TAPS = 128, 16, 32, 4

Dims = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Shape:
    arch: str
    layers: int
    embd: int
    ff: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    tied_output: bool = False
    rope_divisors: bool = False
    sliding_window: int = 0
    experts: int = 0
    experts_used: int = 0


SHAPES = {
    "llama2-7b": Shape("llama", 32, 4096, 11008, 32, 32, 128, 32000),
    "llama3-1b": Shape("llama", 16, 2048, 8192, 32, 8, 64, 128256),
    "llama3.2-3b": Shape("llama", 28, 3072, 8192, 24, 8, 128, 128256, tied_output=True, rope_divisors=True),
    "llama3-8b": Shape("llama", 32, 4096, 14336, 32, 8, 128, 128256),
    "llama3-70b-8layers": Shape("llama", 8, 8192, 28672, 64, 8, 128, 128256),
    "qwen2-1.5b": Shape("qwen2", 28, 1536, 8960, 12, 2, 128, 151936, tied_output=True),
    "qwen2-7b": Shape("qwen2", 28, 3584, 18944, 28, 4, 128, 152064),
    "qwen3-4b": Shape("qwen3", 36, 2560, 9728, 32, 8, 128, 151936, tied_output=True),
    "qwen3-30b-a3b": Shape("qwen3moe", 48, 2048, 768, 32, 4, 128, 151936, experts=128, experts_used=8),
    "qwen3.5-9b": Shape("qwen35", 32, 4096, 12288, 16, 4, 256, 248320),
    "gpt-oss-20b": Shape("gpt-oss", 24, 2880, 2880, 64, 8, 64, 201088, sliding_window=128, experts=32, experts_used=4),
    "gemma3-4b": Shape("gemma3", 34, 2560, 10240, 8, 4, 256, 262208, tied_output=True, sliding_window=1024),
}


@dataclass(frozen=True)
class Tensor:
    name: str
    dims: tuple[int, ...]  # the row length is last
    type: Type

    @property
    def size(self) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(self.dims, self.type))


def parse_name(name: str) -> tuple[Shape, str]:
    """Split a name such as llama3-8b.Q4_K_M into its shape and its quantisation."""
    shape, _, quant = name.rpartition(".")
    if shape not in SHAPES or quant.removesuffix("_M") not in Type.__members__:
        raise ValueError(f"{name} is not SHAPE.QUANT, such as llama3-8b.Q4_K_M; the shapes are {', '.join(SHAPES)}")
    return SHAPES[shape], quant


def attention_dims(shape: Shape) -> Dims:
    embd, q, kv = shape.embd, shape.heads * shape.head_dim, shape.kv_heads * shape.head_dim
    found: Dims = {
        # Qwen 3.5 makes a gate beside each query.
        "attn_q.weight": (2 * q if shape.arch == "qwen35" else q, embd),
        "attn_k.weight": (kv, embd),
        "attn_v.weight": (kv, embd),
        "attn_output.weight": (embd, q),
    }
    if shape.arch in ("qwen3", "qwen3moe", "qwen35", "gemma3"):
        found |= {"attn_q_norm.weight": (shape.head_dim,), "attn_k_norm.weight": (shape.head_dim,)}
    if shape.arch in ("qwen2", "gpt-oss"):
        found |= {"attn_q.bias": (q,), "attn_k.bias": (kv,), "attn_v.bias": (kv,)}
    if shape.arch == "gpt-oss":
        found |= {"attn_output.bias": (embd,), "attn_sinks.weight": (shape.heads,)}
    return found


def delta_net_dims(embd: int) -> Dims:
    values = DELTA_HEADS * DELTA_HEAD_DIM
    channels = values + 2 * DELTA_KEY_HEADS * DELTA_HEAD_DIM
    return {
        "attn_qkv.weight": (channels, embd),
        "attn_gate.weight": (values, embd),
        "ssm_conv1d.weight": (channels, DELTA_TAPS),
        "ssm_dt.bias": (DELTA_HEADS,),
        "ssm_a": (DELTA_HEADS,),
        "ssm_alpha.weight": (DELTA_HEADS, embd),
        "ssm_beta.weight": (DELTA_HEADS, embd),
        "ssm_norm.weight": (DELTA_HEAD_DIM,),
        "ssm_out.weight": (embd, values),
    }


def feed_forward_dims(shape: Shape) -> Dims:
    inward, outward = (shape.ff, shape.embd), (shape.embd, shape.ff)
    matrices: Dims = {"ffn_gate": inward, "ffn_up": inward, "ffn_down": outward}
    if shape.experts:
        matrices = {f"{name}_exps": (shape.experts, *dims) for name, dims in matrices.items()}
        matrices = {"ffn_gate_inp": (shape.experts, shape.embd)} | matrices
    biases = {f"{name}.bias": dims[:-1] for name, dims in matrices.items() if shape.arch == "gpt-oss"}
    return {f"{name}.weight": dims for name, dims in matrices.items()} | biases


def layer_dims(shape: Shape, layer: int) -> Dims:
    norms = ["attn_norm", "post_attention_norm" if shape.arch in ("qwen35", "gpt-oss") else "ffn_norm"]
    if shape.arch == "gemma3":
        norms += ["post_attention_norm", "post_ffw_norm"]
    mixer = delta_net_dims(shape.embd) if shape.arch == "qwen35" and layer % 4 < 3 else attention_dims(shape)
    return {f"{name}.weight": (shape.embd,) for name in norms} | mixer | feed_forward_dims(shape)


def tensors(shape: Shape, quant: str) -> list[Tensor]:
    """Every tensor, typed about as llama-quantize's mixes would."""
    base = Type[quant.removesuffix("_M")]
    # gpt-oss is published with only its experts quantised, and its rows do not suit blocks of 256.
    dense = Type.Q8_0 if shape.arch == "gpt-oss" else base
    output = dense if dense in (Type.Q8_0, Type.F16, Type.BF16, Type.F32) else Type.Q6_K
    table = (shape.vocab, shape.embd)
    found = [
        Tensor("token_embd.weight", table, output if shape.tied_output else dense),
        Tensor("output_norm.weight", (shape.embd,), Type.F32),
    ]
    if not shape.tied_output:
        found.append(Tensor("output.weight", table, output))
    if shape.rope_divisors:
        found.append(Tensor("rope_freqs.weight", (shape.head_dim // 2,), Type.F32))
    edge = shape.layers // 8
    for layer in range(shape.layers):
        more_bits = quant.endswith("_M") and (layer < edge or layer >= 7 * shape.layers // 8 or (layer - edge) % 3 == 2)
        for name, dims in layer_dims(shape, layer).items():
            if len(dims) == 1 or name.endswith("bias") or name.startswith(("ffn_gate_inp", "ssm_conv1d")):
                kind = Type.F32
            elif more_bits and name.startswith(("attn_v", "ffn_down")):
                kind = Type.Q6_K
            else:
                kind = base if "_exps" in name else dense
            found.append(Tensor(f"blk.{layer}.{name}", dims, kind))
    return found


def write_header(path: Path, shape: Shape, contents: list[Tensor]) -> None:
    writer = gguf.GGUFWriter(path, shape.arch)
    writer.add_block_count(shape.layers)
    writer.add_context_length(131072)
    writer.add_embedding_length(shape.embd)
    writer.add_feed_forward_length(shape.ff)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_dim)
    writer.add_value_length(shape.head_dim)
    writer.add_rope_dimension_count(shape.head_dim // 4 if shape.arch == "qwen35" else shape.head_dim)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(shape.vocab)
    writer.add_tokenizer_model("none")
    if shape.sliding_window:
        writer.add_sliding_window(shape.sliding_window)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.experts_used)
        writer.add_expert_feed_forward_length(shape.ff)
    if shape.arch == "qwen35":
        writer.add_rope_dimension_sections([11, 11, 10, 0])
        writer.add_ssm_conv_kernel(DELTA_TAPS)
        writer.add_ssm_state_size(DELTA_HEAD_DIM)
        writer.add_ssm_group_count(DELTA_KEY_HEADS)
        writer.add_ssm_time_step_rank(DELTA_HEADS)
        writer.add_ssm_inner_size(DELTA_HEADS * DELTA_HEAD_DIM)
    for tensor in contents:
        writer.add_tensor_info(tensor.name, tensor.dims, np.dtype(np.float32), tensor.size, tensor.type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()


def quantised_pool(host: Path, kind: Type) -> NDArray[np.uint8]:
    """Gaussian values in the given type, one run to a row."""
    quantize = ctypes.CDLL(str(host / "libggml-base.so")).ggml_quantize_chunk
    quantize.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, ctypes.c_void_p]
    values = np.random.default_rng(0).normal(0, 0.02, (POOL_RUNS, RUN_VALUES)).astype(np.float32)
    pool = np.empty(gguf.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
    # ggml aborts if the smallest types are given none.
    importance = np.ones(RUN_VALUES, np.float32)
    quantize(kind, values.ctypes.data, pool.ctypes.data, 0, POOL_RUNS, RUN_VALUES, importance.ctypes.data)
    return pool


def aligned(size: int) -> int:
    return size + -size % gguf.GGUF_DEFAULT_ALIGNMENT


def write(host: Path, path: Path) -> None:
    """Write the model that `path` is named after, on all cores."""
    shape, quant = parse_name(path.stem)
    contents = tensors(shape, quant)
    pools = {kind: quantised_pool(host, kind) for kind in {tensor.type for tensor in contents}}
    partial = path.with_suffix(".partial")
    write_header(partial, shape, contents)
    offsets = np.cumsum([aligned(partial.stat().st_size), *(aligned(tensor.size) for tensor in contents)])
    with partial.open("r+b") as file:
        # A full disk is an error here, but a SIGBUS once the file is mapped.
        os.posix_fallocate(file.fileno(), 0, offsets[-1])
    mapped = np.memmap(partial, np.uint8)

    def fill(index: int) -> None:
        tensor = contents[index]
        data = mapped[offsets[index] :][: tensor.size]
        for ending, value in CONSTANTS.items():
            if tensor.name.endswith(ending):
                data.view(np.float32)[:] = value
                return
        pattern = np.roll(pools[tensor.type], np.random.default_rng(index).integers(POOL_RUNS), axis=0).ravel()
        whole = tensor.size - tensor.size % pattern.size
        data[:whole].reshape(-1, pattern.size)[:] = pattern
        data[whole:] = pattern[: tensor.size - whole]

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(fill, range(len(contents))))
    partial.rename(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, metavar="DIR/SHAPE.QUANT.gguf", help=f"shapes: {', '.join(SHAPES)}")
    parser.add_argument("--host", type=Path, required=True, help="the folder that holds libggml-base.so")
    arguments = parser.parse_args()
    write(arguments.host.resolve(), arguments.path)

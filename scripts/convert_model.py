#!/usr/bin/env python3
"""Download one of the test models from Hugging Face and write it as an F16 GGUF.

llama.cpp's own converter serves every model, but needs gigabytes of PyTorch. These few need only numpy.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

Json = dict[str, Any]
Weights = Iterator[tuple[str, NDArray[np.float32]]]


def add_sizes(writer: gguf.GGUFWriter, config: Json) -> None:
    """Under the names that most checkpoints use."""
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])


def convert_llama(writer: gguf.GGUFWriter, config: Json, weights: Weights) -> Weights:
    head_dim = config["hidden_size"] // config["num_attention_heads"]
    add_sizes(writer, config)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_dim)
    writer.add_rope_freq_base(config["rope_theta"])
    for name, values in weights:
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # The checkpoint rotates a head's two halves against each other; llama.cpp rotates neighbours.
            halves = values.reshape(-1, 2, head_dim // 2, values.shape[1])
            yield name, halves.swapaxes(1, 2).reshape(values.shape)
        else:
            yield name, values


def convert_gpt2(writer: gguf.GGUFWriter, config: Json, weights: Weights) -> Weights:
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_ctx"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    for name, values in weights:
        is_causal_mask = name.endswith(".attn.bias")
        if not is_causal_mask:
            # The layers' matrices are stored input-major.
            yield f"transformer.{name}", values.T if name.startswith("h.") else values


def convert_bert(writer: gguf.GGUFWriter, config: Json, weights: Weights) -> Weights:
    add_sizes(writer, config)
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_token_type_count(config["type_vocab_size"])
    yield from ((name, values) for name, values in weights if not name.startswith("pooler."))


@dataclass(frozen=True)
class Model:
    repository: str
    arch: gguf.MODEL_ARCH
    pre_tokenizer: str
    convert: Callable[[gguf.GGUFWriter, Json, Weights], Weights]


MODELS = {
    "smollm2-135m": Model("HuggingFaceTB/SmolLM2-135M-Instruct", gguf.MODEL_ARCH.LLAMA, "smollm", convert_llama),
    "gpt2": Model("openai-community/gpt2", gguf.MODEL_ARCH.GPT2, "gpt-2", convert_gpt2),
    "all-minilm-l6-v2": Model("sentence-transformers/all-MiniLM-L6-v2", gguf.MODEL_ARCH.BERT, "bert-bge", convert_bert),
}


def read_safetensors(path: Path) -> Weights:
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = np.memmap(path, np.uint8, "r", offset=file.tell())
    header.pop("__metadata__", None)
    for name, entry in sorted(header.items()):
        raw = data[slice(*entry["data_offsets"])]
        if not name.endswith(".position_ids"):
            yield name, gguf.dequantize(raw, gguf.GGMLQuantizationType[entry["dtype"]]).reshape(entry["shape"])


def add_tokenizer(writer: gguf.GGUFWriter, model: Model, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    is_word_piece = tokenizer["model"].get("type") == "WordPiece"
    if is_word_piece:
        # The checkpoint marks the pieces that continue a word; llama.cpp marks those that start one.
        tokens = [token if token in special else f"\u2581{token}".removeprefix("\u2581##") for token in tokens]
    writer.add_tokenizer_model("bert" if is_word_piece else "gpt2")
    writer.add_tokenizer_pre(model.pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    gguf.SpecialVocab(folder, load_merges=not is_word_piece).add_to_gguf(writer)


def write(model: Model, path: Path) -> None:
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        folder = Path(hf_hub_download(model.repository, file)).parent
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[model.arch])
    writer.add_name(model.repository)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    add_tokenizer(writer, model, folder)
    names = gguf.get_tensor_name_map(model.arch, config.get("n_layer") or config["num_hidden_layers"])
    for source_name, values in model.convert(writer, config, read_safetensors(folder / "model.safetensors")):
        name = names.get_name(source_name, try_suffixes=(".weight", ".bias"))
        if name is None:
            raise ValueError(f"{model.repository} has an unknown tensor, {source_name}")
        stays_f32 = values.ndim == 1 or name in ("position_embd.weight", "token_types.weight")
        writer.add_tensor(name, np.ascontiguousarray(values, np.float32 if stays_f32 else np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    write(MODELS[arguments.model], arguments.output)

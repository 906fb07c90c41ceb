#!/usr/bin/env python3
"""Download openai/whisper-tiny from Hugging Face and write it in whisper.cpp's own format, as F16."""

import argparse
import json
import struct
from pathlib import Path

import numpy as np
from convert_model import read_safetensors
from gguf.vocab import bytes_to_unicode
from huggingface_hub import hf_hub_download

MAGIC = 0x67676D6C
ENCODER_SIZES = ["max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers"]
DECODER_SIZES = ["max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers"]
SIZES = ["vocab_size", *ENCODER_SIZES, *DECODER_SIZES, "num_mel_bins"]
# Applied in this order.
RENAMES = {
    "model.": "",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    "layers": "blocks",
    "final_layer_norm": "mlp_ln",
    "layer_norm": "ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
}


def download(name: str) -> Path:
    return Path(hf_hub_download("openai/whisper-tiny", name))


def integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def write(path: Path) -> None:
    config = json.loads(download("config.json").read_bytes())
    filters = np.array(json.loads(download("preprocessor_config.json").read_bytes())["mel_filters"], np.float32)
    ids = json.loads(download("vocab.json").read_bytes())
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    with path.open("wb") as file:
        file.write(integers(MAGIC, *(config[size] for size in SIZES), True))
        file.write(integers(*filters.shape) + filters.tobytes() + integers(len(ids)))
        for token in sorted(ids, key=ids.get):
            file.write(integers(len(token)) + bytes(byte_of[character] for character in token))
        for name, values in read_safetensors(download("model.safetensors")):
            for old, new in RENAMES.items():
                name = name.replace(old, new)
            is_f16 = values.ndim > 1 and "positional" not in name
            shape = (len(values), 1) if "conv" in name and name.endswith("bias") else values.shape
            file.write(integers(len(shape), len(name), is_f16, *reversed(shape)) + name.encode())
            file.write(values.astype(np.float16 if is_f16 else np.float32).tobytes())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    write(parser.parse_args().output)

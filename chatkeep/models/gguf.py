"""Granite's or SmolLM2's published weights, as the 8-bit GGUF file that llama.cpp loads."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  # Importing it lets NumPy read bfloat16.
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

_PRE_TOKENIZERS = {"granite": "refact", "llama": "smollm"}  # By architecture.


def pack(name: str, sources: Mapping[str, Path], target: Path) -> None:
    config, tokenizer, chat = (
        json.loads(sources[f"{file}.json"].read_bytes())
        for file in ("config", "tokenizer", "tokenizer_config")
    )
    writer = gguf.GGUFWriter(target, config["model_type"])
    writer.add_name(name)
    _describe_network(writer, config)
    _describe_vocabulary(writer, tokenizer, config)
    writer.add_chat_template(chat["chat_template"])
    for file, path in sources.items():
        if file.endswith(".safetensors"):
            _add_weights(writer, path, config)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _describe_network(writer: gguf.GGUFWriter, config: Mapping[str, Any]) -> None:
    for setting, add in {
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "max_position_embeddings": writer.add_context_length,
        "num_attention_heads": writer.add_head_count,
        "num_hidden_layers": writer.add_block_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
        # Only Granite has these.
        "attention_multiplier": writer.add_attention_scale,
        "embedding_multiplier": writer.add_embedding_scale,
        "logits_scaling": writer.add_logit_scale,
        "residual_multiplier": writer.add_residual_scale,
    }.items():
        if setting in config:
            add(config[setting])


def _describe_vocabulary(
    writer: gguf.GGUFWriter, tokenizer: Mapping[str, Any], config: Mapping[str, Any]
) -> None:
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    by_id |= added
    types = [gguf.TokenType.CONTROL if n in added else gguf.TokenType.NORMAL for n in sorted(by_id)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_PRE_TOKENIZERS[config["model_type"]])
    writer.add_token_list([by_id[number] for number in range(len(by_id))])
    writer.add_token_types(types)
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([" ".join(m) if isinstance(m, list) else m for m in merges])
    writer.add_add_bos_token(False)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def _add_weights(writer: gguf.GGUFWriter, file: Path, config: Mapping[str, Any]) -> None:
    renamed = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    eight_bit = gguf.GGMLQuantizationType.Q8_0
    with safe_open(file, "numpy") as tensors:
        for key in tensors.offset_keys():
            name = str(renamed.get_name(key, try_suffixes=(".weight",)))
            tensor = tensors.get_tensor(key).astype(np.float32)
            if key.endswith(("q_proj.weight", "k_proj.weight")):
                tensor = tensor[_rotary_order(len(tensor), head_size)]
            if tensor.ndim > 1:
                writer.add_tensor(name, gguf.quantize(tensor, eight_bit), raw_dtype=eight_bit)
            else:
                writer.add_tensor(name, tensor)


def _rotary_order(rows: int, head_size: int) -> NDArray[np.intp]:
    """Rows that rotate together are half a head apart in the source, and adjacent in llama.cpp."""
    return np.arange(rows).reshape(-1, 2, head_size // 2).transpose(0, 2, 1).ravel()

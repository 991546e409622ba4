"""SmolLM3's safetensors to a GGUF file, for a hub that does not serve the published one."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

_Type = gguf.GGMLQuantizationType
_ROWS_AT_ONCE = 256  # Small enough to stay in the processor's cache.


def convert(source: Callable[[str], Path], target: Path, chat_template: str) -> None:
    """Write `target`, holding one tensor in memory at a time. `source` gives a file of the model's repository."""
    config, tokenizer, index = (
        json.loads(source(name).read_bytes())
        for name in ("config.json", "tokenizer.json", "model.safetensors.index.json")
    )
    shards = sorted(set(index["weight_map"].values()))
    tensors = {name: tensor for shard in shards for name, tensor in _tensors(source(shard)).items()}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.SMOLLM3, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

    writer = gguf.GGUFWriter(target, "smollm3")
    _describe_model(writer, config)
    _describe_tokenizer(writer, config, tokenizer)
    writer.add_chat_template(chat_template)
    for name, tensor in tensors.items():
        kind = _precision(name, tensor)
        shape = gguf.quants.quant_shape_to_byte_shape(tensor.shape, kind)
        new_name = str(names.get_name(name, try_suffixes=(".weight",)))
        writer.add_tensor_info(new_name, shape, np.dtype(np.uint8), int(np.prod(shape)), raw_dtype=kind)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, tensor in tqdm(tensors.items(), desc="Converting", unit="tensor", disable=None, leave=False):
            rows = tensor
            if count := heads.get(name.split(".")[-2]):
                # llama.cpp's rotary embedding pairs neighbouring rows; Transformers pairs the halves of a head.
                rows = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
            writer.write_tensor_data(_quantized(rows, _precision(name, tensor)))
    finally:
        writer.close()


def _quantized(tensor: NDArray[np.uint16], kind: gguf.GGMLQuantizationType) -> NDArray[Any]:
    pieces = (tensor[start : start + _ROWS_AT_ONCE] for start in range(0, len(tensor), _ROWS_AT_ONCE))
    # A bfloat16 is the upper half of a float32.
    floats = ((np.asarray(piece, np.uint32) << 16).view(np.float32) for piece in pieces)
    return np.concatenate([gguf.quants.quantize(piece, kind) for piece in floats])


def _tensors(path: Path) -> dict[str, NDArray[np.uint16]]:
    # The safetensors package cannot give bfloat16 to NumPy.
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size))
    header.pop("__metadata__", None)
    if kinds := {entry["dtype"] for entry in header.values()} - {"BF16"}:
        raise ValueError(f"expected bfloat16 weights, found {', '.join(kinds)}")
    return {
        name: np.memmap(path, np.uint16, "r", 8 + size + entry["data_offsets"][0], tuple(entry["shape"]))
        for name, entry in header.items()
    }


def _precision(name: str, tensor: NDArray[Any]) -> gguf.GGMLQuantizationType:
    if tensor.ndim == 1:
        return _Type.F32
    return _Type.Q8_0 if "embed_tokens" in name else _Type.Q4_0


def _describe_model(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _describe_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    tokens = {id: (text, gguf.TokenType.NORMAL) for text, id in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    texts, kinds = zip(*(tokens[id] for id in range(len(tokens))), strict=True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smaug-bpe")
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)

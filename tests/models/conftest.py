import json

import numpy as np
import pytest

from support.providers import Provider


@pytest.fixture
def provider(monkeypatch):
    with Provider() as stand_in:
        yield stand_in.apply(monkeypatch)


@pytest.fixture(scope="session")
def tiny_weights():
    """The files of a one-layer SmolLM3 with random weights, and a token for each byte."""
    size = 64
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    letters = [*map(chr, plain), *(chr(256 + n) for n in range(256 - len(plain)))]
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    vocabulary = {token: id for id, token in enumerate([*special, *letters, "th"])}
    matrices = [f"self_attn.{x}_proj" for x in "qkvo"] + [f"mlp.{x}_proj" for x in ("gate", "up", "down")]
    shapes = {f"layers.0.{name}": (size, size) for name in matrices} | {"embed_tokens": (len(vocabulary), size)}
    shapes |= dict.fromkeys(["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"], (size,))
    header, data, random = {}, b"", np.random.default_rng(0)
    for name, shape in shapes.items():
        tensor = (random.standard_normal(shape, np.float32).view(np.uint32) >> 16).astype(np.uint16).tobytes()
        offsets = [len(data), len(data) + len(tensor)]
        header[f"model.{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
        data += tensor
    head = json.dumps(header).encode()
    config = {"hidden_size": size, "intermediate_size": size, "num_hidden_layers": 1, "max_position_embeddings": 8192}
    config |= {"num_attention_heads": 2, "num_key_value_heads": 2, "rms_norm_eps": 1e-5, "rope_theta": 10000}
    added = [{"id": id, "content": token, "special": True} for id, token in enumerate(special)]
    tokenizer = {"model": {"vocab": vocabulary, "merges": [["t", "h"]]}, "added_tokens": added}
    return {
        "config.json": json.dumps(config | {"bos_token_id": 1, "eos_token_id": 2}).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "model.safetensors.index.json": json.dumps({"weight_map": dict.fromkeys(header, "model.safetensors")}).encode(),
        "model.safetensors": len(head).to_bytes(8, "little") + head + data,
    }

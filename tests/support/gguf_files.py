"""Writes GGUF files from transformers' checkpoints, as llama.cpp's converter would."""

import json
import re

import gguf
import numpy as np
from safetensors.torch import load_file

_QUANTS = gguf.GGMLQuantizationType


def write_llama(folder, file, quant="F32"):
    config = json.loads((folder / "config.json").read_text())
    writer = _writer(file, "llama", config)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_theta") or config["rope_parameters"]["rope_theta"])
    _add_byte_pairs(writer, folder, config)
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, values in _renamed(folder / "model.safetensors", gguf.MODEL_ARCH.LLAMA, config):
        for part, count in heads.items():
            if f"attn_{part[0]}." in name:
                values = _interleaved(values, count)
        kind = _QUANTS[quant] if values.ndim == 2 else _QUANTS.F32
        writer.add_tensor(name, gguf.quants.quantize(values, kind), raw_dtype=kind)
    return _close(writer, file)


def write_bert(folder, file):
    config = json.loads((folder / "config.json").read_text())
    writer = _writer(file, "bert", config)
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    tokens = list(_in_order(json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]))
    special = {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"}
    marked = [one if re.fullmatch(r"\[.+\]", one) else one[2:] if one[:2] == "##" else f"\u2581{one}" for one in tokens]
    writer.add_tokenizer_model("bert")
    writer.add_token_list(marked)
    writer.add_token_types([3 if token in special else 1 for token in tokens])
    writer.add_token_type_count(2)
    writer.add_unk_token_id(tokens.index("[UNK]"))
    writer.add_bos_token_id(tokens.index("[CLS]"))
    writer.add_sep_token_id(tokens.index("[SEP]"))
    for name, values in _renamed(folder / "model.safetensors", gguf.MODEL_ARCH.BERT, config):
        writer.add_tensor(name, values)
    return _close(writer, file)


def write_lora(file, width, seed=0, architecture="llama"):
    """Random weights for the first layer's attention output."""
    writer, random = gguf.GGUFWriter(file, architecture), np.random.default_rng(seed)
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 8)
    for part, shape in (("a", (4, width)), ("b", (width, 4))):
        writer.add_tensor(f"blk.0.attn_output.weight.lora_{part}", random.normal(size=shape).astype(np.float32))
    return _close(writer, file)


def _writer(file, architecture, config):
    writer = gguf.GGUFWriter(file, architecture)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    return writer


def _add_byte_pairs(writer, folder, config):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = _in_order(tokenizer["model"]["vocab"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([3 if token in special else 1 for token in tokens])
    writer.add_token_merges([one if isinstance(one, str) else " ".join(one) for one in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads((folder / "tokenizer_config.json").read_text())["chat_template"])


def _in_order(vocabulary):
    return sorted(vocabulary, key=vocabulary.get)


def _renamed(file, architecture, config):
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for name, values in load_file(file).items():
        if not name.startswith(("pooler", "embeddings.position_ids")):
            yield names.get_name(name, (".weight", ".bias")), values.float().numpy()


def _interleaved(values, heads):
    """llama.cpp rotates neighbouring pairs of a head's values, and transformers its two halves."""
    return values.reshape(heads, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)


def _close(writer, file):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file

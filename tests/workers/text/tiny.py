"""A model with random weights, for tests of plumbing, and an operator's plugins that can put words in its mouth."""

import json

import torch

from tests.support.models import SMOLLM

WIDTH = 64
TEMPLATE = """{% if tools %}<|im_start|>system
{{ tools | tojson }}<|im_end|>
{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}{% for call in message.tool_calls %}{{ call.function | tojson }}{% endfor %}<|im_end|>
{% endfor %}<|im_start|>assistant
{% if enable_thinking is false %}<think></think>{% endif %}"""


def tiny_model(folder, width=WIDTH):
    """With SmolLM2's tokenizer, in which two spare tokens have become those of a model that reasons."""
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(folder)
    for file in folder.glob("*.json"):
        file.write_text(file.read_text().replace("<repo_name>", "<think>").replace("<reponame>", "</think>"))
    torch.manual_seed(0)
    shape = {"hidden_size": width, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": width // 32}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=49_152, eos_token_id=2, initializer_range=0.2, **shape))
    model.save_pretrained(folder)
    return model.eval()


def tiny_config(folder, engine=(), **config):
    small = {"dtype": "float32", "max_model_len": 1024, "kv_cache_memory_bytes": 2**26}
    return {"source": str(folder), "engine": small | dict(engine)} | config


def tiny_adapter(model, folder, rank):
    """PEFT's model with a random adapter, which is also saved."""
    import copy

    from peft import LoraConfig, get_peft_model

    config = LoraConfig(r=rank, lora_alpha=rank, target_modules="all-linear", init_lora_weights=False)
    adapted = get_peft_model(copy.deepcopy(model), config)
    adapted.save_pretrained(folder)
    return adapted.eval()


def say(extra):
    """A logits processor that writes the tokens `say` after a prompt of `after` tokens."""
    if "say" not in extra:
        return None
    if not all(isinstance(token, int) for token in extra["say"]):
        raise ValueError("say must be a list of token ids.")

    def process(input_ids, scores):
        scores[0, extra["say"][(input_ids.shape[1] - extra["after"]) % len(extra["say"])]] += 1000
        return scores

    return process


def after_sentences(extra):
    """A stopping rule."""
    return (lambda text, _tokens: text.count(".") >= extra["sentences"]) if "sentences" in extra else None


def as_json(extra):
    """An output parser."""
    return json.loads if extra.get("parse") else None

"""Tiny checkpoints of each family: its architecture and special tokens, and a real chat template.

The templates come from the package `trl`. Mistral's tokenizer is the one in `mistral_common`, cut short, and that
package writes its template.
"""

import functools
import importlib.metadata
import json
from dataclasses import dataclass, field

CHATML = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
QWEN_MARKERS = ("<tool_call>", "</tool_call>", "<think>", "</think>")
LLAMA = (
    *("<|end_of_text|>", "<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>"),
    *("<|eot_id|>", "<|eom_id|>", "<|python_tag|>"),
)
GEMMA = (
    *("<eos>", "<bos>", "<start_of_turn>", "<end_of_turn>"),
    *("<start_of_image>", "<end_of_image>", "<image_soft_token>"),
)
# vLLM looks these up to place an image.
NEWLINES = tuple("\n" * count for count in range(1, 5))
HARMONY = (
    *("<|endoftext|>", "<|startoftext|>", "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>"),
    *("<|end|>", "<|return|>", "<|call|>"),
)
WINDOW = 16
SHAPE = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "max_position_embeddings": 2048,
    "initializer_range": 0.2,
}
_SLIDING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
_PROSE = (
    'The weather in the city and the tide at this hour. You may call the functions: {"name": "weather", '
    '"arguments": {"city": "Oslo"}, "parameters": {"type": "object", "properties": {}, "required": []}}\n\n'
    "system\nuser\nassistant\nanalysis\ncommentary\nfinal to=functions.tide json"
)


@dataclass(frozen=True)
class Family:
    model_type: str
    template: str
    special: tuple[str, ...]
    """The first ends a document. It is the only end that the checkpoint names, as in many real ones."""
    markers: tuple[str, ...] = ()
    """Single tokens that are not special."""
    bos: str | None = None
    config: dict = field(default_factory=dict)


FAMILIES = {
    "qwen2.5": Family("qwen2", "qwen2_5", CHATML, QWEN_MARKERS[:2]),
    "qwen3": Family("qwen3", "qwen3", CHATML, QWEN_MARKERS),
    "llama3": Family("llama", "llama3_1", LLAMA, bos="<|begin_of_text|>"),
    "gemma3": Family("gemma3", "gemma3", GEMMA, NEWLINES, bos="<bos>", config=_SLIDING | {"query_pre_attn_scalar": 32}),
    "gpt-oss": Family(
        "gpt_oss", "gptoss", HARMONY, config=_SLIDING | {"num_local_experts": 4, "num_experts_per_tok": 2}
    ),
}


def installed(package, path):
    return importlib.metadata.distribution(package).locate_file(f"{package}/{path}")


def template(name):
    return installed("trl", f"chat_templates/{name}.jinja").read_text()


def save_tokenizer(folder, family):
    """With a config that names only the architecture, which is enough where no engine starts."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import TokenizersBackend

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet, special = pre_tokenizers.ByteLevel.alphabet(), list(family.special)
    trainer = trainers.BpeTrainer(
        vocab_size=384, initial_alphabet=alphabet, special_tokens=special, show_progress=False
    )
    backend.train_from_iterator([_PROSE], trainer)
    backend.add_tokens(list(family.markers))
    if family.bos:
        bos = (family.bos, backend.token_to_id(family.bos))
        backend.post_processor = processors.TemplateProcessing(f"{family.bos} $A", special_tokens=[bos])
    named = {"bos_token": family.bos, "eos_token": special[0], "pad_token": special[0]}
    if family.model_type == "gemma3":
        named["extra_special_tokens"] = dict(zip(("boi_token", "eoi_token", "image_token"), GEMMA[-3:], strict=True))
    tokenizer = TokenizersBackend(tokenizer_object=backend, chat_template=template(family.template), **named)
    tokenizer.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps({"model_type": family.model_type}))
    return tokenizer


def save_checkpoint(folder, name):
    """Returns transformers' model."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    if name == "mistral":
        return save_mistral(folder)
    family = FAMILIES[name]
    tokenizer = save_tokenizer(folder, family)
    ids = {"eos_token_id": 0, "pad_token_id": 0, "bos_token_id": tokenizer.bos_token_id}
    shape = SHAPE | family.config | ids | {"vocab_size": len(tokenizer)}
    if name == "gemma3":
        model = _gemma_with_vision(folder, tokenizer, shape)
    else:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family.model_type, **shape))
    model.save_pretrained(folder)
    if name == "gemma3":
        _rename_vision_weights(folder / "model.safetensors")
    return model.eval()


def _rename_vision_weights(file):
    """To the names in Google's checkpoints, which vLLM reads. transformers saves them under others."""
    from safetensors.torch import load, save_file

    tensors = load(file.read_bytes())
    save_file({name.replace("vision_tower.", "vision_tower.vision_model."): t for name, t in tensors.items()}, file)


def _gemma_with_vision(folder, tokenizer, shape):
    from transformers import Gemma3Config, Gemma3ForConditionalGeneration, Gemma3ImageProcessor, Gemma3Processor

    eyes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = Gemma3Config(
        text_config=shape,
        vision_config=eyes | {"image_size": 28, "patch_size": 7, "vision_use_head": False},
        # Several would attend to each other both ways, which vLLM's attention on a CPU does not do.
        mm_tokens_per_image=1,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
        image_token_index=tokenizer.image_token_id,
        initializer_range=0.2,
    )
    images = Gemma3ImageProcessor(size={"height": 28, "width": 28})
    Gemma3Processor(images, tokenizer, tokenizer.chat_template, image_seq_length=1).save_pretrained(folder)
    model = Gemma3ForConditionalGeneration(config)
    # It starts as zeros, with which all pictures would look the same.
    model.model.multi_modal_projector.mm_input_projection_weight.data.normal_()
    # The output layer shares these, so at full size the model would only repeat its last token.
    model.get_input_embeddings().weight.data *= 0.2
    return model


@functools.cache
def _tekken():
    whole = json.loads(installed("mistral_common", "data/tekken_240718.json").read_bytes())
    sizes = {"num_vocab_tokens": 600, "default_vocab_size": 640, "default_num_special_tokens": 40}
    return {"config": whole["config"] | sizes, "vocab": whole["vocab"][:600]}


def save_tekken(folder, version):
    """Version 3 writes its calls as one JSON list. Version 13 writes `name[ARGS]{}`, and can reason."""
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    tekken = _tekken() | {"config": _tekken()["config"] | {"version": f"v{version}"}}
    if version > 7:
        names = [token["token_str"].value for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
        names += ["[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"]
        tekken["special_tokens"] = [
            {"rank": at, "token_str": name, "is_control": True} for at, name in enumerate(names)
        ]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tekken.json").write_text(json.dumps(tekken))


def save_mistral(folder, version=13, both_formats=True):
    """As Mistral publishes its models: in its own format, and most of them in transformers' as well."""
    from safetensors.torch import save_file
    from transformers import MistralConfig, MistralForCausalLM
    from transformers.integrations.mistral import convert_tekken_tokenizer

    save_tekken(folder, version)
    model = MistralForCausalLM(MistralConfig(vocab_size=640, sliding_window=None, **SHAPE))
    params = {"dim": 64, "hidden_dim": 128, "n_layers": 2, "n_heads": 2, "n_kv_heads": 1, "head_dim": 32}
    params |= {"vocab_size": 640, "norm_eps": 1e-6, "rope_theta": 10_000.0, "max_position_embeddings": 2048}
    (folder / "params.json").write_text(json.dumps(params))
    tensors = dict(_in_mistrals_format(name, tensor) for name, tensor in model.state_dict().items())
    save_file(tensors, folder / "consolidated.safetensors")
    if both_formats:
        model.save_pretrained(folder, max_shard_size="300KB")
        tokenizer = convert_tekken_tokenizer(str(folder / "tekken.json"))
        tokenizer.add_bos_token = True
        tokenizer.save_pretrained(folder)
    return model.eval()


def _in_mistrals_format(name, tensor):
    if "q_proj" in name or "k_proj" in name:
        # Mistral rotates neighbouring dimensions together, and transformers the two halves of a head.
        tensor = tensor.view(-1, 2, SHAPE["head_dim"] // 2, tensor.shape[1]).transpose(1, 2).reshape(tensor.shape)
    renamed = {"embed_tokens": "tok_embeddings", "lm_head": "output", "self_attn": "attention", "mlp": "feed_forward"}
    renamed |= {"input_layernorm": "attention_norm", "post_attention_layernorm": "ffn_norm"}
    renamed |= {f"{part}_proj": f"w{part}" for part in "qkvo"} | {"gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}
    return ".".join(renamed.get(part, part) for part in name.removeprefix("model.").split(".")), tensor.contiguous()

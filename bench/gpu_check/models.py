"""The models of each part, as tables of the config file."""

from typing import NamedTuple

from bench.common import SMOLLM
from bench.gpu_check import checkpoints
from bench.gpu_check.machine import card
from stoker_schemas.config_loader import load_settings

POOLS = {"text": "chat", "whisper": "whisper", "image": "image", "embed": "embed"}
_EMBED = {"task": "embed", "source": "sentence-transformers/all-MiniLM-L6-v2"}
_BUILDERS = {
    "text": checkpoints.text,
    "whisper": checkpoints.whisper,
    "image": checkpoints.image,
    "embed": checkpoints.embed,
}
# Stoker and its peer are on the card together, so that they can take turns.
_SHARE_OF_CARD = 0.42


class Size(NamedTuple):
    """A text model of which two fit on a card, each with a KV cache for 256 jobs of 256 tokens."""

    least_gib: float
    source: str
    shape_name: str
    shape: dict


def _shape(width, mlp, layers, heads, kv_heads, tied):
    return {
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "tie_word_embeddings": tied,
    }


LLAMA_8B = Size(
    least_gib=70,
    source="Qwen/Qwen3-4B-Instruct-2507",
    shape_name="8B shape",
    shape=_shape(width=4096, mlp=14_336, layers=32, heads=32, kv_heads=8, tied=False),
)
_SIZES = [
    LLAMA_8B,
    Size(
        least_gib=20,
        source="Qwen/Qwen2.5-1.5B-Instruct",
        shape_name="1B shape",
        shape=_shape(width=2048, mlp=8192, layers=16, heads=32, kv_heads=8, tied=True),
    ),
    Size(
        least_gib=1,
        source="Qwen/Qwen2.5-0.5B-Instruct",
        shape_name="0.5B shape",
        shape=_shape(width=896, mlp=4864, layers=24, heads=14, kv_heads=2, tied=True),
    ),
    Size(
        least_gib=0,
        source=SMOLLM,
        shape_name="40M shape",
        shape=_shape(width=256, mlp=1024, layers=8, heads=4, kv_heads=2, tied=True),
    ),
]


def default_pools(results, tasks=tuple(POOLS)):
    """The machine's default models and one for embeddings, all started at once. Random ones keep slots and offload."""
    defaults = {model.task: model.model_dump(exclude_unset=True) for model in load_settings().models.values()}
    pools = {}
    for task in tasks:
        model = ({"embed": _EMBED} | defaults)[task]
        if task in results.random_tasks:
            model = _with_random_weights(task, model, results.folder / "models" / task)
        pools[POOLS[task]] = model | {"min_workers": 1}
    return pools


def _with_random_weights(task, default, folder):
    _BUILDERS[task](folder)
    model = {"task": task, "source": str(folder)}
    if "slots" in default:
        model["slots"] = default["slots"]
    if task == "text":
        model["engine"] = _small_engine()
    if offload := default.get("engine", {}).get("offload"):
        model["engine"] = {"offload": offload}
    return model


def small_text(results):
    model = {"source": SMOLLM, "slots": 32, "engine": _small_engine()}
    if "text" in results.random_tasks:
        return _with_random_weights("text", model, results.folder / "models" / "text")
    return model


def encoder_decoder(results):
    if "text" in results.random_tasks:
        checkpoints.encoder_decoder(folder := results.folder / "models" / "t5")
        return {"source": str(folder)}
    return {"source": "google-t5/t5-small"}


def reranker(results):
    if "embed" in results.random_tasks:
        checkpoints.rerank(folder := results.folder / "models" / "rerank")
        return {"task": "rerank", "source": str(folder)}
    return {"task": "rerank", "source": "cross-encoder/ms-marco-MiniLM-L6-v2"}


def for_speed(results):
    """The model's name for the table, and its config. A peer is given the same `engine`."""
    gpu = card()
    size = next(size for size in _SIZES if (gpu.gib if gpu else 0) >= size.least_gib)
    # vLLM's defaults for the batch depend on how it is called, so they are spelled out.
    engine = {"dtype": _dtype(), "max_model_len": 1024, "max_num_seqs": 256}
    engine["max_num_batched_tokens"] = 8192 if size is LLAMA_8B else 2048
    if gpu:
        engine["gpu_memory_utilization"] = _SHARE_OF_CARD
    name, source = size.source, size.source
    if "text" in results.random_tasks:
        # vLLM keeps what it has compiled under the model's path, so the parts share one.
        folder = results.folder.parent / "speed-model"
        checkpoints.text_without_weights(folder, size.shape)
        name, source = size.shape_name, str(folder)
        engine["load_format"] = "dummy"
    return name, {"source": source, "slots": 256, "engine": engine}


def display_name(results, task, model):
    return "random weights" if task in results.random_tasks else model["source"]


def _small_engine():
    return {"dtype": _dtype(), "max_model_len": 2048}


def _dtype():
    return "auto" if card() else "float32"

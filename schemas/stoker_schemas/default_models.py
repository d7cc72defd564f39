"""The models of a deployment that configures none, and of `source = "auto"`.

All are ungated and may be used commercially. Those of one card fit it together, with room for a desktop.
"""

from typing import Any

from stoker_schemas.model_config import AUTO, ModelConfig

# The least GiB that CUDA has on cards that are sold as 12, 16, 24, 40 and 80 GB.
_CARD_12, _CARD_16, _CARD_24, _CARD_40, _CARD_80 = 11, 14, 21.5, 37, 70


def default_models(gpu_gib: float) -> dict[str, ModelConfig]:
    return {
        "chat": ModelConfig(**_text(gpu_gib)),
        "whisper": ModelConfig(task="whisper", min_workers=0, **_whisper(gpu_gib)),
        "image": ModelConfig(task="image", min_workers=0, **_image(gpu_gib)),
    }


def resolved(config: ModelConfig, gpu_gib: float) -> ModelConfig:
    """With `source = "auto"` replaced by its task's default on this hardware. What the config sets itself stays."""
    if config.source != AUTO:
        return config
    default = _BY_TASK[config.task](gpu_gib)
    chosen = {name: value for name, value in default.items() if name not in config.model_fields_set}
    chosen |= {"source": default["source"], "engine": default.get("engine", {}) | config.engine}
    return config.model_copy(update=chosen)


def _text(gpu_gib: float) -> dict[str, Any]:
    if not gpu_gib:
        return {"source": "HuggingFaceTB/SmolLM2-135M-Instruct", "engine": {"dtype": "float32", "max_model_len": 4096}}
    if gpu_gib >= _CARD_24:
        return {"source": "Qwen/Qwen3-4B-Instruct-2507", "slots": 256}
    source = "Qwen/Qwen2.5-1.5B-Instruct"
    if gpu_gib >= _CARD_16:
        return {"source": source, "slots": 256}
    # Logits and CUDA graphs for 256 rows, and for long scored prompts, would take another GiB.
    return {"source": source, "slots": 64, "max_scored_tokens": 512, "engine": {"max_num_seqs": 64}}


def _whisper(gpu_gib: float) -> dict[str, Any]:
    size = "large-v3-turbo" if gpu_gib >= _CARD_24 else "small" if gpu_gib >= _CARD_16 else "base"
    engine = {"max_windows": 16} if 0 < gpu_gib < _CARD_16 else {}
    return {"source": f"openai/whisper-{size}", "slots": 8, "engine": engine}


def _image(gpu_gib: float) -> dict[str, Any]:
    engine: dict[str, Any]
    if gpu_gib >= _CARD_40:
        engine = {"variant": "fp16", "num_inference_steps": 30, "offload": "none" if gpu_gib >= _CARD_80 else "model"}
        slots = 4 if engine["offload"] == "none" else 1
        return {"source": "stabilityai/stable-diffusion-xl-base-1.0", "engine": engine, "slots": slots}
    engine = {"width": 512, "height": 512}
    if gpu_gib >= _CARD_12:
        # With tiles, a larger picture takes little more memory than the usual one.
        engine |= {"offload": "model", "vae_tiling": True}
    elif gpu_gib:
        engine["device"] = "cpu"
    # Four passes of a Stable Diffusion 1.5 UNet, where its parent needs fifty or more.
    # It is offloaded, or one pass fills the CPU. Either way a second job would only delay the first.
    return {"source": "SimianLuo/LCM_Dreamshaper_v7", "engine": engine, "slots": 1}


def _embed(gpu_gib: float) -> dict[str, Any]:
    return {"source": "sentence-transformers/all-MiniLM-L6-v2"}


def _rerank(gpu_gib: float) -> dict[str, Any]:
    return {"source": "cross-encoder/ms-marco-MiniLM-L6-v2"}


def _speech(gpu_gib: float) -> dict[str, Any]:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return {"source": "rhasspy/piper-voices", "engine": {"voices": [voice]}}


_BY_TASK: dict[str, Any] = {
    "text": _text,
    "whisper": _whisper,
    "image": _image,
    "embed": _embed,
    "rerank": _rerank,
    "speech": _speech,
}

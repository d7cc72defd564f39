"""What an engine's own settings leave of guidance, pruning and each job's say in speculative decoding."""

from typing import Any

from stoker_schemas.codec import Json
from stoker_workers.engine.drafts import DRAFT_OPTIONS, reports_confidence


def ruled_out(config: Any) -> dict[str, str]:
    """The options that an engine with this `VllmConfig` cannot honour, each with the reason."""
    reasons = _for_drafts(config)
    if config.model_config.uses_mrope:
        reasons["pruning_ratio"] = "This model places visual tokens on a grid, which needs them all."
    if config.compilation_config.cudagraph_mm_encoder:
        reasons["pruning_ratio"] = "This model's vision encoder runs as a CUDA graph, which cannot prune."
    if config.scheduler_config.max_num_seqs < 2:
        reasons["guidance_scale"] = "It takes two rows, and this model's engine.max_num_seqs is 1."
    if not str(config.scheduler_config.scheduler_cls).startswith("stoker_workers."):
        reasons |= dict.fromkeys(("guidance_scale", *DRAFT_OPTIONS), "This model runs on a scheduler of its own.")
    if not config.parallel_config.worker_cls.startswith("stoker_workers."):
        reasons |= dict.fromkeys(
            ("pruning_ratio", *DRAFT_OPTIONS[1:]), "This model has an engine.worker_cls of its own."
        )
    return reasons


def draft_limits(config: Any) -> Json:
    """Fields of `ModelLimits`."""
    if not (speculation := config.speculative_config):
        return {}
    sizes = [speculation.prompt_lookup_min, speculation.prompt_lookup_max] if _looks_up(config) else None
    return {"max_assistant_tokens": speculation.num_speculative_tokens, "ngram_sizes": sizes}


def _for_drafts(config: Any) -> dict[str, str]:
    if not config.speculative_config:
        return dict.fromkeys(DRAFT_OPTIONS, "This model has no engine.speculative_config.")
    reasons = {}
    if not _looks_up(config):
        reasons["max_ngram_size"] = 'This model\'s speculative_config does not have the method "ngram".'
    if not reports_confidence(config):
        reasons["assistant_confidence_threshold"] = (
            "It needs a draft model, with engine.async_scheduling off. On a GPU, also set VLLM_USE_V2_MODEL_RUNNER=0."
        )
    return reasons


def _looks_up(config: Any) -> bool:
    method = config.speculative_config.method
    return bool(method == "ngram" or (method == "ngram_gpu" and config.use_v2_model_runner))

"""The settings of a model that can load code. They come only from the config file, so an admin's key is no shell."""

from stoker_schemas.base import suggestion
from stoker_schemas.codec import Json
from stoker_schemas.errors import Code, refused
from stoker_schemas.model_config import ModelConfig

_IMPORT_PATHS = ("runner", "logits_processors", "stopping_rules", "output_parsers")
# A list of what is allowed, since each release of vLLM has more arguments that name a class.
PLAIN_VLLM_ARGUMENTS = (
    "async_scheduling",
    "block_size",
    "cpu_offload_gb",
    "data_parallel_size",
    "disable_sliding_window",
    "dtype",
    "enable_chunked_prefill",
    "enable_expert_parallel",
    "enable_lora",
    "enable_prefix_caching",
    "enforce_eager",
    "gpu_memory_utilization",
    "kv_cache_dtype",
    "kv_cache_memory_bytes",
    "limit_mm_per_prompt",
    "max_cpu_loras",
    "max_logprobs",
    "max_lora_rank",
    "max_loras",
    "max_model_len",
    "max_num_batched_tokens",
    "max_num_seqs",
    "num_gpu_blocks_override",
    "pipeline_parallel_size",
    "quantization",
    "seed",
    "tensor_parallel_size",
)
_PLAIN_VALUES = {
    "load_format": ("auto", "safetensors", "mistral", "dummy"),
    "config_format": ("auto", "hf", "mistral"),
    "tokenizer_mode": ("auto", "hf", "slow", "mistral"),
    "trust_remote_code": (False,),
}


def file_only(config: ModelConfig) -> Json:
    """Those that this model has, by dotted name."""
    found = {name: getattr(config, name) for name in _IMPORT_PATHS if getattr(config, name)}
    if config.runs_own_code or config.engine.get("trust_remote_code"):
        # What code that runs, and what it does with its arguments, follows from these.
        found |= {"task": config.task, "source": config.source, "revision": config.revision}
        return found | {f"engine.{key}": value for key, value in config.engine.items()}
    if config.spec.uses_vllm:
        plain = (*PLAIN_VLLM_ARGUMENTS, *config.spec.engine_keys)
        for key, value in config.engine.items():
            if key not in plain and value not in _PLAIN_VALUES.get(key, ()):
                found[f"engine.{key}"] = value
    return found


def check_file_only(changed: ModelConfig, in_file: ModelConfig | None) -> None:
    """Raises `Failure` unless they are the same in both."""
    wanted, allowed = file_only(changed), file_only(in_file) if in_file else {}
    for name in ("runner", "engine.trust_remote_code", *wanted, *allowed):
        if wanted.get(name) != allowed.get(name):
            hint = ""
            if name.startswith("engine.") and (key := name.removeprefix("engine.")) not in PLAIN_VLLM_ARGUMENTS:
                hint = suggestion(key, PLAIN_VLLM_ARGUMENTS)
            reason = "For this model it could load code, so it comes only from the config file."
            raise refused(name, f"{reason}{hint}", Code.FORBIDDEN)

"""A job's options as llama.cpp takes them, and those that it cannot honour."""

from pydantic import Field

from stoker_schemas.base import Request
from stoker_schemas.codec import Json
from stoker_schemas.errors import Failure, refused_option, validated
from stoker_schemas.generation import GenerationInput
from stoker_workers.engine.drafts import DRAFT_OPTIONS
from stoker_workers.text.model import temperature_of

UNSUPPORTED = dict.fromkeys(
    (
        *("min_new_tokens", "min_length", "eos_token_id", "forced_bos_token_id", "forced_eos_token_id"),
        *("no_repeat_ngram_size", "bad_words", "bad_words_ids", "begin_suppress_tokens"),
        *("tfs_z", "penalize_newline", "watermark", "tools", "heal", "guidance_scale", "pruning_ratio"),
        *DRAFT_OPTIONS,
    ),
    "This model is a GGUF file, and Stoker has no way to do that on llama.cpp's server.",
) | dict.fromkeys(
    ("logprobs", "prompt_logprobs", "best_of"),
    "This model is a GGUF file, and llama.cpp's server does not stream every token's log-probability.",
)

# In the order in which Stoker applies them on vLLM. The server's own has the temperature last.
_SAMPLERS = ("penalties", "dry", "temperature", "top_n_sigma", "top_k", "top_p", "min_p", "typ_p", "xtc")
_SAME_NAME = ("top_k", "top_p", "min_p", "typical_p", "mirostat", "mirostat_tau", "mirostat_eta")
# Its defaults would cut the distribution.
_NO_CUTS = {"top_k": 0, "top_p": 1, "min_p": 0}
# With only a temperature of 0, it would still take the softmax of the whole vocabulary.
_GREEDY = {"samplers": ("penalties", "dry", "top_k"), "top_k": 1, "temperature": 0}


class LlamaSamplers(Request):
    """Those that only llama.cpp has, under its names. A job gives them as `extra.llama`."""

    dry_multiplier: float | None = Field(None, ge=0, le=100)
    dry_base: float | None = Field(None, ge=1, le=100)
    dry_allowed_length: int | None = Field(None, ge=0, le=1024)
    dry_penalty_last_n: int | None = Field(None, ge=-1, le=2**20)
    xtc_probability: float | None = Field(None, ge=0, le=1)
    xtc_threshold: float | None = Field(None, ge=0, le=1)
    top_n_sigma: float | None = Field(None, gt=0, le=100)
    dynatemp_range: float | None = Field(None, ge=0, le=2)
    dynatemp_exponent: float | None = Field(None, gt=0, le=100)


def options_of(job_input: GenerationInput, context: int, has_plugins: bool) -> Json:
    """Raises `Failure` for a bad `extra`."""
    window = job_input.repeat_last_n
    options: Json = _GREEDY | {
        "repeat_penalty": job_input.repetition_penalty,
        "repeat_last_n": context if window < 0 else min(window, context),
        "frequency_penalty": job_input.frequency_penalty,
        "presence_penalty": job_input.presence_penalty,
        "ignore_eos": job_input.ignore_eos,
        "logit_bias": [
            *([int(token), bias] for token, bias in job_input.logit_bias.items()),
            *([token, False] for token in job_input.suppress_tokens),
        ],
    }
    own = _own_samplers(job_input, has_plugins)
    if job_input.sampled:
        options |= _NO_CUTS | {"samplers": _SAMPLERS}
        options |= {"temperature": temperature_of(job_input), "min_keep": job_input.min_tokens_to_keep}
        options |= {name: getattr(job_input, name) for name in _SAME_NAME if job_input.uses(name)}
    if job_input.sampled and job_input.mirostat:
        for name in filter(job_input.uses, ("repetition_penalty", "frequency_penalty", "presence_penalty", "extra")):
            raise refused_option(name, "llama.cpp leaves every other sampler out when mirostat is on.")
    if not job_input.sampled:
        for name in (name for name in own if not name.startswith("dry_")):
            raise refused_option(f"extra.llama.{name}", "Has no effect on greedy decoding. Turn sampling on.")
    return options | own


def _own_samplers(job_input: GenerationInput, has_plugins: bool) -> Json:
    if not has_plugins and (unread := job_input.extra.keys() - {"llama"}):
        raise refused_option(f"extra.{min(unread)}", "This model reads only extra.llama.")
    try:
        return validated(LlamaSamplers, job_input.extra.get("llama", {})).model_dump(exclude_none=True)
    except Failure as failure:
        raise refused_option("extra.llama", failure.message) from None

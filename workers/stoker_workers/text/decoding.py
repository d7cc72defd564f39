"""Divides a job's options between vLLM's own sampling parameters and our rules."""

from typing import Any

from stoker_schemas.codec import Json, dumps
from stoker_schemas.generation import GenerationInput
from stoker_workers.engine.drafts import DRAFT_OPTIONS, DRAFTS_ARG
from stoker_workers.engine.sampling import exact_params
from stoker_workers.text.detokenizer import ending_tokens
from stoker_workers.text.model import Prompt, TextModel, temperature_of
from stoker_workers.text.rules.rows import EXTRA_ARG

_PENALTIES = ("repetition_penalty", "frequency_penalty", "presence_penalty")
_TOKEN_RULES = (
    "no_repeat_ngram_size",
    "suppress_tokens",
    "begin_suppress_tokens",
    "forced_bos_token_id",
    "forced_eos_token_id",
)
_CUTS = ("top_k", "top_p", "min_p")
_OUR_CUTS = ("tfs_z", "typical_p", "mirostat")
_TUNING = ("min_tokens_to_keep", "mirostat_tau", "mirostat_eta")
# The other rules treat the prompt and the output alike.
_STATEFUL = {"mirostat", "processors", "begin_suppress_tokens", "forced_bos_token_id", "healed", "negative_prompt"}


def ruled_out(speculates: bool, has_rules: bool) -> dict[str, str]:
    """The options that an engine in this mode cannot honour, each with the reason."""
    names = ["min_p", "logit_bias", "mirostat", "guidance_scale"] if speculates else []
    if not has_rules:
        names += [
            *_TOKEN_RULES,
            *_OUR_CUTS,
            "bad_words",
            "bad_words_ids",
            "repeat_last_n",
            "penalize_newline",
            "watermark",
            "heal",
        ]
    return dict.fromkeys(names, "This model's engine uses speculative decoding, which rules it out.")


def _beyond_the_vocabulary(prompt: Prompt, vocab_size: int | None) -> bool:
    """Some models give images such ids. vLLM's penalties would count them outside the job's row of their table."""
    return bool(prompt.images and vocab_size and max(prompt.ids) >= vocab_size)


class Decoding:
    def __init__(
        self, model: TextModel, job_input: GenerationInput, prompt: Prompt, structure: str | None, processors: list[str]
    ) -> None:
        self._input, self._prompt, self._structure = job_input, prompt, structure
        self._endings = list(ending_tokens(job_input, model.vocabulary))
        self._way_out = [*self._endings, *model.vocabulary.eos, 0][0]

        def used(*names: str) -> Json:
            return {name: getattr(job_input, name) for name in names if job_input.uses(name)}

        ours: Json = {}
        biases = job_input.logit_bias.items()
        theirs = {
            "temperature": 0,
            # It is added before guidance, which multiplies it.
            "logit_bias": {int(token): bias / job_input.guidance_scale for token, bias in biases} or None,
        }
        if job_input.sampled:
            draw = {"temperature": temperature_of(job_input), **used(*_CUTS)}
            if job_input.top_k:
                draw["top_k"] = min(job_input.top_k, model.limits.vocab_size or 0)
            # vLLM applies min_p before top_p, and transformers after it.
            if used(*_OUR_CUTS) or draw.keys() >= {"min_p", "top_p"}:
                ours, draw = draw | used(*_OUR_CUTS, *_TUNING), {"temperature": 1.0}
            theirs |= draw
        if job_input.watermark:
            ours["watermark_key"] = model.watermark_key
        if prompt.negative:
            ours |= {"guidance_scale": job_input.guidance_scale, "negative_prompt": prompt.negative}
        if processors:
            ours |= {"processors": processors, "extra": dumps(job_input.extra)}
        ours |= used("repeat_last_n")
        if not job_input.penalize_newline:
            ours["unpenalized"] = model.vocabulary.newline
        # vLLM applies its penalties after our rules on a CPU, and before them on a GPU. For the above, that matters.
        penalize_here = ours or (model.has_rules and _beyond_the_vocabulary(prompt, model.limits.vocab_size))
        (ours if penalize_here else theirs).update(used(*_PENALTIES))
        ours |= used(*_TOKEN_RULES)
        if prompt.healing.tokens:
            ours |= {"healed": prompt.healing.tokens, "heal_choices": prompt.healing.choices}
        if job_input.bad_words or job_input.bad_words_ids:
            ours["bad_sequences"] = model.vocabulary.bad_sequences(job_input, model.limits.vocab_size)
        self._ours, self._theirs, self._drafting = ours, theirs, used(*DRAFT_OPTIONS)
        counts_output = job_input.frequency_penalty or job_input.presence_penalty
        self.reads_output = bool(ours.keys() & _STATEFUL or structure or counts_output)
        """Moving earlier output into the prompt would change what comes next."""

    def params(self, request_id: str, index: int, replay: list[int], in_prompt: int, **detail: int | None) -> Any:
        """For output `index`, whose earlier tokens are to be replayed, or have been added to the prompt."""
        most = self._prompt.most - in_prompt
        # The engine's seeds are signed 64-bit numbers.
        seed = {"seed": ((self._input.seed or 0) + index) % 2**63} if self._input.sampled else {}
        rules = {"request_id": request_id, "most": most, "way_out": self._way_out, "replay": replay}
        extra = {EXTRA_ARG: rules | seed | self._ours} if self._ours or replay else {}
        if self._drafting:
            extra[DRAFTS_ARG] = self._drafting
        return exact_params(
            max_tokens=most,
            min_tokens=max(0, self._prompt.least - in_prompt),
            stop_token_ids=self._endings,
            structural_tag=self._structure,
            extra_args=extra or None,
            **self._theirs | seed | detail,
        )

"""A checkpoint's own token rules. BART writes nonsense without its first token, and Marian may write its padding."""

from typing import Any, TypeVar

from stoker_schemas.codec import Json
from stoker_schemas.text import TextInput
from stoker_workers.text.vocabulary import as_ids

Input = TypeVar("Input", bound=TextInput)

_SAME_NAME = (
    "forced_bos_token_id",
    "bad_words_ids",
    "suppress_tokens",
    "begin_suppress_tokens",
    "no_repeat_ngram_size",
    "repetition_penalty",
    "length_penalty",
)
_STOP_CRITERIA = {True: "early", "never": "never"}


def with_defaults(job_input: Input, checkpoint: Any) -> Input:
    """`checkpoint` is its `GenerationConfig`. What the job sets itself stays."""
    values: Json = {name: getattr(checkpoint, name, None) for name in _SAME_NAME}
    values["stop_criteria"] = _STOP_CRITERIA.get(checkpoint.early_stopping)
    if (last := checkpoint.forced_eos_token_id) is not None and not job_input.ignore_eos:
        values["forced_eos_token_id"] = as_ids(last)
    unset = type(job_input).model_fields.keys() - job_input.model_fields_set
    return job_input.model_copy(update={name: values[name] for name in unset if values.get(name) is not None})


def new_token_range(job_input: TextInput, checkpoint: Any, start: int, context: int) -> tuple[int, int]:
    """The fewest and the most tokens after the decoder's first `start`. The checkpoint's lengths are defaults."""
    least, most = job_input.new_token_range(start, context)
    if not (job_input.max_new_tokens or job_input.max_length or job_input.fill_context):
        own = checkpoint.max_new_tokens or (checkpoint.max_length or 0) - start
        most = min(context - start, max(own, least)) if own > 0 else most
    if job_input.min_new_tokens is None and job_input.min_length is None:
        least = min(most, checkpoint.min_new_tokens or max(0, (checkpoint.min_length or 0) - start))
    return least, most

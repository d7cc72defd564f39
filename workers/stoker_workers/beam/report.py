"""What a `beam` job does on any engine: it plans its search, and reports the beams."""

import dataclasses
import time

from stoker_schemas.beam import BeamInput
from stoker_schemas.codec import Json, well_formed
from stoker_schemas.errors import Code, Failure
from stoker_workers.beam.plan import Plan
from stoker_workers.beam.search import Search
from stoker_workers.runner import Work
from stoker_workers.text.detokenizer import ending_tokens
from stoker_workers.text.model import Prompt
from stoker_workers.text.vocabulary import BaseVocabulary

# A report holds every beam whole, so a search with more tokens than this does not report each step.
_TOKENS_IN_EVERY_REPORT = 4096
_REPORTED_TOKENS_PER_SECOND = 50_000


def plan_settings(job_input: BeamInput, prompt: Prompt, vocabulary: BaseVocabulary, vocab_size: int | None) -> Json:
    """The fields of the job's `Plan`, all but its prompt."""
    return job_input.model_dump(include={field.name for field in dataclasses.fields(Plan)} - {"prompt"}) | {
        "vocab_size": vocab_size,
        "most": prompt.most,
        "least": prompt.least,
        "endings": ending_tokens(job_input, vocabulary),
        # No text holds a lone surrogate, and none can be sent to the engine.
        "stop": [stop for stop in job_input.stop if stop == well_formed(stop)],
        "bad_sequences": vocabulary.bad_sequences(job_input, vocab_size),
        "healed": prompt.healing.tokens,
        "healed_characters": prompt.healing.characters,
        "heal_choices": prompt.healing.choices,
    }


def dead_end() -> Failure:
    return Failure(Code.INVALID_INPUT, "input: The token rules leave no beam a token to go on with.", "input")


class Reporter:
    def __init__(self, work: Work, job_input: BeamInput, prompt: Prompt, mirror: Search) -> None:
        """`mirror` is a copy of the engine's search, which only ever takes its states."""
        self._work, self._input, self._prompt, self._mirror = work, job_input, prompt, mirror
        self.cached_tokens = 0
        self._due = 0.0

    def advance(self, checkpoint: Json) -> None:
        """`checkpoint` holds the search's state."""
        mirror = self._mirror
        mirror.restore(checkpoint)
        if mirror.wanted and time.monotonic() < self._due:
            self._work.alive()
            return
        if (tokens := self._input.num_beams * mirror.steps) > _TOKENS_IN_EVERY_REPORT:
            self._due = time.monotonic() + tokens / _REPORTED_TOKENS_PER_SECOND
        shown = self._input.num_beams if mirror.wanted else self._input.num_return_sequences
        self._work.report(self._progress(shown), checkpoint)

    def stop(self) -> None:
        if self._mirror.steps:
            self._work.report(self._progress(self._input.num_return_sequences))

    def _progress(self, count: int) -> Json:
        search, plan = self._mirror, self._mirror.plan
        beams: list[Json] = [
            {
                "text": search.spelling.text(beam),
                "token_ids": list(beam.tokens),
                "finish_reason": beam.finish_reason,
                "score": plan.score(beam),
                "logprob": beam.logprob,
            }
            for beam in search.best(count)
        ]
        written = sum(len(beam["token_ids"]) for beam in beams)
        usage = {"prompt_tokens": self._prompt.length, "output_tokens": written, "cached_tokens": self.cached_tokens}
        progress = {"done": search.steps, "total": plan.most, "unit": "tokens"}
        return {"progress": progress, "beams": beams, "result": {"usage": usage}}

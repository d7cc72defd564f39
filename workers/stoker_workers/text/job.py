"""One `generation` job, on any text engine: it turns each output's tokens into deltas, scores and warnings."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from typing import Any, NamedTuple, Protocol

from stoker_schemas.codec import Json
from stoker_schemas.declarations import tokens_cached
from stoker_schemas.errors import Code, Failure, refused_option
from stoker_schemas.events import fold
from stoker_schemas.generation import GenerationInput
from stoker_workers.engine.together import together
from stoker_workers.json_schema.process import SchemaProcess
from stoker_workers.runner import Work
from stoker_workers.text.adapters import Adapter
from stoker_workers.text.deltas import DeltaBuilder
from stoker_workers.text.detokenizer import Detokenizer, ending_tokens
from stoker_workers.text.model import Prompt, adapter_checkpoint
from stoker_workers.text.parsing import Parsing
from stoker_workers.text.plugins import Plugins
from stoker_workers.text.schema_checks import SchemaChecks
from stoker_workers.text.vocabulary import BaseVocabulary

# JSON has no infinity.
_LEAST_LOGPROB = -9999.0
_DRAFT_COUNTS = ("draft_tokens", "accepted_draft_tokens")

Scores = dict[int, Any]
"""The chosen token and its alternatives at one position. Each value has a `logprob`."""


class Step(NamedTuple):
    token_ids: Sequence[int]
    """Empty while the engine goes through an earlier attempt's tokens."""
    logprobs: list[Scores] | None = None
    prompt_logprobs: list[Scores] | None = None
    finish_reason: str | None = None
    """The engine's, once it has no more."""
    cached_tokens: int = 0
    """How much of the request's prompt the engine did not have to read."""
    drafts: tuple[int, int] | None = None
    """With speculative decoding, how many tokens the request has had guessed so far, and how many were right."""


class Sampler(Protocol):
    """What an engine does for one job."""

    has_structure: bool

    @property
    def cannot_resume(self) -> str | None:
        """Why the job would have to start over, if so."""

    def steps(
        self, index: int, earlier: list[int], logprobs: int | None, prompt_logprobs: int | None
    ) -> AsyncGenerator[Step, None]:
        """The tokens of output `index` that follow `earlier`. Closing it ends the engine's request."""


class GenerationJob:
    def __init__(
        self,
        work: Work,
        sampler: Sampler,
        *,
        prompt: Prompt,
        vocabulary: BaseVocabulary,
        plugins: Plugins,
        adapter: Adapter | None,
        parsing: Parsing | None = None,
        schemas: SchemaProcess | None = None,
    ) -> None:
        job_input = work.input
        assert isinstance(job_input, GenerationInput)
        self._work, self._input, self._sampler = work, job_input, sampler
        self._prompt, self._vocabulary, self._plugins, self._parsing = prompt, vocabulary, plugins, parsing
        self._structured = sampler.has_structure
        self._checks = SchemaChecks(schemas, job_input, work.alive) if schemas and self._structured else None
        self._ranked = job_input.uses("best_of")
        self._candidates: Json = {}
        """With `best_of`, the result that nobody sees yet."""
        self._scores = [0.0] * job_input.sequences
        self._warnings: dict[int, dict[str, str]] = {}
        self._checkpoint = adapter_checkpoint(adapter, work) or None
        self._spellers: dict[int, Callable[[int], str]] = {}
        self._written = 0
        self._cached: int | None = None
        self._drafts: dict[int | None, tuple[int, int]] = {}
        """For each output's request, and under None, for earlier attempts."""
        self._total = job_input.sequences * prompt.most
        self._seed = job_input.seed if job_input.sampled else None

    async def run(self) -> Json | None:
        earlier = self._earlier_outputs()
        self._written = sum(len(output["token_ids"]) for output in earlier)
        if earlier:
            self._cached = tokens_cached(self._work.result)
            if _DRAFT_COUNTS[0] in (usage := (self._work.result or {}).get("usage", {})):
                self._drafts[None] = usage[_DRAFT_COUNTS[0]], usage[_DRAFT_COUNTS[1]]
        outputs = [*earlier, *[{"token_ids": []}] * (self._input.sequences - len(earlier))]
        await together([self._write(index, o) for index, o in enumerate(outputs) if not o.get("finish_reason")])
        return self._best() if self._ranked else None

    def _earlier_outputs(self) -> list[Json]:
        work = self._work
        if self._ranked:
            # Nothing was shown, and drawing again from the same seeds takes no longer than a replay would.
            return []
        if work.result and self._sampler.cannot_resume:
            work.start_over(self._sampler.cannot_resume)
        return list((work.result or {}).get("outputs", []))

    async def _write(self, index: int, output: Json) -> None:
        job_input = self._input
        builder, earlier = self._delta_builder(index, output), list(output["token_ids"])
        if earlier:
            builder.feed(earlier)
        if job_input.logprobs is not None:
            self._spellers[index] = self._vocabulary.speller(earlier)
        # The prompt's scores are reported with the first token of the first output.
        scores_prompt = job_input.prompt_logprobs is not None and not index and not earlier
        steps = self._sampler.steps(
            index,
            earlier,
            logprobs=(job_input.logprobs or 0) if self._ranked else job_input.logprobs,
            prompt_logprobs=job_input.prompt_logprobs if scores_prompt else None,
        )
        async with aclosing(steps):
            while not builder.detokenizer.finish_reason:
                step = await anext(steps)
                if step.finish_reason == "error":
                    raise self._ended_early(step.finish_reason)
                if step.drafts:
                    self._drafts[index] = step.drafts
                if step.token_ids:
                    # Later outputs find the first one's prompt in the cache, which saves the job nothing.
                    self._cached = step.cached_tokens if self._cached is None else self._cached
                    more = {"prompt_tokens": self._scored_prompt(step.prompt_logprobs)} if scores_prompt else None
                    delta = builder.feed(step.token_ids)
                    # Before the last delta, since a job that resumes does not look at a finished output again.
                    if delta["finish_reason"]:
                        await self._note_flaws(builder, delta)
                    self._report(delta, step.logprobs, more)
                    scores_prompt = False
                else:
                    self._work.alive()
                if step.finish_reason and not builder.detokenizer.finish_reason:
                    raise self._ended_early(step.finish_reason)

    def _delta_builder(self, index: int, output: Json) -> DeltaBuilder:
        job_input, vocabulary, parsing, prompt = self._input, self._vocabulary, self._parsing, self._prompt
        echo = ""
        if job_input.echo:
            as_given = None if job_input.templated or job_input.truncate else job_input.prompt
            ids = prompt.source or prompt.ids + prompt.healing.tokens
            echo = as_given or vocabulary.backend.decode(ids, job_input.skip_special_tokens)
        if parsing:
            job_input = job_input.model_copy(update={"skip_special_tokens": parsing.skip_special_tokens})
        rules = self._plugins.stopping_rules(job_input.extra)
        detokenizer = Detokenizer(job_input, vocabulary, prompt.ids, prompt.most, rules, prompt.healing.characters)
        splitter = parsing.splitter(output.get("tool_calls", [])) if parsing else None
        return DeltaBuilder(index, detokenizer, echo, splitter, self._plugins.output_parsers(job_input.extra))

    def _ended_early(self, reason: str) -> Failure:
        if reason == "error" and self._structured:
            why = "The output reached a point where no token fits both the structure and the job's other rules."
            return refused_option("structured" if self._input.structured else "tools", why)
        return Failure(Code.RUNNER_FAILED, f"The engine ended the output early: {reason}.")

    def _report(self, delta: Json, logprobs: list[Any] | None, more: Json | None) -> None:
        ids, alternatives = delta["token_ids"], self._input.logprobs
        if logprobs:
            steps = list(zip(ids, logprobs, strict=False))
            self._scores[delta["index"]] += sum(scores[token].logprob for token, scores in steps)
            if alternatives is not None:
                delta["tokens"] = [
                    self._scored(token, scores, alternatives) | {"text": self._spellers[delta["index"]](token)}
                    for token, scores in steps
                ]
        self._written += len(ids)
        progress = {"done": self._written, "total": self._total, "unit": "tokens"}
        usage = {"prompt_tokens": self._prompt.length, "output_tokens": self._written, "cached_tokens": self._cached}
        if self._drafts:
            usage |= zip(_DRAFT_COUNTS, map(sum, zip(*self._drafts.values(), strict=True)), strict=True)
        result = {"usage": usage, "seed": self._seed}
        update = {"progress": progress, "deltas": [delta], "result": result | more if more else result}
        if self._ranked:
            fold(self._candidates, update)
            update = {"progress": progress}
        self._work.report(update, self._checkpoint)

    async def _note_flaws(self, builder: DeltaBuilder, last: Json) -> None:
        flaws = self._warnings[last["index"]] = {}
        ended_itself = last["token_ids"][-1] in ending_tokens(self._input, self._vocabulary)
        demanded = self._input.structured or self._input.must_call
        if (self._structured or builder.calls) and not ended_itself:
            cause = "its maximum length" if last["finish_reason"] == "length" else "a stop string or rule"
            flaws["structure_cut_short"] = f"An output was ended by {cause}, so its structure may be incomplete."
        elif self._parsing and demanded and not (builder.text or builder.calls):
            flaws["structure_cut_short"] = "An output ended inside its reasoning, before its structure began."
        elif self._checks:
            flaws |= await self._checks.warnings(last["index"], builder.text, builder.calls)
            self._work.alive()
        for name, error in builder.parse_errors.items():
            flaws["output_not_parsed"] = f"Output parser {name!r} refused an output: {error}"
        if not self._ranked:
            self._warn_of(last["index"])

    def _warn_of(self, index: int) -> None:
        for code, message in self._warnings[index].items():
            self._work.warn(code, message)

    def _best(self) -> Json:
        outputs = self._candidates["outputs"]
        ranked = sorted(range(len(outputs)), key=lambda i: -self._scores[i] / len(outputs[i]["token_ids"]))
        best = ranked[: self._input.n]
        for index in best:
            self._warn_of(index)
        return self._candidates | {"outputs": [outputs[index] for index in best]}

    def _scored_prompt(self, logprobs: list[Any] | None) -> list[Json]:
        first, *rest = self._prompt.ids
        steps = zip(rest, (logprobs or [])[1:], strict=True)
        scored = [self._scored(token, scores, self._input.prompt_logprobs or 0) for token, scores in steps]
        spell = self._vocabulary.speller()
        return [token | {"text": spell(token["id"])} for token in [self._token(first, None) | {"top": []}, *scored]]

    def _scored(self, chosen: int, scores: dict[int, Any], alternatives: int) -> Json:
        logprobs = {token: max(_LEAST_LOGPROB, score.logprob) for token, score in scores.items()}
        best = sorted(logprobs, key=lambda token: -logprobs[token])[:alternatives]
        return self._token(chosen, logprobs[chosen]) | {"top": [self._token(token, logprobs[token]) for token in best]}

    def _token(self, token: int, logprob: float | None) -> Json:
        vocabulary = self._vocabulary
        return {
            "id": token,
            "text": vocabulary.text_of(token),
            "logprob": logprob,
            "special": token in vocabulary.special,
        }

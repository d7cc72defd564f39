"""The outputs of a `generation` job, as requests of the scheduler. The rules are those that run in vLLM."""

import random
from collections.abc import AsyncGenerator
from dataclasses import dataclass, fields
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stoker_schemas.codec import Json, dumps
from stoker_schemas.generation import GenerationInput
from stoker_workers.runner import Work
from stoker_workers.seq2seq.batch import Start
from stoker_workers.seq2seq.scheduler import Request, Scheduler
from stoker_workers.text.job import Scores, Step
from stoker_workers.text.model import Prompt, temperature_of
from stoker_workers.text.rules.chunks import HostChunk
from stoker_workers.text.rules.order import apply_rules
from stoker_workers.text.rules.rows import Row, Rules, Tokens
from stoker_workers.text.rules.tokens import NEVER

_NOT_AS_GIVEN = ("extra", "seed", "temperature", "negative_prompt")


class _Score(NamedTuple):
    logprob: float


def rules_for(job_input: GenerationInput) -> Json:
    """The fields of `Rules` that are the job's options of the same name."""
    names = (field.name for field in fields(Rules) if field.name not in _NOT_AS_GIVEN)
    rules = {name: getattr(job_input, name) for name in names if job_input.uses(name)}
    if job_input.sampled:
        rules["temperature"] = temperature_of(job_input)
    else:
        rules.pop("mirostat", None)
    return rules | {"extra": dumps(job_input.extra)}


@dataclass
class Sampler:
    scheduler: Scheduler
    work: Work
    job_input: GenerationInput
    prompt: Prompt
    endings: list[int]
    rules: Json
    has_structure: bool = False
    cannot_resume: None = None

    async def steps(
        self, index: int, earlier: list[int], logprobs: int | None, prompt_logprobs: int | None
    ) -> AsyncGenerator[Step, None]:
        # Mirostat's state comes only from going through them again.
        replay, read = (earlier, []) if "mirostat" in self.rules else ([], earlier)
        seed = (self.job_input.seed or 0) + index
        rules = Rules(f"{self.work.id}-{index}", self.prompt.most, replay=replay, seed=seed, **self.rules)
        request = _Output(self, rules, read, logprobs)
        async with self.scheduler.running(request):
            for _ in replay:
                await request.answer()
                yield Step([])
            while True:
                yield await request.answer()


class _Output(Request):
    def __init__(self, sampler: Sampler, rules: Rules, written: list[int], logprobs: int | None) -> None:
        prompt = sampler.prompt
        self._tokens = prompt.ids + written
        start = Start(prompt.source, [list(self._tokens)])
        super().__init__(start, sampler.work.priority, most_rows=1, longest=len(prompt.ids) + prompt.most)
        self._prompt, self._endings, self._rules, self._logprobs = prompt, sampler.endings, rules, logprobs
        self._biases = {int(token): bias for token, bias in sampler.job_input.logit_bias.items()}

    @property
    def _written(self) -> int:
        return len(self._tokens) - len(self._prompt.ids)

    @classmethod
    def take(cls, requests: list["_Output"], logits: Tensor) -> list[Step]:
        scores = logits[[request.rows[0] for request in requests]]
        for request, line in zip(requests, scores, strict=True):
            request._adjust(line)
        rows = [Row(at, one._rules, len(one._tokens), one._written, one._tokens[-1]) for at, one in enumerate(requests)]

        def recent(at: int, count: int) -> Tokens:
            return np.array(requests[at]._tokens[-count:], np.int32)

        apply_rules(scores, rows, partial(HostChunk, device=scores.device, read=recent))
        best = scores.argmax(1).tolist()
        return [
            request._write(request._draw(line) if request._rules.temperature else token, logits[request.rows[0]])
            for request, line, token in zip(requests, scores, best, strict=True)
        ]

    def _adjust(self, line: Tensor) -> None:
        if self._biases:
            line[list(self._biases)] += torch.tensor(list(self._biases.values()), device=line.device)
        if self._written < self._prompt.least:
            line[self._endings] = NEVER

    def _draw(self, line: Tensor) -> int:
        """Keyed by its position, so that a resumed output draws what it would have."""
        totals = line.double().softmax(0).cumsum(0)
        chance = random.Random(f"{self._rules.seed} {self._written}").random()
        return min(int((totals <= chance * totals[-1]).sum()), len(line) - 1)

    def _write(self, token: int, logits: Tensor) -> Step:
        self._tokens.append(token)
        is_over = token in self._endings or self._written == self._prompt.most
        self.following = [] if is_over else [(0, token)]
        return Step([token], None if self._logprobs is None else [self._scores(token, logits)])

    def _scores(self, token: int, logits: Tensor) -> Scores:
        logprobs = logits.log_softmax(0)
        tokens = [token, *logprobs.topk(min(self._logprobs or 0, len(logprobs))).indices.tolist()]
        return dict(zip(tokens, map(_Score, logprobs[tokens].tolist()), strict=True))

"""A `beam` job as one request of the scheduler, with a row for each beam."""

import asyncio

from torch import Tensor

from stoker_schemas.beam import BeamInput
from stoker_schemas.codec import Json
from stoker_workers.beam.plan import Plan
from stoker_workers.beam.report import Reporter, dead_end, plan_settings
from stoker_workers.beam.rules import Likeliest
from stoker_workers.beam.search import DeadEnd, Search
from stoker_workers.runner import Work
from stoker_workers.seq2seq.batch import Start
from stoker_workers.seq2seq.scheduler import Request, Scheduler
from stoker_workers.text.model import Prompt
from stoker_workers.text.rules.tokens import NEVER
from stoker_workers.text.vocabulary import BaseVocabulary


async def search(
    scheduler: Scheduler,
    work: Work,
    job_input: BeamInput,
    prompt: Prompt,
    *,
    vocabulary: BaseVocabulary,
    vocab_size: int,
    renormalizes: bool,
) -> None:
    """With `renormalizes`, as Marian asks, tokens that are never written take no share of the probability."""
    plan = Plan(prompt.ids, **plan_settings(job_input, prompt, vocabulary, vocab_size))
    own, mirror = (Search(plan, vocabulary.backend.decode, work.checkpoint) for _ in range(2))
    if not mirror.wanted:
        return
    never = [*plan.suppress_tokens, *(run[0] for run in plan.bad_sequences if len(run) == 1)]
    request = _Beams(own, prompt, work.priority, never if renormalizes else [])
    reporter = Reporter(work, job_input, prompt, mirror)
    try:
        async with scheduler.running(request):
            while mirror.wanted:
                reporter.advance(await request.answer())
    except asyncio.CancelledError:
        reporter.stop()
        raise


class _Beams(Request):
    def __init__(self, search: Search, prompt: Prompt, priority: int, never: list[int]) -> None:
        start = Start(prompt.source, [[*prompt.ids, *prefix] for prefix in search.wanted])
        super().__init__(start, priority, search.plan.num_beams, longest=len(prompt.ids) + prompt.most)
        self._search, self._never = search, never

    @classmethod
    def take(cls, requests: list["_Beams"], logits: Tensor) -> list[Json | Exception]:
        answers: list[Json | Exception] = []
        for request in requests:
            request.following = []
            try:
                answers.append(request._step(logits[request.rows.start : request.rows.stop]))
            except DeadEnd:
                answers.append(dead_end())
            except FloatingPointError as error:
                answers.append(error)
        return answers

    def _step(self, logits: Tensor) -> Json:
        search, steps = self._search, self._search.steps
        if self._never:
            logits[:, self._never] = NEVER
        logprobs, rows = logits.log_softmax(1), {prefix: row for row, prefix in enumerate(search.wanted)}
        # It may ask again for more of the same rows.
        while search.steps == steps:
            best = logprobs[[rows[prefix] for prefix in search.wanted]].topk(search.depth)
            answers = map(Likeliest, best.indices.cpu().numpy(), best.values.cpu().numpy())
            search.feed(dict(zip(search.wanted, answers, strict=True)))
        self.following = [(rows[prefix[:-1]], prefix[-1]) for prefix in search.wanted]
        return search.state()

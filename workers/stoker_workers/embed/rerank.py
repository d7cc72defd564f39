"""The runner for models with task `rerank`."""

import asyncio
import math
from collections.abc import Iterator

from stoker_schemas.codec import Json
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.errors import Code, Failure, refused_option
from stoker_schemas.facts import ModelFacts, ModelLimits
from stoker_schemas.rerank import RerankInput, too_long
from stoker_workers.embed.job import TEXTS_AT_ONCE
from stoker_workers.embed.pairs import Pair, PairEncoder
from stoker_workers.embed.pooling import PoolingRunner
from stoker_workers.engine.together import together
from stoker_workers.runner import Work
from stoker_workers.text.vocabulary import check_known, repaired

# Each pair repeats the query, so a job's pairs are not all held at once.
_PAIRS_AT_ONCE = 4 * TEXTS_AT_ONCE
_DOCUMENTS_A_REPORT = TEXTS_AT_ONCE
_CHARACTERS_PER_TOKEN = 32


class RerankRunner(PoolingRunner):
    async def load(self) -> ModelFacts:
        config = self.setup.config
        revision = await asyncio.to_thread(self._start)
        shape = self._engine.config.model_config.hf_config
        if "classify" not in await self._engine.llm.get_supported_tasks() or shape.num_labels != 1:
            raise ConfigError(f"{config.source} is no reranker: it does not give one score for a pair of texts.")
        has_token_types = getattr(shape, "type_vocab_size", 0) > 1
        self._pairs = PairEncoder(self._vocabulary.tokenizer, config.chat_template, self._context, has_token_types)
        self.setup.say("warming up")
        await self._score("warm-up", self._pairs.encode("a", ["a"])[0], "")
        self._limits = ModelLimits(context_length=self._context, chat_template=False)
        return ModelFacts(revision=revision, limits=self._limits, tokenizer=self._vocabulary.stored())

    async def run(self, work: Work) -> Json:
        job_input = work.input
        assert isinstance(job_input, RerankInput)
        query, *documents = repaired([job_input.query, *job_input.documents], work)
        # No more of it could fit, and it is read again for every document.
        if len(query) > (most := self._context * _CHARACTERS_PER_TOKEN):
            if not job_input.truncate:
                reason = f"Is far longer than the model's {self._context} tokens. Shorten it, or set truncate."
                raise refused_option("query", reason, Code.CONTEXT_EXCEEDED)
            query = query[:most]
        earlier = work.checkpoint or {"scores": [None] * len(documents), "tokens": 0}
        scores: list[float | None] = list(earlier["scores"])
        usage = {"prompt_tokens": earlier["tokens"], "output_tokens": 0}
        left = [index for index, score in enumerate(scores) if score is None]
        done = len(documents) - len(left)

        async def score_some(waiting: Iterator[tuple[int, Pair]]) -> None:
            nonlocal done
            for index, pair in waiting:
                scores[index] = await self._score(f"{work.id}-{index}", pair, work.tenant)
                usage["prompt_tokens"] += len(pair.ids)
                done += 1
                if done % _DOCUMENTS_A_REPORT == 0 or done == len(documents):
                    progress = {"done": done, "total": len(documents), "unit": "documents"}
                    checkpoint = {"scores": list(scores), "tokens": usage["prompt_tokens"]}
                    work.report({"progress": progress, "result": {"usage": dict(usage)}}, checkpoint)

        for start in range(0, len(left), _PAIRS_AT_ONCE):
            chosen = {index: documents[index] for index in left[start : start + _PAIRS_AT_ONCE]}
            waiting = zip(chosen, await self._fitted(query, chosen, job_input.truncate, work), strict=True)
            await together([score_some(waiting) for _ in range(min(len(chosen), TEXTS_AT_ONCE))])
        best = sorted(range(len(scores)), key=lambda index: -(scores[index] or 0))[: job_input.top_n]
        return {"results": [{"index": index, "score": scores[index]} for index in best], "usage": usage}

    async def _fitted(self, query: str, documents: dict[int, str], truncate: bool, work: Work) -> list[Pair]:
        if self._lower_case:
            query, documents = query.lower(), {index: text.lower() for index, text in documents.items()}
        pairs = await asyncio.to_thread(self._pairs.encode, query, list(documents.values()))
        for at, index in enumerate(documents):
            if truncate and len(pairs[at].ids) > self._context:
                pairs[at] = await asyncio.to_thread(self._pairs.cut, query, documents[index])
                work.warn("text_truncated", f"Pairs were cut to the model's {self._context} tokens.")
            if len(pairs[at].ids) > self._context:
                raise too_long(index, self._context)
            check_known(pairs[at].ids, self._vocab_size, f"documents.{index}")
        return pairs

    async def _score(self, request_id: str, pair: Pair, tenant: str) -> float:
        types = None if pair.document_start is None else {"compressed_token_type_ids": pair.document_start}
        score = float(await self._pool(request_id, pair.ids, tenant, task="classify", extra_kwargs=types))
        if not math.isfinite(score):
            raise Failure(Code.RUNNER_FAILED, "The score is not finite. Try a wider engine.dtype for the model.")
        return score

"""OpenAI's plain completions."""

from collections import Counter
from collections.abc import Iterable

from stoker_api.dialects.lookups import Lookups
from stoker_api.dialects.openai.base import FINISH_REASONS, TextCall
from stoker_schemas.codec import Json
from stoker_schemas.errors import refused
from stoker_schemas.openai import MAX_PROMPTS, CompletionRequest
from stoker_store.jobs.rows import JobRow

_DEFAULT_TOKENS = 16


class Completions(TextCall):
    names = {
        "max_new_tokens": "max_tokens",
        "min_new_tokens": "min_tokens",
        "token_ids": "prompt",
        "prompt_logprobs": "logprobs",
    }
    id_prefix, objects = "cmpl", ("text_completion", "text_completion")

    def __init__(self, request: CompletionRequest) -> None:
        super().__init__(request)
        sent = request.prompt
        prompts = [sent] if isinstance(sent, str) or isinstance(sent[0], int) else sent
        if len(prompts) > MAX_PROMPTS:
            raise refused("prompt", f"May hold {MAX_PROMPTS} prompts (got {len(prompts)}).")
        logprobs = None if request.logprobs is False else request.logprobs
        # To score a prompt, the engine has to write one token, which is then left out.
        self._only_scores = request.max_tokens == 0 and request.echo and logprobs is not None and not request.stream
        has_own_length = request.options.get("max_length") or request.options.get("fill_context")
        default_tokens = None if has_own_length else _DEFAULT_TOKENS
        options = self.options | {
            "max_new_tokens": default_tokens if request.max_tokens is None else request.max_tokens + self._only_scores,
            "echo": request.echo or None,
            "logprobs": logprobs,
            "prompt_logprobs": logprobs if request.echo else None,
        }
        self.requests = [
            self.job_for(
                request, "generation", options | {"prompt" if isinstance(prompt, str) else "token_ids": prompt}
            )
            for prompt in prompts
        ]
        self._n = request.n
        self._scored = logprobs is not None
        self._offsets: Counter[int] = Counter()

    async def answer(self, jobs: list[Json], lookups: Lookups) -> Json:
        if self._only_scores:
            for job in jobs:
                _keep_only_prompt(job)
        results = enumerate(job["result"] for job in jobs)
        choices = [
            self._choice(nth, output | {"index": index}, result)
            for nth, result in results
            for index, output in enumerate(result["outputs"])
        ]
        return self.whole(jobs, choices)

    def frames(self, nth: int, row: JobRow, delta: Json, result: Json) -> Iterable[Json]:
        return self.chunks(row, self._choice(nth, delta, result), result)

    def _choice(self, nth: int, output: Json, result: Json) -> Json:
        index, reason = nth * self._n + output["index"], FINISH_REASONS.get(output.get("finish_reason", ""))
        choice = {"index": index, "text": output.get("text", ""), "logprobs": None, "finish_reason": reason}
        if self._scored:
            echoed = [] if index in self._offsets else result.get("prompt_tokens") or []
            choice["logprobs"] = self._logprobs(index, [*echoed, *output.get("tokens", [])], choice["text"])
        return choice

    def _logprobs(self, index: int, tokens: list[Json], text: str) -> Json:
        offsets, start = [], self._offsets[index]
        for token in tokens:
            offsets.append(offset := self._offsets[index])
            # The text may leave a special token out, as it does the one that many tokenizers put first.
            is_shown = not token["special"] or text.startswith(token["text"], offset - start)
            self._offsets[index] += len(token["text"]) if is_shown else 0
        return {
            "tokens": [token["text"] for token in tokens],
            "token_logprobs": [token["logprob"] for token in tokens],
            "top_logprobs": [
                None if token["logprob"] is None else {one["text"]: one["logprob"] for one in [*token["top"], token]}
                for token in tokens
            ],
            "text_offset": offsets,
        }


def _keep_only_prompt(job: Json) -> None:
    result = job["result"]
    text = job["input"].get("prompt") or "".join(token["text"] for token in result["prompt_tokens"])
    result["outputs"] = [{"text": text, "finish_reason": "length"}] * len(result["outputs"])
    result["usage"]["output_tokens"] = 0

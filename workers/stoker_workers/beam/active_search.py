"""One search inside the engine: the one-token requests that score its beams, and its reports to the job."""

import itertools
import time
from typing import Any

from vllm import SamplingParams
from vllm.v1.engine import EngineCoreOutput, FinishReason
from vllm.v1.request import Request

from stoker_workers.beam.blocks import Table
from stoker_workers.beam.plan import Prefix
from stoker_workers.beam.rules import Likeliest
from stoker_workers.beam.search import Search

_REPORT_SECONDS = 0.04
# A report holds every beam whole, so a large one is sent less often.
_REPORTED_TOKENS_PER_SECOND = 25_000


class ActiveSearch:
    def __init__(self, leader: Any, search: Search, keeps_ids: bool = False) -> None:
        """With `keeps_ids`, a beam's last child gets its request id."""
        self.leader, self.search = leader, search
        """The job's own request, which is never scheduled."""
        self.asked: dict[Any, Prefix] = {}
        """The requests that have not answered yet."""
        self.tables: dict[Prefix, Table] = {}
        """The blocks of those that have."""
        self.held = 0
        """At least as many blocks as it holds."""
        self.holding = True
        """False for the rest of a step in which it had to give its blocks up."""
        self.parent_ids: dict[str, str] = {}
        """For the requests of this step."""
        self._keeps_ids = keeps_ids
        self._ids: dict[Prefix, str] = {}
        self._cached_tokens: int | None = None
        self._answers: dict[Prefix, Likeliest] = {}
        self._hashes: dict[Prefix, list[Any]] = {}
        self._serials = itertools.count()
        self._reported_steps, self._report_at = search.steps, 0.0

    def ask(self) -> None:
        """Make a request for each prefix that the search wants scored."""
        leader, earlier = self.leader, self._hashes
        self._hashes = {prefix: known for prefix, known in earlier.items() if len(prefix) == self.search.steps}
        params = SamplingParams(max_tokens=1, temperature=0, detokenize=False, logprobs=self.search.depth)
        for prefix, request_id in self._name_requests().items():
            request = Request(
                request_id,
                [*leader.prompt_token_ids, *prefix],
                params,
                None,
                client_index=leader.client_index,
                arrival_time=leader.arrival_time,
                mm_features=leader.mm_features,
                lora_request=leader.lora_request,
                cache_salt=leader.cache_salt,
                priority=leader.priority,
            )
            # Given the hasher at birth, a request would hash its whole prompt again.
            request.block_hashes = list(earlier.get(prefix[:-1], leader.block_hashes))
            request._block_hasher = leader._block_hasher
            if self._cached_tokens is not None:
                request.prefill_stats = None
            request.update_block_hashes()
            # A copy, since vLLM goes on to hash the token that it chooses itself.
            self.asked[request], self._hashes[prefix] = prefix, list(request.block_hashes)

    def _name_requests(self) -> dict[Prefix, str]:
        wanted, ids = self.search.wanted, self._ids
        last_children = {prefix[:-1]: prefix for prefix in wanted if prefix}
        kept = {child: ids[parent] for parent, child in last_children.items() if parent in ids}
        names = {prefix: kept.get(prefix) or f"{self.leader.request_id}/{next(self._serials)}" for prefix in wanted}
        self.parent_ids = {names[prefix]: ids[prefix[:-1]] for prefix in wanted if prefix and prefix[:-1] in ids}
        # While some beams are asked again, deeper, the others of that step still have children to come.
        self._ids = {prefix: name for prefix, name in ids.items() if len(prefix) == self.search.steps}
        return names

    def answer(self, request: Any, output: Any) -> None:
        prefix, columns = self.asked.pop(request), slice(1, self.search.depth + 1)
        if (scores := output.new_logprobs) is None:
            raise RuntimeError(f"The engine ended a beam early: {output.finish_reason}.")
        if self._cached_tokens is None:
            self._cached_tokens = output.prefill_stats.num_cached_tokens if output.prefill_stats else 0
        # One that was preempted may have a second answer on the way.
        if self._keeps_ids and not request.num_preemptions:
            self._ids[prefix] = request.request_id
        # The first column is the token that the engine chose, and the likeliest follow it.
        self._answers[prefix] = Likeliest(scores.logprob_token_ids[0, columns], scores.logprobs[0, columns])
        if not self.asked:
            answers, self._answers = self._answers, {}
            self.search.feed(answers)

    def report(self) -> Any:
        """The search's state, if it is over or has moved on and a report is due."""
        search, now = self.search, time.monotonic()
        if search.wanted and (search.steps == self._reported_steps or now < self._report_at):
            return None
        wait = max(_REPORT_SECONDS, search.steps * search.plan.num_beams / _REPORTED_TOKENS_PER_SECOND)
        self._reported_steps, self._report_at = search.steps, now + wait
        finish_reason = None if search.wanted else FinishReason.STOP
        return _message(self.leader, finish_reason, state=search.state(), cached_tokens=self._cached_tokens)


def failure(leader: Any, error: Exception) -> Any:
    return _message(leader, FinishReason.ERROR, error=type(error).__name__, message=str(error))


def _message(leader: Any, finish_reason: Any, **content: Any) -> Any:
    # This is the one free-form field that vLLM passes on with every output, and of which it keeps the newest.
    return EngineCoreOutput(leader.request_id, [], finish_reason=finish_reason, kv_transfer_params=content)

"""vLLM's scheduler, with the step of each beam search run between two forward passes.

A beam is a request for one token. It starts with its parent's blocks, so it computes one position and joins the same
batch as everything else. Holding blocks is only ever a saving: a beam without them goes through the prefix cache.
"""

import functools
import logging
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, filterfalse
from typing import Any

from transformers import AutoTokenizer
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.request_queue import FCFSRequestQueue
from vllm.v1.engine import EngineCoreOutputs
from vllm.v1.request import RequestStatus

from stoker_workers.beam.active_search import ActiveSearch, failure
from stoker_workers.beam.blocks import Blocks, can_share
from stoker_workers.beam.plan import Plan
from stoker_workers.beam.search import DeadEnd, Search
from stoker_workers.beam.turns import Turns
from stoker_workers.text.draft_scheduler import DraftScheduler

log = logging.getLogger(__name__)

EXTRA_ARG = "stoker_search"


class BeamScheduler(DraftScheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._blocks = Blocks(self.kv_cache_manager) if can_share(self) else None
        self._continuations = self._make_continuations()
        self._searches: dict[str, ActiveSearch] = {}
        """Oldest first, by the id of the job's request."""
        self._beams: dict[str, tuple[ActiveSearch, Any]] = {}
        self._outputs: list[tuple[int, Any]] = []
        """Outputs for jobs, each with the client that it goes to."""
        self._turns = Turns(self)
        self._admits: Callable[[Any], bool] | None = None
        """Set in a step that is not open to all requests."""

    def add_request(self, request: Any) -> None:
        params = request.sampling_params
        if not (order := params and params.extra_args and params.extra_args.get(EXTRA_ARG)):
            super().add_request(request)
            return
        try:
            search = Search(Plan(request.prompt_token_ids, **order["plan"]), self._decode, order["state"])
            active = self._searches[request.request_id] = ActiveSearch(request, search, bool(self._continuations))
            self._start_step(active)
        except Exception as error:
            self._fail(request, error)

    def finish_requests(self, request_ids: str | Iterable[str] | None, finished_status: Any) -> Any:
        if request_ids is None:
            request_ids = [*self._searches, *self.requests]
        ids = [request_ids] if isinstance(request_ids, str) else list(request_ids)
        leaders = [self._end(self._searches[name]) for name in ids if name in self._searches]
        return leaders + super().finish_requests(ids, finished_status)

    def has_requests(self) -> bool:
        return bool(self._outputs or super().has_requests())

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        self._admits = self._turns.next([beam for _, beam in self._beams.values()]) if self._beams else None
        if self._admits:
            for request in filterfalse(self._admits, self.running):
                self.sit_out(request)
        batch = super().schedule(*args, **kwargs)
        if self._searches and any(map(self._has_turn, chain(self.waiting, self.kv_holding_waiting))):
            self._unblock(batch)
        if self._continuations:
            self._continuations.shorten(batch, ChainMap(*(active.parent_ids for active in self._searches.values())))
        return batch

    def update_from_output(self, *args: Any, **kwargs: Any) -> Any:
        by_client = super().update_from_output(*args, **kwargs)
        if self._searches:
            self._advance(by_client.values())
        while self._outputs:
            client, output = self._outputs.pop(0)
            by_client.setdefault(client, EngineCoreOutputs()).outputs.append(output)
        return by_client

    def _make_continuations(self) -> Any:
        # Drafts and later pipeline stages write to a row after its step.
        has_plain_rows = not self.num_spec_tokens and self.parallel_config.pipeline_parallel_size == 1
        if not (self.use_v2_model_runner and self._blocks and has_plain_rows):
            return None
        # Late, since it imports the model runner.
        from stoker_workers.beam.continuations import Continuations

        return Continuations(self.model_uses_mrope)

    def _has_turn(self, request: Any) -> bool:
        return not self._admits or self._admits(request)

    def _handle_blocked_waiting_request(self, request: Any) -> bool:
        return self._has_turn(request) and super()._handle_blocked_waiting_request(request)

    def _free_blocks(self, request: Any) -> None:
        if self._blocks and request.request_id in self._beams:
            active, _ = self._beams[request.request_id]
            if active.holding and (table := self._blocks.take(request)):
                active.tables[active.asked[request]] = table
                if self._continuations and not request.num_preemptions:
                    self._continuations.answered(request, table)
        super()._free_blocks(request)

    def _advance(self, batches: Iterable[Any]) -> None:
        answers: dict[ActiveSearch, list[tuple[Any, Any]]] = {}
        for batch in batches:
            outputs, batch.outputs = batch.outputs, []
            for output in outputs:
                if beam := self._beams.pop(output.request_id, None):
                    answers.setdefault(beam[0], []).append((beam[1], output))
                else:
                    batch.outputs.append(output)
        self._bound(answers)
        for active, answered in answers.items():
            try:
                self._step(active, answered)
            except Exception as error:
                # One search's trouble must not take the batch down with it.
                self._fail(active.leader, error)
        for batch in batches:
            if batch.scheduler_stats:
                batch.scheduler_stats.num_running_reqs += sum(map(len, answers.values()))

    def _step(self, active: ActiveSearch, answered: list[tuple[Any, Any]]) -> None:
        for request, output in answered:
            active.answer(request, output)
        if active.asked:
            return
        if report := active.report():
            self._outputs.append((active.leader.client_index, report))
        self._start_step(active) if active.search.wanted else self._end(active)

    def _start_step(self, active: ActiveSearch) -> None:
        active.ask()
        active.holding = True
        if self._blocks and active.tables:
            self._pass_blocks_on(active, self._blocks)
        for request in active.asked:
            self._beams[request.request_id] = active, request
            super().add_request(request)
        if not all(request.num_computed_tokens for request in active.asked):
            self._keep_places()

    def _pass_blocks_on(self, active: ActiveSearch, blocks: Blocks) -> None:
        """A beam's last child takes over its blocks, and the others fork them."""
        tables, steps = active.tables, active.search.steps
        children = Counter(prefix[:-1] for prefix in active.asked.values() if prefix)
        for prefix in list(tables):
            # While some beams are asked again, deeper, the others of that step keep their blocks.
            if not children[prefix] and (len(prefix) < steps or prefix in active.search.wanted):
                blocks.free(tables.pop(prefix))
        spare = blocks.spare(self.running)
        for request, prefix in active.asked.items():
            if (parent := prefix[:-1]) in tables:
                children[parent] -= 1
                if not children[parent]:
                    blocks.hand_over(tables.pop(parent), request)
                elif spare > 0:
                    blocks.fork(tables[parent], request)
                    spare -= 1

    def _bound(self, changed: Iterable[ActiveSearch]) -> None:
        """Searches hold no more than their allowance, and nothing that a running request needs. The youngest yield."""
        if not (blocks := self._blocks):
            return
        for active in changed:
            if active.holding:
                # Each beam of the next step may add a block.
                active.held = blocks.distinct(active.tables.values(), active.asked) + active.search.plan.num_beams
        holders = [active for active in self._searches.values() if active.held]
        while holders and (sum(f.held for f in holders) > blocks.allowance or blocks.spare(self.running) < 0):
            self._release(holders.pop())

    def _unblock(self, batch: Any) -> None:
        """A batch with room to spare left requests waiting, so a search that sits idle on blocks gives them up."""
        full = len(self.running) >= self.max_num_active_reqs
        if full or batch.total_num_scheduled_tokens >= self.max_num_scheduled_tokens:
            return
        for active in reversed(self._searches.values()):
            if active.held and all(request.status != RequestStatus.RUNNING for request in active.asked):
                self._release(active)
                return

    def _release(self, active: ActiveSearch) -> None:
        active.holding, active.held = False, 0
        if not (blocks := self._blocks):
            return
        while active.tables:
            blocks.free(active.tables.popitem()[1])
        if children := [r for r in active.asked if r.status == RequestStatus.WAITING and r.num_computed_tokens]:
            self.kv_holding_waiting.remove_requests(children)
            for request in children:
                blocks.take_back(request)
                self.waiting.add_request(request)
            self._keep_places()

    def _keep_places(self) -> None:
        """A beam waits in its search's place, or every step would queue behind all newer jobs."""
        if isinstance(self.waiting, FCFSRequestQueue):
            in_order = sorted(self.waiting, key=lambda request: request.arrival_time)
            self.waiting.clear()
            self.waiting.extend(in_order)

    def _end(self, active: ActiveSearch) -> Any:
        """End a search, however far it got, and return the job's request."""
        leader, unanswered = active.leader, [request.request_id for request in active.asked]
        del self._searches[leader.request_id]
        for name in unanswered:
            self._beams.pop(name, None)
        super().finish_requests(unanswered, RequestStatus.FINISHED_ABORTED)
        active.asked.clear()
        self._release(active)
        if self.finished_req_ids_dict is not None:
            self.finished_req_ids_dict[leader.client_index].add(leader.request_id)
        return leader

    def _fail(self, leader: Any, error: Exception) -> None:
        if not isinstance(error, DeadEnd):
            log.error("Search %s failed", leader.request_id, exc_info=error)
        if active := self._searches.get(leader.request_id):
            self._end(active)
        self._outputs.append((leader.client_index, failure(leader, error)))

    def _decode(self, tokens: Sequence[int], skip_special: bool) -> str:
        return str(self._tokenizer.decode(tokens, skip_special))

    @functools.cached_property
    def _tokenizer(self) -> Any:
        """Loaded by the first search that has to read its beams."""
        model = self.vllm_config.model_config
        # Mistral's own tokenizer, which a checkpoint with tekken.json would get, has no backend.
        tokenizer = AutoTokenizer.from_pretrained(
            model.model, trust_remote_code=model.trust_remote_code, mistral_format=False
        )
        return tokenizer.backend_tokenizer


class AsyncBeamScheduler(BeamScheduler, AsyncScheduler):
    """The same, where the next batch is scheduled while the last is still running, unless the last has beams.

    Their children would miss that batch, so a search would advance only every second step.
    """

    _awaited: Any = None

    def has_requests(self) -> bool:
        # Told that there are none, the engine waits for the running batch.
        return self._awaited is None and super().has_requests()

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        batch = super().schedule(*args, **kwargs)
        if self.pp_size == 1 and not self._beams.keys().isdisjoint(batch.num_scheduled_tokens):
            self._awaited = batch
        return batch

    def update_from_output(self, batch: Any, *args: Any, **kwargs: Any) -> Any:
        if batch is self._awaited:
            self._awaited = None
        return super().update_from_output(batch, *args, **kwargs)

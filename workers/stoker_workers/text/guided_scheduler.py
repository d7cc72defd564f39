"""Schedules classifier-free guidance inside vLLM's batch.

Before each token of a guided request, a request for one token scores its negative prompt and its output so far. The
prefix cache holds all but the end of that. The guided request sits out meanwhile, and others go on.
"""

import itertools
import time
from dataclasses import dataclass
from typing import Any

from vllm import SamplingParams
from vllm.v1.request import Request, RequestStatus

from stoker_workers.text.rules.guidance import SLOTS
from stoker_workers.text.rules.lockstep import LockstepScheduler
from stoker_workers.text.rules.rows import EXTRA_ARG, rules_of


@dataclass(eq=False)
class _Guided:
    request: Any
    negative_prompt: list[int]
    slot: int | None = None
    asking: Any = None
    """The negative request that has not answered yet."""
    scored: int = -1
    """The length of the output after which the slot has the scores."""

    @property
    def is_between_tokens(self) -> bool:
        return not (self.request.num_output_placeholders or self.request.num_stale_output_tokens)

    @property
    def may_run(self) -> bool:
        return self.is_between_tokens and self.scored == self.request.num_output_tokens


class GuidedScheduler(LockstepScheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._guided: dict[str, _Guided] = {}
        """Oldest first, by request id."""
        # Each needs a second row.
        self._free_slots = list(range(max(1, min(SLOTS, self.max_num_active_reqs // 2))))
        self._serials = itertools.count()

    def add_request(self, request: Any) -> None:
        if (rules := rules_of(request.sampling_params)) and rules.negative_prompt:
            self._guided[request.request_id] = _Guided(request, rules.negative_prompt)
        super().add_request(request)

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        for guided in list(self._guided.values()):
            if guided.request.is_finished():
                self._forget(guided)
        for guided in self._guided.values():
            if not guided.may_run:
                self.sit_out(guided.request)
                if guided.is_between_tokens and not guided.asking and self._has_slot(guided):
                    self._ask(guided)
        batch = super().schedule(*args, **kwargs)
        if self._guided and not batch.total_num_scheduled_tokens:
            self._make_room()
        return batch

    def update_from_output(self, *args: Any, **kwargs: Any) -> Any:
        by_client = super().update_from_output(*args, **kwargs)
        if asking := {guided.asking.request_id: guided for guided in self._guided.values() if guided.asking}:
            for batch in by_client.values():
                for output in batch.outputs:
                    if guided := asking.get(output.request_id):
                        guided.asking, guided.scored = None, guided.request.num_output_tokens
                batch.outputs = [output for output in batch.outputs if output.request_id not in asking]
        return by_client

    def _handle_blocked_waiting_request(self, request: Any) -> bool:
        guided = self._guided.get(request.request_id)
        return (not guided or guided.may_run) and bool(super()._handle_blocked_waiting_request(request))

    def _has_slot(self, guided: _Guided) -> bool:
        if guided.slot is None and self._free_slots:
            guided.slot = guided.request.sampling_params.extra_args[EXTRA_ARG]["guidance_slot"] = self._free_slots.pop()
        return guided.slot is not None

    def _ask(self, guided: _Guided) -> None:
        leader = guided.request
        request_id = f"{leader.request_id}/negative-{next(self._serials)}"
        rules = {"request_id": request_id, "most": 1, "way_out": 0, "is_negative": True, "guidance_slot": guided.slot}
        guided.asking = Request(
            request_id,
            [*guided.negative_prompt, *leader.output_token_ids],
            SamplingParams(max_tokens=1, temperature=0, detokenize=False, extra_args={EXTRA_ARG: rules}),
            None,
            client_index=leader.client_index,
            arrival_time=leader.arrival_time,
            lora_request=leader.lora_request,
            cache_salt=leader.cache_salt,
            priority=leader.priority,
            block_hasher=leader._block_hasher,
        )
        super().add_request(guided.asking)
        if leader.num_output_tokens:
            # Or each of its tokens would wait behind all newer jobs.
            self.waiting.remove_request(guided.asking)
            self.waiting.prepend_request(guided.asking)

    def _make_room(self) -> None:
        """Guided requests may hold all of the cache, while the negative ones that they wait for need some."""
        holders = [self._guided.get(request.request_id) for request in self.running]
        if holders and all(guided and guided.asking for guided in holders):
            self._preempt_request(self.running.pop(), time.monotonic())

    def _forget(self, guided: _Guided) -> None:
        del self._guided[guided.request.request_id]
        if guided.asking:
            self.finish_requests(guided.asking.request_id, RequestStatus.FINISHED_ABORTED)
        if guided.slot is not None:
            self._free_slots.append(guided.slot)

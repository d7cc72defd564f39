"""Keeps beams that ask for very many tokens out of large batches.

vLLM finds as many log-probabilities for every row of a batch as any one row asks for. For 256 rows and a whole
vocabulary, that takes gigabytes. So such *deep* beams get small steps of their own, in turn with everything else.
"""

from collections.abc import Callable, Collection
from typing import Any

from vllm.v1.request import RequestStatus

# At its peak, in the sort behind `topk`, each takes 60 bytes on the device, and 12 stay until they are copied out.
MOST_LOGPROBS = 5 * 2**18


class Turns:
    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._was_deep = False
        self._first: Any = None
        """The first deep beam of the last turn that they were due."""

    def next(self, beams: Collection[Any]) -> Callable[[Any], bool] | None:
        """Which requests may join the coming step, or None if all may. `beams` have not answered yet."""
        scheduler = self._scheduler
        was_deep, self._was_deep = self._was_deep, False
        batch_size = min(scheduler.max_num_active_reqs, sum(scheduler.get_request_counts()))
        deep = {beam for beam in beams if self._room(beam) < batch_size and beam.num_computed_tokens < beam.num_tokens}
        if not deep:
            return None
        if not was_deep:
            # Those that are part-way through their prompts come first, since they hold a place in the batch.
            queue = sorted(deep, key=lambda beam: (beam.status != RequestStatus.RUNNING, beam))
            self._first = queue[0]
            if self._first.status == RequestStatus.RUNNING or len(scheduler.running) < scheduler.max_num_active_reqs:
                self._was_deep = True
                return set(queue[: min(map(self._room, deep))]).__contains__
        if self._first in deep and self._first.status != RequestStatus.RUNNING:
            # It found no room. Newer requests queue behind it, or they would take all that comes free.
            first = self._first
            return lambda request: request not in deep and (request.status == RequestStatus.RUNNING or request < first)
        return lambda request: request not in deep

    def _room(self, beam: Any) -> int:
        """How many requests a step with this beam can have."""
        rows_each = 1 + self._scheduler.num_spec_tokens
        return int(max(1, MOST_LOGPROBS // (beam.sampling_params.logprobs * rows_each)))

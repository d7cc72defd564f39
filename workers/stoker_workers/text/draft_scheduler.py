"""Holds each request's drafts to its own settings, and tells it how many were guessed and how many were right."""

from typing import Any

import numpy as np
from vllm.v1.request import RequestStatus

from stoker_workers.engine.drafts import settings_of
from stoker_workers.text.guided_scheduler import GuidedScheduler


class DraftScheduler(GuidedScheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._draft_counts: dict[str, tuple[int, int]] = {}

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        if not self.num_spec_tokens:
            return super().schedule(*args, **kwargs)
        looked_up = []
        for request in self.running:
            settings = settings_of(request.sampling_params)
            if size := settings.get("max_ngram_size"):
                self._look_up(request, size)
                looked_up.append(request.request_id)
            request.spec_token_ids = request.spec_token_ids[: settings.get("num_assistant_tokens")]
        batch = super().schedule(*args, **kwargs)
        if self.use_v2_model_runner:
            drafts = batch.scheduled_spec_decode_tokens
            batch.stoker_drafts = {name: drafts[name] for name in looked_up if name in drafts}
        return batch

    def make_spec_decoding_stats(self, *args: Any, **counts: Any) -> Any:
        name = counts["request_id"]
        invalid = (counts["num_invalid_spec_tokens"] or {}).get(name, 0)
        guessed, right = self._draft_counts.get(name, (0, 0))
        self._draft_counts[name] = guessed + counts["num_draft_tokens"] - invalid, right + counts["num_accepted_tokens"]
        return super().make_spec_decoding_stats(*args, **counts)

    def update_from_output(self, *args: Any, **kwargs: Any) -> Any:
        by_client = super().update_from_output(*args, **kwargs)
        if self.num_spec_tokens:
            for output in (output for batch in by_client.values() for output in batch.outputs):
                counts = {"drafts": self._draft_counts.get(output.request_id, (0, 0))}
                # The one free-form field that vLLM passes on with every output.
                output.kv_transfer_params = (output.kv_transfer_params or {}) | counts
            self._draft_counts = {name: counts for name, counts in self._draft_counts.items() if name in self.requests}
        return by_client

    def _look_up(self, request: Any, size: int) -> None:
        """vLLM's own lookup has one size for all requests."""
        request.spec_token_ids = []
        if request.num_output_placeholders:
            self.sit_out(request)
        # With async scheduling, a grammar is shown the drafts that the device made, and not these.
        elif self.scheduler_config.async_scheduling and request.use_structured_output:
            return
        elif request.status == RequestStatus.RUNNING and not request.is_prefill_chunk:
            least = self.vllm_config.speculative_config.prompt_lookup_min
            guess = continuation(request.all_token_ids[:], least, size)[: self.num_spec_tokens]
            request.spec_token_ids = self.structured_output_manager.validate_tokens(request, guess)


def continuation(tokens: list[int], least: int, most: int) -> list[int]:
    """What followed the first occurrence of the longest ending, of `least` to `most` tokens, that occurred before."""
    sequence, starts, found = np.array(tokens), np.arange(1, len(tokens)), len(tokens)
    for size in range(1, min(most, len(tokens)) + 1):
        starts = starts[starts >= size]
        starts = starts[sequence[starts - size] == sequence[-size]]
        if not len(starts):
            break
        if size >= least:
            found = int(starts[0])
    return tokens[found:]

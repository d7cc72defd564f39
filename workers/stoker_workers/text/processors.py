"""Our logits rules behind vLLM's two interfaces: model runner V1 on a CPU, and V2 on a GPU."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from vllm.v1.sample.logits_processor import LogitsProcessor as V1Interface
from vllm.v1.sample.logits_processor.builtin import process_dict_updates
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsProcessor as V2Interface

from stoker_workers.text.rules import lockstep
from stoker_workers.text.rules.chunks import DraftChunk, Drafts, HostChunk, TableChunk
from stoker_workers.text.rules.order import apply_rules
from stoker_workers.text.rules.rows import Row, Rules, Tokens, rules_of


class _Request(NamedTuple):
    rules: Rules
    prompt: Tokens
    output: list[int]
    """vLLM's own list, which grows."""

    def row(self, place: int) -> Row:
        previous = self.output[-1] if self.output else int(self.prompt[-1])
        return Row(place, self.rules, len(self.prompt) + len(self.output), len(self.output), previous)

    def recent(self, count: int) -> Tokens:
        output = np.array(self.output[-count:], np.int32)
        return np.concatenate([self.prompt[max(0, len(self.prompt) + len(output) - count) :], output])


class V1Rules(V1Interface):
    def __init__(self, vllm_config: Any, device: Any, is_pin_memory: bool) -> None:
        self._requests: dict[int, _Request] = {}

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: Any) -> None:
        process_dict_updates(self._requests, batch_update, self._admit)

    def apply(self, logits: Tensor) -> Tensor:
        if not self._requests:
            return logits
        rows = [request.row(place) for place, request in self._requests.items()]
        return apply_rules(logits, rows, partial(HostChunk, device=logits.device, read=self._recent))

    def _admit(self, params: Any, prompt: list[int], output: list[int]) -> _Request | None:
        rules = rules_of(params)
        return _Request(rules, np.array(prompt, np.int32), output) if rules else None

    def _recent(self, place: int, count: int) -> Tokens:
        return self._requests[place].recent(count)


class V2Rules(V2Interface):
    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._requests = req_states
        self._slots: dict[int, Rules] = {}
        speculation = vllm_config.speculative_config
        self._most_drafts: int = speculation.num_speculative_tokens if speculation else 0
        # The host's lengths count every draft as taken, those of the steps still in flight too.
        self._slack: int = self._most_drafts * vllm_config.max_concurrent_batches if speculation else 0

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._slots.pop(req_idx, None)
        if rules := rules_of(sampling_params):
            self._slots[req_idx] = rules
        return rules is not None

    def apply(self, logits: Tensor, ctx: Any) -> Tensor:
        slots = ctx.idx_mapping_np.tolist()
        if self._slots.keys().isdisjoint(slots):
            return logits
        lengths, table = ctx.seq_lens_upper_bound_np.tolist(), self._requests.all_token_ids.gpu
        drafts = min(self._most_drafts, len(logits) - len(slots))
        rows = [row for place, slot in enumerate(slots) for row in self._rows(place, slot, lengths[place], drafts)]
        if self._most_drafts:
            return apply_rules(logits, rows, partial(DraftChunk, table=table, slots=slots, drafts=Drafts(ctx)))
        return apply_rules(logits, rows, partial(TableChunk, table=table, slots=slots))

    def _rows(self, place: int, slot: int, length: int, drafts: int) -> list[Row]:
        """Every row that a request may have. It has none that counts while its earlier tokens are being read."""
        rules = self._slots.get(slot)
        if not rules or length < self._requests.prefill_len.np[slot]:
            return []
        prompt_length = int(self._requests.prompt_len.np[slot])
        if tail := lockstep.tails.get(rules.request_id):
            return [Row(place, rules, tail.length, tail.length - prompt_length, previous=tail.token)]
        written = length - prompt_length
        return [Row(place, rules, length, written, draft=draft, slack=self._slack) for draft in range(drafts + 1)]


def install(config: Any) -> bool:
    """Add the rules to a `VllmConfig`, unless its mode rules processors out."""
    if config.speculative_config and not config.use_v2_model_runner:
        return False
    ours = f"{__name__}:{(V2Rules if config.use_v2_model_runner else V1Rules).__name__}"
    config.model_config.logits_processors = [*(config.model_config.logits_processors or ()), ours]
    return True

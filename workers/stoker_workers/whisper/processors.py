"""Whisper's rules behind vLLM's two interfaces: model runner V1 on a CPU, and V2 on a GPU."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from pydantic import TypeAdapter
from vllm.v1.sample.logits_processor import LogitsProcessor as V1Interface
from vllm.v1.sample.logits_processor.builtin import process_dict_updates
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsProcessor as V2Interface

from stoker_workers.text.rules.upload import upload
from stoker_workers.whisper.rules import PADDING, Rules, padded

_EXTRA_ARG = "stoker_whisper"
# A Whisper worker reserves 128 MiB. The rest is for the cached masks and the rows' tokens.
_CHUNK_BYTES = 80 * 2**20
_BYTES_PER_LOGIT = 18
_wire = TypeAdapter(Rules)


def extra_args(rules: Rules) -> dict[str, Any]:
    return {_EXTRA_ARG: _wire.dump_python(rules)}


def _rules_of(params: Any) -> Rules | None:
    """vLLM's own warm-up requests have none."""
    encoded = (params.extra_args or {}).get(_EXTRA_ARG)
    return _wire.validate_python(encoded) if encoded else None


def _apply(logits: torch.Tensor, rules: Sequence[Rules | None], written: torch.Tensor, counts: list[int]) -> Any:
    groups: dict[Rules, list[int]] = defaultdict(list)
    for row, row_rules in enumerate(rules):
        if row_rules:
            groups[row_rules].append(row)
    size = max(1, _CHUNK_BYTES // (_BYTES_PER_LOGIT * logits.shape[1]))
    for shared, group in groups.items():
        for start in range(0, len(group), size):
            rows = group[start : start + size]
            any_first = not all(counts[row] for row in rows)
            if rows[-1] - rows[0] + 1 == len(rows):
                # Neighbours need no copy.
                span = slice(rows[0], rows[-1] + 1)
                logits[span] = shared.apply(logits[span], written[span], any_first)
            else:
                index = upload(rows, logits.device)
                logits[index] = shared.apply(logits[index], written[index], any_first)
    return logits


class V1Rules(V1Interface):
    def __init__(self, vllm_config: Any, device: Any, is_pin_memory: bool) -> None:
        # By row: the rules, and vLLM's own growing list of the request's output.
        self._rows: dict[int, tuple[Rules | None, list[int]]] = {}

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: Any) -> None:
        process_dict_updates(self._rows, batch_update, lambda params, _, output: (_rules_of(params), output))

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        rules, outputs = zip(*(self._rows.get(row, (None, [])) for row in range(len(logits))), strict=True)
        return _apply(logits, rules, padded(outputs, logits.device), list(map(len, outputs)))


class V2Rules(V2Interface):
    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._requests = req_states
        self._slots: dict[int, Rules | None] = {}

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._slots[req_idx] = _rules_of(sampling_params)
        return self._slots[req_idx] is not None

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        # Without speculation, each request has one row and the host knows its length.
        slots, requests = ctx.idx_mapping_np, self._requests
        counts = (ctx.seq_lens_upper_bound_np[: len(slots)] - requests.prompt_len.np[slots]).tolist()
        rows = ctx.expanded_idx_mapping.long()[:, None]
        places = ctx.pos[:, None] + torch.arange(1 - max(2, *counts), 1, device=logits.device)
        tokens = requests.all_token_ids.gpu[rows, places.clamp(min=0)].long()
        written = tokens.where(places >= requests.prompt_len.gpu[rows], PADDING)
        return _apply(logits, [self._slots.get(slot) for slot in slots.tolist()], written, counts)


def install(config: Any) -> None:
    ours = f"{__name__}:{(V2Rules if config.use_v2_model_runner else V1Rules).__name__}"
    config.model_config.logits_processors = [*(config.model_config.logits_processors or ()), ours]

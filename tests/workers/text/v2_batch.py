"""What model runner V2 shows a logits processor, laid out by hand on any device."""

from types import SimpleNamespace

import numpy as np
import torch


def params(request_id, **rules):
    fields = {"request_id": request_id, "most": 10**6, "way_out": 0} | rules
    return SimpleNamespace(extra_args={"stoker_rules": fields} if rules else None)


def request_states(table, prompt_lengths):
    lengths = SimpleNamespace(np=np.array(prompt_lengths), gpu=torch.tensor(prompt_lengths).to(table.device))
    return SimpleNamespace(all_token_ids=SimpleNamespace(gpu=table), prompt_len=lengths, prefill_len=lengths)


def engine_config(most_drafts=0):
    speculation = SimpleNamespace(num_speculative_tokens=most_drafts) if most_drafts else None
    return SimpleNamespace(speculative_config=speculation, max_concurrent_batches=2)


def context(slots, lengths, drafts, device="cpu", rejected=None):
    """For each request: its slot, its tokens in the table, its drafts, and rejections that the host has not seen."""
    rows = [
        (slot, place, length - 1 + place, token)
        for slot, length, tokens in zip(slots, lengths, drafts, strict=True)
        for place, token in enumerate([0, *tokens])
    ]
    mapping, places, positions, inputs = torch.tensor(rows).T.contiguous().to(device)
    return SimpleNamespace(
        idx_mapping=torch.tensor(slots).to(device),
        idx_mapping_np=np.array(slots),
        expanded_idx_mapping=mapping,
        expanded_local_pos=places.int(),
        pos=positions,
        input_ids=inputs.int(),
        seq_lens_upper_bound_np=np.array(lengths) + list(map(len, drafts)) + (rejected or 0),
    )

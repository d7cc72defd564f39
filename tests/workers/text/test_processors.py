"""The two adapters against vLLM's own classes. Model runner V2 needs a GPU, so its tensors are laid out by hand."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.workers.text import v2_batch

pytestmark = pytest.mark.slow

VOCABULARY = 50


def params(**rules):
    from stoker_workers.engine.sampling import exact_params
    from stoker_workers.text.rules.rows import EXTRA_ARG

    return exact_params(extra_args={EXTRA_ARG: {"request_id": "r", "most": 9, "way_out": 0} | rules} if rules else None)


def installed(v2, speculates=False):
    from stoker_workers.text.processors import install

    model = SimpleNamespace(logits_processors=None)
    config = v2_batch.engine_config(most_drafts=2 if speculates else 0)
    config.use_v2_model_runner, config.model_config = v2, model
    config.scheduler_config = SimpleNamespace(max_num_seqs=4)
    return config if install(config) else None


def effect(logits):
    """For each row, the one token that is left, or else the list of those that are banned."""
    return [
        row.argmax().item() if row.isfinite().sum() == 1 else row.isinf().nonzero().flatten().tolist() for row in logits
    ]


class Unreadable:
    """Stands for a tensor that could only be read by waiting for the device."""


class V2Batch:
    """Slot 0 has a prompt of 3 tokens, and the others of 2."""

    def __init__(self, speculates):
        from vllm.v1.worker.gpu.sample.logits_processor.loader import build_custom_logits_processors

        tokens = torch.tensor([[5, 6, 5, 7, 5, 0], [1, 1, 0, 0, 0, 0], [8, 9, 8, 0, 0, 0]], dtype=torch.int32)
        states = SimpleNamespace(device="cpu", max_num_reqs=3, vocab_size=VOCABULARY, total_len=None)
        states.all_token_ids, states.prompt_len = SimpleNamespace(gpu=tokens), SimpleNamespace(np=np.array([3, 2, 2]))
        states.prefill_len = self.prefill_len = SimpleNamespace(np=np.array([3, 2, 2]))
        config = installed(True, speculates)
        [self.rules] = build_custom_logits_processors(config, states, False, config.model_config.logits_processors)

    def step(self, slots, lengths, inputs=None, **on_device):
        from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsContext

        unread = dict.fromkeys(["expanded_idx_mapping", "idx_mapping", "expanded_local_pos", "pos"], Unreadable())
        inputs = torch.tensor(inputs or [0] * len(slots), dtype=torch.int32)
        context = LogitsContext(
            idx_mapping_np=np.array(slots),
            seq_lens_upper_bound_np=np.array(lengths),
            input_ids=inputs,
            **unread | {name: torch.tensor(values) for name, values in on_device.items()},
        )
        return effect(self.rules.apply(torch.zeros(len(inputs), VOCABULARY), context))


def test_v2_follows_slots_without_waiting_for_the_device():
    batch = V2Batch(speculates=False)
    requests = [params(no_repeat_ngram_size=2), params(), params(replay=[8, 3])]
    assert [batch.rules.add_request(slot, request) for slot, request in enumerate(requests)] == [True, False, True]
    assert batch.step([2, 1, 0], [2, 2, 3]) == [8, [], [6]]
    assert batch.step([0, 2], [5, 3]) == [[6, 7], 3]
    assert batch.step([2], [4]) == [[]], "the replay is over"
    assert batch.step([2], [1]) == [[]], "the prompt is still being read"
    batch.prefill_len.np[2] = 3
    assert batch.step([2], [2]) == [[]], "a preempted request's output is being read again"
    batch.rules.add_request(0, params())
    assert batch.step([0], [3]) == [[]], "the slot has a new request"


def test_v2_gives_each_draft_token_its_own_history():
    batch = V2Batch(speculates=True)
    batch.rules.add_request(0, params(no_repeat_ngram_size=2))
    batch.rules.add_request(2, params(replay=[8, 3]))
    layout = {"expanded_idx_mapping": [2, 2, 0, 0, 0], "expanded_local_pos": [0, 1, 0, 1, 2], "pos": [1, 2, 2, 3, 4]}
    assert batch.step([2, 0], [5, 5], [9, 8, 5, 40, 5], idx_mapping=[2, 0], **layout) == [8, 3, [6], [], [6, 40]]


def count_down(extra):
    """An operator's processor that depends on every token."""
    return lambda input_ids, scores: scores + torch.arange(VOCABULARY) % (2 + input_ids.sum() % 7)


def random_rules(draw):
    def tokens(count):
        return [draw.randrange(6) for _ in range(count)]

    choices = [
        {"repetition_penalty": 1.4, "repeat_last_n": draw.choice([-1, 0, 3]), "unpenalized": draw.choice([-1, 0])},
        {"frequency_penalty": 0.3, "presence_penalty": -0.7},
        {"no_repeat_ngram_size": draw.randint(1, 3)},
        {"bad_sequences": [tokens(draw.randint(1, 4)) for _ in range(5)]},
        {"suppress_tokens": tokens(2)},
        {"begin_suppress_tokens": tokens(2)},
        {"forced_bos_token_id": 3},
        {"forced_eos_token_id": tokens(draw.randint(1, 3))},
        {"watermark_key": 77},
        {"processors": [f"{__name__}:count_down"]},
        {"replay": tokens(draw.randint(1, 5))},
        {"temperature": 1.2, "typical_p": 0.7, "top_k": 20},
    ]
    chosen = {name: value for choice in choices if draw.random() < 0.35 for name, value in choice.items()}
    return chosen and chosen | {"most": draw.choice([3, 5, 20])}


def alone_on_v1(request, prompt, output, logits):
    from vllm.v1.sample.logits_processor import BatchUpdate

    from stoker_workers.text.processors import V1Rules

    rules = V1Rules(None, "cpu", False)
    rules.update_state(BatchUpdate(1, [], [(0, request, prompt, output)], []))
    return rules.apply(logits[None].clone())[0]


@pytest.mark.parametrize("chunk_bytes", [1, 5000, 2**20])
@pytest.mark.parametrize("most_drafts", [0, 3])
def test_every_row_on_v2_is_what_it_is_alone_on_v1(monkeypatch, most_drafts, chunk_bytes):
    """Whatever the chunks, the other rows, and the rejected drafts that the host still counts."""
    from stoker_workers.text.processors import V2Rules
    from stoker_workers.text.rules import order

    monkeypatch.setattr(order, "CHUNK_BYTES", chunk_bytes)
    for seed in range(25):
        draw, generator = random.Random(seed), torch.manual_seed(seed)
        table = torch.randint(6, (8, 30), generator=generator, dtype=torch.int32)
        prompts, slots = [draw.randint(1, 15) for _ in table], draw.sample(range(8), 6)
        requests = [v2_batch.params(str(slot), **random_rules(draw)) for slot in slots]
        lengths = [prompts[slot] + draw.randrange(5) for slot in slots]
        drafts = [[draw.randrange(6) for _ in range(draw.randint(0, most_drafts))] for _ in slots]
        rejected = [draw.randint(0, most_drafts) for _ in slots]
        layout = v2_batch.context(slots, lengths, drafts, rejected=rejected)
        logits = torch.randn(len(layout.pos), VOCABULARY, generator=generator)

        rules = V2Rules(v2_batch.engine_config(most_drafts), v2_batch.request_states(table, prompts))
        for slot, request in zip(slots, requests, strict=True):
            rules.add_request(slot, request)
        rows = zip(logits, rules.apply(logits.clone(), layout), strict=True)
        for slot, request, length, drafted in zip(slots, requests, lengths, drafts, strict=True):
            prompt, output = table[slot, : prompts[slot]].tolist(), table[slot, prompts[slot] : length].tolist()
            for count in range(len(drafted) + 1):
                before, after = next(rows)
                # A row past the output's end is thrown away.
                if not request.extra_args or len(output) + count < request.extra_args["stoker_rules"]["most"]:
                    assert torch.equal(after, alone_on_v1(request, prompt, output + drafted[:count], before))


def test_v1_follows_rows_as_they_are_added_moved_and_removed():
    from vllm.v1.sample.logits_processor import BatchUpdate, MoveDirectionality, build_logitsprocs

    config = installed(False)
    rules = build_logitsprocs(config, torch.device("cpu"), False, False, config.model_config.logits_processors)
    ours, output = rules.non_argmax_invariant[-1], []

    def step(size, removed=(), added=(), moved=()):
        ours.update_state(BatchUpdate(size, removed, added, moved))
        return effect(ours.apply(torch.zeros(size, VOCABULARY)))

    added = [(0, params(), [1], []), (1, params(no_repeat_ngram_size=1), [4], output), (2, params(replay=[7]), [1], [])]
    assert step(3, added=added) == [[], [4], 7]
    output.append(6)
    assert step(3, moved=[(1, 2, MoveDirectionality.SWAP)]) == [[], 7, [4, 6]]
    assert step(1, removed=[0, 1], moved=[(2, 0, MoveDirectionality.UNIDIRECTIONAL)]) == [[4, 6]]
    assert step(1, added=[(0, params(), [1], [])]) == [[]]


def test_v1_takes_no_processor_with_speculation():
    assert installed(False, speculates=True) is None

"""Two prompts' hashes agree for as long as an engine could share their cache."""

import os

import pytest

from stoker_schemas.generation import GenerationInput

LONG = "A lighthouse stands on the rock. " * 100
TOOL = {"type": "function", "function": {"name": "ring"}}


def hashes(tenant="lab", model="chat", **options):
    return GenerationInput(**options).prefix_hashes(tenant, model)


def shared(one, other):
    return len(os.path.commonprefix([one, other]))


def turns(*texts):
    return [{"role": "assistant" if number % 2 else "user", "content": text} for number, text in enumerate(texts)]


def test_a_longer_common_start_shares_more_hashes():
    whole = hashes(prompt=LONG)
    assert [shared(whole, hashes(prompt=LONG[:size] + "?" * 99)) for size in (255, 256, 1024, 3000)] == [0, 1, 5, 8]
    ids = list(range(1000))
    assert shared(hashes(token_ids=ids), hashes(token_ids=[*ids[:256], 7])) == 5


def test_a_short_prompt_has_none_and_a_huge_one_few():
    assert hashes(prompt="Hello") == []
    assert len(hashes(prompt="\ud800é" * 2_000_000)) == 21


def test_a_conversations_next_turn_has_all_hashes_of_the_last_and_another_conversation_does_not():
    system = [{"role": "system", "content": LONG}]
    first = hashes(messages=[*system, *turns("Who lit it?")])
    assert shared(first, hashes(messages=[*system, *turns("Who lit it?", "The keeper.", "When?")])) == len(first)
    assert shared(first, hashes(messages=[*system, *turns("How tall is it?")])) == len(first) - 1


@pytest.mark.parametrize("other", [{"tenant": "shop"}, {"model": "code"}, {"adapter": "pirate"}, {"tools": [TOOL]}])
def test_what_separates_caches_separates_hashes(other):
    assert not set(hashes(messages=turns(LONG))) & set(hashes(messages=turns(LONG), **other))

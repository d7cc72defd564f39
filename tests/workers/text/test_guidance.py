"""Classifier-free guidance, inside the engine's batch, against transformers'."""

import pytest
import torch

from tests.workers.text.support import QUESTION, STORY, finished, greedy, prompt_ids, refusal, submit_all

pytestmark = pytest.mark.model

RAIN = "It was a sad and rainy day, and"
LENGTH = {"max_new_tokens": 8}


def guided(given, negative=None, **options):
    ids = torch.tensor([prompt_ids(negative)]) if negative else None
    return greedy(
        prompt_ids(given), guidance_scale=given["guidance_scale"], negative_prompt_ids=ids, **LENGTH, **options
    )


def test_guided_text_equals_transformers_beside_other_jobs(client):
    story = {"prompt": STORY} | LENGTH
    cases = {
        "plain": story,
        "default": story | {"guidance_scale": 2.0},
        "negative": story | {"guidance_scale": 3.0, "negative_prompt": RAIN, "repetition_penalty": 1.3},
        "towards": story | {"guidance_scale": 0.2, "negative_prompt": RAIN},
        "chat": {"messages": QUESTION, "guidance_scale": 3.0, "negative_prompt": "Name a city."} | LENGTH,
    }
    found = {name: finished(client, job).result.outputs[0].token_ids for name, job in submit_all(client, cases).items()}
    assert found == {
        "plain": greedy(prompt_ids(story), **LENGTH),
        "default": guided(cases["default"]),
        "negative": guided(cases["negative"], {"prompt": RAIN}, repetition_penalty=1.3),
        "towards": guided(cases["towards"], {"prompt": RAIN}),
        "chat": guided(cases["chat"], {"prompt": "Name a city.", "apply_chat_template": True}),
    }
    assert len(set(map(tuple, found.values()))) == len(found)


def test_it_works_with_a_structure_and_with_several_sampled_outputs(client):
    given = {"prompt": STORY, "guidance_scale": 2.0, "max_new_tokens": 4}
    cases = {"held": given | {"structured": {"choice": [" slept", " sang"]}}, "two": given | {"n": 2, "seed": 3}}
    cases["second"] = given | {"seed": 4}
    held, two, second = (finished(client, job).result.outputs for job in submit_all(client, cases).values())
    assert held[0].text in (" slept", " sang")
    assert two[0].text != two[1].text == second[0].text


def test_a_negative_prompt_needs_a_scale_and_room(client):
    assert refusal(client, prompt="a", negative_prompt="b").param == "input.negative_prompt"
    error = refusal(client, prompt="a", guidance_scale=2, negative_prompt="word " * 900)
    assert (error.param, error.code) == ("input.negative_prompt", "context_length_exceeded")

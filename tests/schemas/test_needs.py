"""A job needs every field and value that it uses, so that a worker which lacks one leaves it to a newer worker."""

import dataclasses
from typing import Literal

import pytest

from stoker_schemas.generation import KIND, GenerationInput
from stoker_schemas.implied_needs import IMPLIED_NEEDS
from stoker_schemas.kinds import understood
from stoker_schemas.prompts import Message


class NewerMessage(Message):
    role: Literal["user", "critic"]
    mood: str | None = None


class NewerInput(GenerationInput):
    messages: list[NewerMessage] | None = None


NEWER = dataclasses.replace(KIND, input=NewerInput)


@pytest.mark.parametrize(
    ("message", "unknown"),
    [
        ({"role": "user"}, set()),
        ({"role": "critic"}, {"generation.messages.role=critic"}),
        ({"role": "user", "mood": "calm"}, {"generation.messages.mood"}),
    ],
)
def test_only_a_job_that_uses_something_new_waits_for_a_newer_worker(message, unknown):
    needs = set(NEWER.needs({"messages": [{"role": "user", "content": "a"}, message | {"content": "b"}]}))
    assert needs - set(understood()) == unknown
    assert needs <= set(NEWER.understood())


def test_what_the_first_release_understood_is_not_named():
    tag = {"type": "tag", "begin": "<", "end": ">", "content": {"type": "or", "elements": [{"type": "any_text"}]}}
    stored = {"messages": [{"role": "developer", "content": "a"}], "structured": {"structural_tag": tag}}
    assert KIND.needs(stored) == ["generation", "generation.messages", "generation.structured"]
    assert "generation.structured[any_text].type=any_text" in KIND._vocabulary.nested_in(stored) & IMPLIED_NEEDS


@pytest.mark.parametrize("options", [{"structured": {"json_schema": {}}}, {"tools": [{"function": {"name": "a"}}]}])
def test_a_schema_is_left_to_a_worker_that_follows_all_of_it(options):
    assert "generation.whole_schemas" in set(KIND.needs(options)) & set(understood())

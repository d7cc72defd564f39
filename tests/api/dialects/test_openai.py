"""OpenAI's SDK, validating strictly, on the real text model. The other kinds are tested beside their engines."""

from typing import Literal

import openai
import pydantic
import pytest

from tests.support.clients import openai_client
from tests.support.models import SMOLLM

pytestmark = pytest.mark.model

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
CHAT = {"model": "chat", "messages": QUESTION, "temperature": 0}
PROMPT = "The capital of France is"


@pytest.fixture
def cluster(text_cluster):
    return text_cluster


@pytest.fixture
def sdk(cluster):
    return openai_client(cluster)


def test_a_chat_is_an_ordinary_job_that_may_fill_the_context(client, sdk):
    raw = sdk.chat.completions.with_raw_response.create(**CHAT, user="visitor", metadata={"page": "home"})
    made, job = raw.parse(), client.get(raw.headers["x-job-id"])
    assert (made.choices[0].message.content, made.choices[0].finish_reason) == (job.text, "stop")
    assert "Paris" in job.text
    usage = job.result.usage
    assert (made.usage.prompt_tokens, made.usage.completion_tokens) == (usage.prompt_tokens, usage.output_tokens)
    assert (job.metadata, job.progress.total) == ({"page": "home", "user": "visitor"}, 1024 - usage.prompt_tokens)
    again = [{"role": "developer", "content": "Be brief."}, *QUESTION, made.choices[0].message.model_dump()]
    again.append({"role": "user", "content": [{"type": "text", "text": "And of Italy?"}]})
    assert "Rome" in sdk.chat.completions.create(**CHAT | {"messages": again}, max_tokens=20).choices[0].message.content


def test_a_stream_adds_up_to_the_whole_answer(sdk):
    asked = CHAT | {"temperature": 1.2, "seed": -7, "n": 2, "logprobs": True, "top_logprobs": 3}
    asked["max_completion_tokens"] = 6
    whole = sdk.chat.completions.create(**asked)
    chunks = list(sdk.chat.completions.create(**asked, stream=True, stream_options={"include_usage": True}))
    assert (chunks[-1].choices, chunks[-1].usage, len({chunk.id for chunk in chunks})) == ([], whole.usage, 1)
    assert whole.choices[0].message.content != whole.choices[1].message.content
    for choice in whole.choices:
        parts = [part for chunk in chunks for part in chunk.choices if part.index == choice.index]
        assert "".join(part.delta.content or "" for part in parts) == choice.message.content
        assert [part.delta.role for part in parts] == ["assistant"] + [None] * (len(parts) - 1)
        assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + [choice.finish_reason]
        scored = [token for part in parts for token in part.logprobs.content]
        assert [t.bytes for t in scored] == [list(t.token.encode()) for t in choice.logprobs.content]
        assert {len(token.top_logprobs) for token in scored} == {3}


def test_response_formats(sdk):
    class Capital(pydantic.BaseModel):
        city: Literal["Paris", "Rome"]
        coastal: bool

    assert isinstance(sdk.chat.completions.parse(**CHAT, response_format=Capital).choices[0].message.parsed, Capital)
    made = sdk.chat.completions.create(**CHAT, response_format={"type": "json_object"}, max_tokens=8)
    assert made.choices[0].message.content.startswith("{")


def test_completions_with_several_prompts_and_stokers_own_options(cluster, client, sdk):
    asked = {"model": SMOLLM, "temperature": 0, "extra_body": {"bad_words": ["Paris"], "ignore_eos": True}}
    made = sdk.completions.create(prompt=[PROMPT, "1, 2, 3,"], **asked)
    texts = [choice.text for choice in made.choices]
    assert ([choice.index for choice in made.choices], made.usage.completion_tokens) == ([0, 1], 32)
    assert ("Paris" in texts[0], texts[1][:6]) == (False, " 4, 5,")
    assert sdk.completions.create(prompt=client.tokenize(prompt=PROMPT).token_ids, **asked).choices[0].text == texts[0]
    assert sdk.completions.create(prompt="1, 2, 3,", stop=" 5", **asked).choices[0].text == " 4,"
    # The SDK's types leave no room for the nulls that OpenAI itself sends in these.
    lenient, streamed = openai_client(cluster, strict=False), ["", ""]
    for chunk in lenient.completions.create(prompt=[PROMPT, "1, 2, 3,"], stream=True, **asked):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == texts
    [echoed] = lenient.completions.create(prompt=PROMPT, echo=True, logprobs=2, max_tokens=2, **asked).choices
    scored = echoed.logprobs
    assert ("".join(scored.tokens), scored.token_logprobs[0], scored.text_offset[:3]) == (echoed.text, None, [0, 3, 11])
    assert scored.top_logprobs[-1][scored.tokens[-1]] == scored.token_logprobs[-1]
    # A special token that the text leaves out takes no room in it.
    opened = [1, *client.tokenize(prompt=PROMPT).token_ids]
    [echoed] = lenient.completions.create(prompt=opened, echo=True, logprobs=0, max_tokens=1, **asked).choices
    assert (echoed.text[:11], echoed.logprobs.text_offset[:4]) == ("The capital", [0, 0, 3, 11])


def test_a_prompt_can_be_scored_alone(cluster):
    made = openai_client(cluster, strict=False).completions.create(
        model="chat", prompt=PROMPT, echo=True, logprobs=0, max_tokens=0
    )
    assert (made.choices[0].text, "".join(made.choices[0].logprobs.tokens), made.usage.completion_tokens) == (
        PROMPT,
        PROMPT,
        0,
    )


def test_a_prompt_that_does_not_fit_is_a_bad_request(sdk):
    with pytest.raises(openai.BadRequestError) as refused:
        sdk.chat.completions.create(**CHAT | {"messages": [{"role": "user", "content": "word " * 2000}]})
    assert (refused.value.code, refused.value.param) == ("context_length_exceeded", "messages")

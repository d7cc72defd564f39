"""`/v1/tokenize` gives the tokens that transformers and a job give."""

import pytest

from stoker import ApiError
from tests.workers.text.support import QUESTION, prompt_ids


@pytest.mark.model
@pytest.mark.parametrize(
    "body",
    [
        {"prompt": "An owl 🦉 and a \0."},
        {"prompt": "Hello", "apply_chat_template": True},
        {"messages": QUESTION},
        {"messages": [*QUESTION, {"role": "assistant", "content": "It is "}], "continue_final_message": True},
    ],
    ids=["prompt", "templated", "messages", "continued"],
)
def test_the_tokens_are_those_of_a_job(client, body):
    answer = client.tokenize(**body)
    assert answer.token_ids == [token.id for token in answer.tokens] == prompt_ids(body)
    assert answer.count == client.run("generation", body | {"max_new_tokens": 1}).result.usage.prompt_tokens
    assert (answer.model, answer.context_length) == ("chat", 1024)
    assert "".join({token.stop: token.text for token in answer.tokens}.values()).replace(
        " ", ""
    ) == answer.text.replace(" ", "")
    assert [token.special for token in answer.tokens] == [token_id < 17 for token_id in answer.token_ids]


@pytest.mark.model
@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({}, "prompt"),
        ({"prompt": "a" * 500_001}, "prompt"),
        ({"prompt": "a", "model": "nobody"}, "model"),
        ({"messages": QUESTION, "tools": [{"function": {"name": "f"}}]}, "tools"),
        ({"messages": [{"role": "user", "content": [{"type": "image", "file_id": "file_1"}]}]}, "messages"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_by_name(client, body, param):
    with pytest.raises(ApiError) as refused:
        client.tokenize(**body)
    assert refused.value.param == param


@pytest.mark.parametrize(
    ("model", "code"),
    [("unserved", "model_unavailable"), ("scripted", "unsupported_option"), ("ears", "unsupported_option")],
)
def test_a_model_with_no_known_tokenizer_says_so(shared, model, code):
    assert shared.http.post("/v1/tokenize", json={"prompt": "a", "model": model}).json()["error"]["code"] == code

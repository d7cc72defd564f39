"""A prompt that ends inside a word."""

import pytest

from tests.workers.text.support import QUESTION, greedy, output_of, prompt_ids, refusal, stoker

pytestmark = pytest.mark.model

THANKS = "Thank you very mu"
WORDS = {"heal": True, "end_on_whitespace": True, "length_penalty": 0.0, "max_new_tokens": 5}


def test_the_word_is_finished_and_the_text_goes_on_as_if_it_had_been_whole(client):
    healed = output_of(client, prompt=THANKS, heal=True, max_new_tokens=5)
    assert healed.text.startswith("ch,")
    assert healed.token_ids[1:] == greedy(prompt_ids({"prompt": "Thank you very much"}), max_new_tokens=4)
    assert not output_of(client, prompt=THANKS, max_new_tokens=5).text.startswith("ch,")
    assert output_of(client, prompt=THANKS, heal=True, echo=True, max_new_tokens=5).text == THANKS + healed.text


@pytest.mark.parametrize(
    ("prompt", "rest"),
    [("The story was simply unbelie", "vable"), ("One, two, three, ", "four"), ("Visit https:", "//")],
)
def test_a_word_of_several_tokens_a_space_and_a_mark_are_healed(client, prompt, rest):
    assert output_of(client, prompt=prompt, heal=True, max_new_tokens=5).text.startswith(rest)


def test_a_stop_string_in_the_prompts_own_word_stops_nothing(client):
    assert output_of(client, prompt=THANKS, heal=True, stop=[" ", ","], max_new_tokens=5).text == "ch"


def test_a_ban_does_not_take_back_what_was_typed(client):
    given = {"prompt": "Zyxwqk said that Zyxwqk", "heal": True, "no_repeat_ngram_size": 1, "max_new_tokens": 8}
    assert output_of(client, **given).text
    assert client.run("beam", given | {"num_beams": 2}).text


def test_suggestions_that_differ_only_in_trailing_punctuation_count_as_one(client):
    job = client.submit("beam", {"prompt": THANKS, "num_beams": 6, "num_return_sequences": 6} | WORDS)
    words = [output.text for output in client.wait(job).result.outputs]
    assert words[0] == "ch"
    assert len({word.rstrip(".,!?;:") for word in words}) == len(words) > 1


def test_the_command_suggests_the_rest_of_a_word(text_cluster):
    code, out, _ = stoker(text_cluster, "beam", "--words", "--heal", "-n", 1, "--max-new-tokens", 4, "--json", THANKS)
    assert (code, '"text": "ch"' in out) == (0, True)


@pytest.mark.parametrize(
    "given",
    [{"messages": QUESTION}, {"prompt": "a", "structured": {"regex": "b"}}, {"prompt": "a", "forced_bos_token_id": 5}],
)
def test_it_is_refused_where_the_prompt_is_not_what_goes_on(client, given):
    assert refusal(client, heal=True, **given).param == "input.heal"

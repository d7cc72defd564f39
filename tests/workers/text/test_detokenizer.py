"""Text made token by token is the text of all the tokens, and never shows what the result leaves out."""

import asyncio
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models

from stoker_schemas.errors import Failure
from stoker_schemas.facts import ModelLimits
from stoker_schemas.generation import GenerationInput
from stoker_workers.text.detokenizer import Detokenizer
from stoker_workers.text.model import TextModel, adapter_checkpoint

pytestmark = pytest.mark.slow

START, EOS = 1, 2


def encode(vocabulary, text):
    return vocabulary.backend.encode(text).ids


def write(vocabulary, tokens, most=1000, prompt=(81,), **options):
    """The detokenizer, and what it gave out for each token."""
    detokenizer = Detokenizer(GenerationInput(prompt="a", **options), vocabulary, prompt, most)
    return detokenizer, [detokenizer.feed([token])[0] for token in tokens]


@pytest.mark.parametrize("text", ["owl 🦉!", "👩‍👩‍👧 日本語", "a\0b", "\ufffd x"])
def test_a_character_is_never_split(vocabulary, text):
    _, pieces = write(vocabulary, [*encode(vocabulary, text), EOS])
    assert "".join(pieces) == text


def test_a_character_that_the_limit_cuts_shows_as_a_replacement(vocabulary):
    detokenizer, pieces = write(vocabulary, encode(vocabulary, "a🦉"), most=3)
    assert ("".join(pieces), detokenizer.finish_reason, detokenizer.written) == ("a\ufffd", "length", 3)


@given(st.lists(st.integers(3, 400) | st.integers(3, 49_151), min_size=1, max_size=20))
def test_any_tokens_give_what_the_tokenizer_decodes(vocabulary, tokens):
    assert "".join(write(vocabulary, tokens, most=len(tokens))[1]) == vocabulary.backend.decode(tokens)


@given(st.text("ab é", min_size=1, max_size=30), st.text("ab é", min_size=1, max_size=4), st.booleans(), st.data())
def test_a_stop_string_cuts_the_same_however_the_tokens_arrive(vocabulary, text, stop, include_stop, data):
    tokens = encode(vocabulary, text)
    before, found, _ = text.partition(stop)
    expected = before + (found if include_stop else "")
    detokenizer, pieces = write(vocabulary, tokens, len(tokens), stop=stop, include_stop=include_stop)
    assert ("".join(pieces), detokenizer.finish_reason) == (expected, "stop" if found else "length")

    cut = data.draw(st.integers(0, len(tokens)))
    resumed, _ = write(vocabulary, [], len(tokens), stop=stop, include_stop=include_stop)
    assert resumed.feed(tokens[:cut])[0] == "".join(pieces[:cut])
    assert resumed.feed(tokens[cut:])[0] == "".join(pieces[cut:])
    assert resumed.written == detokenizer.written


def test_the_start_of_a_stop_string_is_held_back_until_it_is_not_one(vocabulary):
    _, pieces = write(vocabulary, encode(vocabulary, "one two three four"), stop=" two three five")
    assert pieces == ["one", "", "", " two three four"]


@pytest.mark.parametrize(
    ("options", "text", "count", "reason"),
    [
        ({}, "a", 3, "eos"),
        ({"skip_special_tokens": False}, "a<|im_start|>", 3, "eos"),
        ({"skip_special_tokens": False, "include_stop": True}, "a<|im_start|><|im_end|>", 3, "eos"),
        ({"ignore_eos": True}, "abc", 5, None),
        ({"eos_token_id": 82}, "a", 4, "eos"),
        ({"ignore_eos": True, "stop_token_ids": [82], "include_stop": True}, "ab", 4, "stop"),
    ],
)
def test_tokens_that_end_the_output(vocabulary, options, text, count, reason):
    detokenizer, _ = write(vocabulary, [], **options)
    assert (*detokenizer.feed([81, START, EOS, 82, 83]), detokenizer.finish_reason) == (text, count, reason)


def test_a_sentencepiece_output_keeps_its_first_space():
    backend = Tokenizer(models.WordLevel({"▁Hello": 0, "▁world": 1}, unk_token="▁Hello"))
    backend.decoder = decoders.Metaspace()
    assert write(SimpleNamespace(backend=backend, eos=[]), [1], prompt=[0])[1] == [" world"]


def test_a_token_that_only_the_tokenizer_has_never_reaches_the_engine(vocabulary):
    given = GenerationInput(prompt="a", bad_words=["lighthouse"])
    model = TextModel(None, vocabulary, ModelLimits(context_length=99, vocab_size=50), has_rules=True)
    with pytest.raises(Failure, match=r"input\.prompt: Has token"):
        asyncio.run(model.prompt(given, None))
    with pytest.raises(Failure, match=r"input\.bad_words: Has token"):
        vocabulary.bad_sequences(given, 50)
    with pytest.raises(Failure, match="for each output"):
        vocabulary.bad_sequences(GenerationInput(prompt="a", n=2, bad_words_ids=[[n] * 256 for n in range(1024)]), None)


def test_a_job_whose_adapter_has_changed_starts_over():
    for earlier, restarts in [("new", 0), ("old", 1)]:
        work = SimpleNamespace(result={"outputs": []}, checkpoint={"adapter": earlier}, start_over=(said := []).append)
        assert adapter_checkpoint(SimpleNamespace(revision="new"), work) == {"adapter": "new"}
        assert len(said) == restarts

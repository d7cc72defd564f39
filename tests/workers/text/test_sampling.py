"""Sampling, seeds and log-probabilities on the real engine."""

import json
import math
import statistics

import pytest

from tests.support.events import check_stream, folded
from tests.support.models import reference_tokenizer
from tests.workers.text.support import (
    STORY,
    finished,
    greedy,
    log_probabilities,
    output_of,
    prompt_ids,
    stoker,
    submit_all,
    warped,
)

pytestmark = pytest.mark.model

SAMPLED = {"prompt": STORY, "temperature": 1.0, "max_new_tokens": 10}


def test_a_drawn_seed_is_returned_and_repeats_the_output(client):
    first = finished(client, client.submit("generation", SAMPLED)).result
    assert output_of(client, **SAMPLED, seed=first.seed).token_ids == first.outputs[0].token_ids


@pytest.mark.parametrize("seed", [7, 2**64 - 2])
def test_output_i_of_n_is_that_of_seed_plus_i(client, seed):
    jobs = submit_all(client, {"n": SAMPLED | {"n": 3, "seed": seed}, "next": SAMPLED | {"seed": seed + 1}})
    result = finished(client, jobs["n"]).result
    assert len({output.text for output in result.outputs}) == 3
    assert result.outputs[1] == finished(client, jobs["next"]).result.outputs[0]
    assert result.usage.output_tokens == sum(len(output.token_ids) for output in result.outputs)
    assert result.seed == seed


def test_a_draw_narrowed_to_one_token_is_greedy(client):
    narrowed = [{"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1.0}, {"temperature": 0, "top_k": 50}]
    jobs = submit_all(client, dict(enumerate(SAMPLED | options for options in narrowed)))
    expected = greedy(prompt_ids(SAMPLED), max_new_tokens=10)
    assert [finished(client, job).result.outputs[0].token_ids for job in jobs.values()] == [expected] * 4


@pytest.mark.parametrize(
    "cut",
    [{"top_k": 3}, {"top_p": 0.2}, {"min_p": 0.5}, {"top_p": 0.2, "min_p": 0.3}, {"top_k": 8, "typical_p": 0.3}],
    ids=str,
)
def test_first_tokens_are_drawn_from_what_transformers_cuts_leave(client, cut):
    scores = warped(log_probabilities(prompt_ids(SAMPLED))[-1:], temperature=0.8, **cut)
    given = {"prompt": STORY, "temperature": 0.8, "max_new_tokens": 1, "n": 32, "seed": 0} | cut
    drawn = {output.token_ids[0] for output in finished(client, client.submit("generation", given)).result.outputs}
    assert drawn == set(scores[0].isfinite().nonzero().flatten().tolist())


def test_mirostat_holds_the_models_surprise_near_tau(client):
    """Logprobs are those before the cut, so they show somewhat more surprise than Mirostat steers by."""
    given = {"prompt": STORY, "ignore_eos": True, "max_new_tokens": 64, "logprobs": 0, "seed": 1, "mirostat_eta": 0.3}
    cases = {(version, tau): given | {"mirostat": version, "mirostat_tau": tau} for version in (1, 2) for tau in (1, 4)}
    bits = {
        case: -statistics.mean(token.logprob for token in finished(client, job).result.outputs[0].tokens) / math.log(2)
        for case, job in submit_all(client, cases).items()
    }
    assert bits == pytest.approx({case: case[1] + 0.5 for case in cases}, abs=1.5)
    assert min(bits[1, 4], bits[2, 4]) > max(bits[1, 1], bits[2, 1]) + 1


def test_best_of_returns_the_candidates_with_the_highest_mean_logprob(client):
    jobs = submit_all(
        client,
        {"all": SAMPLED | {"n": 5, "seed": 4, "logprobs": 0}, "best": SAMPLED | {"n": 2, "best_of": 5, "seed": 4}},
    )
    everything, events = finished(client, jobs["all"]).result, list(client.stream(jobs["best"]))
    ranked = sorted(everything.outputs, key=lambda output: -statistics.mean(token.logprob for token in output.tokens))
    best = check_stream(events).result
    assert [(output.text, output.tokens) for output in best.outputs] == [(output.text, None) for output in ranked[:2]]
    assert best.usage == everything.usage
    assert [event.type for event in events[-2:]] == ["snapshot", "done"]
    assert folded(events[:-2]) is None
    assert any(event.data.get("progress", {}).get("total") == 50 for event in events if event.type == "progress")


def test_the_detector_tells_watermarked_text_from_plain(client, text_cluster):
    given = {"prompt": STORY, "seed": 2, "ignore_eos": True, "max_new_tokens": 80, "top_k": 200}
    jobs = submit_all(client, {marked: given | {"watermark": marked} for marked in (True, False)})
    texts = {marked: finished(client, job).text for marked, job in jobs.items()}
    assert json.loads(stoker(text_cluster, "watermark", "-", "--json", stdin=texts[True].encode())[1])["watermarked"]
    assert stoker(text_cluster, "watermark", texts[False])[1].startswith("No watermark found")


@pytest.mark.parametrize("prompt", [STORY, "The"])
def test_prompt_logprobs_and_echo(client, prompt):
    given = {"prompt": prompt, "prompt_logprobs": 2, "echo": True, "max_new_tokens": 2, "n": 2}
    # The second job finds its prompt in the prefix cache.
    for result in [finished(client, client.submit("generation", given)).result for _ in range(2)]:
        ids = prompt_ids(given)
        first, *rest = result.prompt_tokens
        assert (first.id, first.text, first.logprob) == (ids[0], "The", None)
        for token, expected, row in zip(rest, ids[1:], log_probabilities(ids)[:-1], strict=True):
            assert (token.id, token.logprob) == (expected, pytest.approx(row[expected].item(), abs=1e-3))
            assert [other.id for other in token.top] == row.topk(2).indices.tolist()
        for output in result.outputs:
            assert output.text == prompt + reference_tokenizer().decode(output.token_ids, skip_special_tokens=True)


@pytest.mark.parametrize("alternatives", [0, 3])
def test_logprobs_are_the_models_own_before_any_penalty(client, alternatives):
    output = output_of(client, **SAMPLED, seed=1, repetition_penalty=1.5, logprobs=alternatives)
    prompt = prompt_ids(SAMPLED)
    expected = log_probabilities(prompt + output.token_ids)[len(prompt) - 1 : -1]
    assert [token.id for token in output.tokens] == output.token_ids
    for token, row in zip(output.tokens, expected, strict=True):
        best = row.topk(alternatives)
        assert token.text == reference_tokenizer().decode(token.id)
        assert token.logprob == pytest.approx(row[token.id].item(), abs=1e-3)
        assert [other.id for other in token.top] == best.indices.tolist()
        assert [other.logprob for other in token.top] == pytest.approx(best.values.tolist(), abs=1e-3)

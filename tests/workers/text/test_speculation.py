"""An engine that guesses ahead writes the same, and refuses by name what it cannot do. In the end, it is killed."""

from types import SimpleNamespace

import pytest

from tests.support.cluster import Cluster, family, frozen
from tests.support.events import check_stream, rewinds
from tests.support.waiting import until
from tests.workers.text.support import finished, followed, greedy, refusal, submit_all, tokens_written
from tests.workers.text.tiny import tiny_config, tiny_model

pytestmark = pytest.mark.model

PROMPT = [504, 3575, 282, 4649, 314]
ENDLESS = {"token_ids": PROMPT, "ignore_eos": True, "max_new_tokens": 1000}


@pytest.fixture(scope="module")
def tiny(servers, forks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("speculation")
    model = tiny_model(folder / "model")
    lookup = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
    with Cluster(
        servers, folder, forks=forks, models={"tiny": tiny_config(folder / "model", {"speculative_config": lookup})}
    ) as cluster:
        yield SimpleNamespace(cluster=cluster.start(), model=model)


@pytest.fixture
def client(tiny):
    return tiny.cluster.client


def test_accepted_guesses_change_nothing(tiny, client):
    """A penalty below 1 makes the model repeat itself, so that guesses are right."""
    given = {"token_ids": PROMPT, "repetition_penalty": 0.2, "max_new_tokens": 61, "logprobs": 1}
    [output] = finished(client, client.submit("generation", given)).result.outputs
    assert output.token_ids == greedy(PROMPT, tiny.model, repetition_penalty=0.2, max_new_tokens=61)
    assert [token.id for token in output.tokens] == output.token_ids
    assert until(lambda: client.workers()[0].engine.get("accepted_draft_tokens"))

    # Each guess is weighed with the job's own temperature and cuts.
    assert client.run("generation", given | {"top_k": 1, "temperature": 0.7}).text == output.text

    stop = "".join(token.text for token in output.tokens[40:43])
    assert finished(client, client.submit("generation", given | {"stop": stop})).text == output.text.partition(stop)[0]


def drafted(client, given, **settings):
    """Its tokens, how many were guessed, and how many of those were right."""
    result = finished(client, client.submit("generation", given | settings)).result
    return result.outputs[0].token_ids, result.usage.draft_tokens, result.usage.accepted_draft_tokens


def test_each_jobs_settings_change_its_draft_counts_and_never_its_text(tiny, client):
    given = {"token_ids": PROMPT, "repetition_penalty": 0.2, "max_new_tokens": 61}
    settings = [
        {},
        {"num_assistant_tokens": 1},
        {"num_assistant_tokens": 0},
        {"max_ngram_size": 1},
        {"max_ngram_size": 3},
    ]
    usual, short, none, by_one, by_three = runs = [drafted(client, given, **one) for one in settings]
    assert [tokens for tokens, *_ in runs] == [
        greedy(PROMPT, tiny.model, repetition_penalty=0.2, max_new_tokens=61)
    ] * 5
    assert usual[1] > short[1] > none[1] == none[2] == 0
    # The scheduler's own lookup is vLLM's, at vLLM's size.
    assert by_three == usual != by_one


def test_a_draft_model_stops_guessing_where_it_is_unsure(deploy, forks, tmp_path):
    model = tiny_model(tmp_path / "model")
    itself = {"method": "draft_model", "model": str(tmp_path / "model"), "num_speculative_tokens": 4}
    engine = {"speculative_config": itself, "async_scheduling": False}
    client = deploy(forks=forks, models={"tiny": tiny_config(tmp_path / "model", engine)}).start().client
    given = {"token_ids": PROMPT, "max_new_tokens": 41}
    # A model with random weights is never sure, and as its own draft model, always right.
    usual, doubting = drafted(client, given), drafted(client, given, assistant_confidence_threshold=0.9)
    expected = greedy(PROMPT, model, max_new_tokens=41)
    assert (usual, doubting) == ((expected, 32, 32), (expected, 20, 20))
    assert refusal(client, **given, max_ngram_size=2).param == "input.max_ngram_size"


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ({"num_assistant_tokens": 4}, "at most 3"),
        ({"max_ngram_size": 4}, "1 to 3"),
        ({"assistant_confidence_threshold": 0.5}, "draft model"),
    ],
)
def test_a_job_cannot_ask_for_more_than_the_config_allows(client, option, cause):
    error = refusal(client, prompt="a", **option)
    assert (error.param, cause in error.message) == (f"input.{next(iter(option))}", True)


@pytest.mark.parametrize(
    "option",
    [
        {"min_p": 0.1},
        {"logit_bias": {"5": 1}},
        {"typical_p": 0.5},
        {"mirostat": 2},
        {"watermark": True},
        {"guidance_scale": 2},
        {"bad_words": ["a"]},
    ],
    ids=str,
)
def test_an_option_that_the_mode_rules_out_is_refused_by_name(client, option):
    error = refusal(client, prompt="a", **option)
    assert (error.status, error.code, error.param) == (422, "unsupported_option", f"input.{next(iter(option))}")
    assert "speculative decoding" in error.message


@pytest.mark.timeout(240)
def test_only_a_job_that_would_need_a_replay_starts_over(tiny, client):
    long = ENDLESS | {"max_new_tokens": 300}
    inputs = {"greedy": long, "sampled": long | {"seed": 1}, "counted": long | {"presence_penalty": 1.0}}
    jobs = submit_all(client, inputs)
    with followed(client, jobs, tokens=5) as streams:
        with frozen(tiny.cluster.workers[0]):
            until(lambda: {client.get(job).status for job in jobs.values()} == {"queued"})
        streams = {name: stream.result() for name, stream in streams.items()}
    for name, events in streams.items():
        job, taken_back = check_stream(events), name == "counted"
        assert (job.attempt, job.result.usage.output_tokens, rewinds(events)) == (2, 300, taken_back)
        assert [warning.code for warning in job.warnings] == ["output_taken_back"] * taken_back


def test_a_worker_whose_engine_dies_hands_its_jobs_back_and_exits(tiny, client):
    [worker] = tiny.cluster.workers
    [engine] = [process for process in family(worker) if "EngineCore" in "".join(process.cmdline())]
    jobs = submit_all(client, dict.fromkeys(range(3), ENDLESS)).values()
    until(lambda: all(tokens_written(client.get(job)) for job in jobs))
    engine.kill()
    assert worker.process.wait(60) == 1
    for job in map(client.get, jobs):
        assert (job.status, job.attempts[0].reason) == ("queued", "suspected")
        assert tokens_written(job) > 0
        assert "The engine died" in job.attempts[0].error

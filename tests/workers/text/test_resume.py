"""A worker is killed in mid-batch, and another finishes every job as if nothing had happened."""

from types import SimpleNamespace

import psutil
import pytest

from tests.support.cluster import family, kill
from tests.support.events import check_stream, folded, rewinds
from tests.workers.text.support import COUNTING, QUESTION, STORY, finished, followed, submit_all

pytestmark = pytest.mark.model

LONG = {"max_new_tokens": 32, "min_new_tokens": 32}
CASES = {
    "plain": {"prompt": STORY, "max_new_tokens": 32},
    # Its start is held back for many tokens, so the kill lands inside it.
    "stop string": {"prompt": COUNTING, "stop": ", ".join(map(str, range(8, 18))), "max_new_tokens": 60},
    "min_new_tokens": {"messages": QUESTION, "min_new_tokens": 40, "max_new_tokens": 56},
    "min_length": {"messages": QUESTION, "min_length": 80, "max_length": 90},
    "repetition_penalty": {"prompt": STORY, "repetition_penalty": 1.5} | LONG,
    "counted penalties": {"prompt": STORY, "frequency_penalty": 1.0, "presence_penalty": 0.5} | LONG,
    "emoji": {"prompt": "🦉🦊" * 8} | LONG,
    "sampled": {"prompt": STORY, "temperature": 0.9, "seed": 5} | LONG,
    "sampled, n": {"prompt": STORY, "n": 2, "seed": 6, "top_p": 0.9, "logprobs": 1} | LONG,
    "token rules": {"prompt": COUNTING, "no_repeat_ngram_size": 3, "bad_words": ["10"], "suppress_tokens": [30]} | LONG,
    "first and last": {
        "prompt": STORY,
        "forced_bos_token_id": 28,
        "forced_eos_token_id": 2,
        "begin_suppress_tokens": [260],
    }
    | LONG,
    "windowed penalty": {"prompt": STORY, "repetition_penalty": 2.0, "repeat_last_n": 8, "presence_penalty": 1.0}
    | LONG,
    "watermark": {"prompt": STORY, "watermark": True, "logit_bias": {"260": -5}} | LONG,
    "typical and tail-free": {"prompt": STORY, "typical_p": 0.8, "tfs_z": 0.95, "seed": 7} | LONG,
    "mirostat 1": {"prompt": STORY, "mirostat": 1, "mirostat_eta": 0.5, "seed": 8} | LONG,
    "mirostat 2": {"prompt": STORY, "mirostat": 2, "mirostat_eta": 0.5, "seed": 9} | LONG,
    "structure": {"prompt": STORY, "structured": {"regex": "( [a-z]{2,8},){14}"}, "max_new_tokens": 200},
    "guided": {"prompt": STORY, "guidance_scale": 2.0, "max_new_tokens": 22, "min_new_tokens": 22},
    "healed": {"prompt": "The story was simply unbelie", "heal": True} | LONG,
    "echo and scores": {"prompt": STORY, "echo": True, "prompt_logprobs": 1} | LONG,
}


@pytest.fixture(scope="module")
def killed(text_cluster):
    client = text_cluster.client
    inputs = CASES | {"best_of": {"prompt": STORY, "best_of": 2, "seed": 10} | LONG}
    undisturbed = {name: finished(client, job) for name, job in submit_all(client, inputs).items()}
    [worker] = [worker for worker in text_cluster.workers if worker.alive]
    processes = family(worker)
    with followed(client, submit_all(client, inputs), tokens=5) as streams:
        kill(worker)
        _, survivors = psutil.wait_procs(processes[1:], timeout=30)
        text_cluster.start_worker()
        events = {name: stream.result() for name, stream in streams.items()}
    return SimpleNamespace(undisturbed=undisturbed, events=events, processes=processes, survivors=survivors)


@pytest.mark.parametrize("name", CASES)
def test_a_killed_workers_job_goes_on_with_no_rewind(killed, name):
    events, expected = killed.events[name], killed.undisturbed[name].result
    job = check_stream(events)
    assert (job.status, job.attempt, job.warnings) == ("succeeded", 2, [])
    assert rewinds(events) == 0

    second_start = max(at for at, event in enumerate(events) if event.type == "started")
    for said, output in zip(folded(events[:second_start])["outputs"], job.result.outputs, strict=True):
        assert 0 < len(said["token_ids"]) < len(output.token_ids)
        assert output.token_ids[: len(said["token_ids"])] == said["token_ids"]

    for output, alone in zip(job.result.outputs, expected.outputs, strict=True):
        assert output.model_dump(exclude={"tokens"}) == alone.model_dump(exclude={"tokens"})
        scores = [token.logprob for token in alone.tokens or []]
        assert [token.logprob for token in output.tokens or []] == pytest.approx(scores, abs=1e-3)
    assert job.result.usage == expected.usage.model_copy(update={"cached_tokens": job.result.usage.cached_tokens})
    assert job.result.usage.cached_tokens == folded(events[:second_start])["usage"]["cached_tokens"]
    assert len(job.result.prompt_tokens or []) == len(expected.prompt_tokens or [])


def test_a_best_of_job_picks_the_same_output(killed):
    job = check_stream(killed.events["best_of"])
    assert (job.attempt, job.warnings, job.result) == (2, [], killed.undisturbed["best_of"].result)


def test_no_engine_process_outlives_its_worker(killed):
    assert len(killed.processes) > 2, "expected the worker, its reaper and an engine"
    assert [process for process in killed.survivors if process.status() != psutil.STATUS_ZOMBIE] == []

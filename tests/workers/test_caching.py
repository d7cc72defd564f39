"""Through the whole service, jobs that share a prefix find it cached. The runner models an engine's cache."""

import json
import random

import pytest

from tests.support.caching import caching_model
from tests.support.cluster import Cluster, kill
from tests.support.waiting import until
from tests.support.workloads import chats, document_questions, replies_of, words

pytestmark = pytest.mark.slow

DOCUMENTS, QUESTIONS, TOKENS = 8, 4, 400


@pytest.fixture(scope="module")
def cluster(servers, tmp_path_factory):
    # A word is a little over one of this runner's tokens, so two documents fit.
    models = {"docs": caching_model(cache_tokens=3 * TOKENS, slots=4), "chat": caching_model(slots=4)}
    with Cluster(servers, tmp_path_factory.mktemp("caching"), models=models) as cluster:
        cluster.start(workers=["docs", "chat", "chat", "chat"])
        yield cluster
        assert "Traceback" not in cluster.logs()


def shuffled_questions(seed):
    prompts = document_questions(rng := random.Random(seed), DOCUMENTS, QUESTIONS, TOKENS)
    rng.shuffle(prompts)
    return prompts


def documents_read(client, prompts):
    client.pause("docs")
    jobs = [client.submit("generation", {"prompt": prompt, "max_new_tokens": 1}) for prompt in prompts]
    client.resume("docs")
    return sum(client.wait(job).result.usage.cached_tokens < TOKENS for job in jobs)


def test_each_document_is_read_once_though_its_questions_are_shuffled(client):
    assert documents_read(client, shuffled_questions(1)) == DOCUMENTS


def test_strict_age_order_can_be_set_while_the_worker_runs(client):
    client.update_model("docs", reorder_seconds=0)
    assert documents_read(client, shuffled_questions(2)) > 2 * DOCUMENTS
    client.reset_model("docs")
    # A worker hears of a change at its next beat or claim, so the first claim after one may go by the old order.
    client.run("generation", {"prompt": "a", "max_new_tokens": 1})


def test_so_it_is_in_a_batch_whose_results_keep_the_files_order(cluster, client, tmp_path):
    bodies = [{"prompt": prompt, "max_tokens": 1} for prompt in shuffled_questions(3)]
    lines = [{"custom_id": str(number), "url": "/v1/completions", "body": body} for number, body in enumerate(bodies)]
    (file := tmp_path / "questions.jsonl").write_text("\n".join(map(json.dumps, lines)))
    client.pause("docs")
    batch = client.create_batch(client.upload(file))
    until(lambda: cluster.sql("SELECT count(*) FROM jobs WHERE status = 'queued'") == [(len(lines),)])
    client.resume("docs")
    until(lambda: client.batch(batch).ended)
    answers = list(map(json.loads, client.download(client.batch(batch).output_file_id).splitlines()))
    assert [answer["custom_id"] for answer in answers] == [line["custom_id"] for line in lines]
    cached = [answer["response"]["body"]["usage"]["prompt_tokens_details"]["cached_tokens"] for answer in answers]
    assert sum(tokens < TOKENS for tokens in cached) == DOCUMENTS


def test_each_turn_of_a_conversation_goes_to_the_worker_of_the_last(cluster, client):
    usages = chats(replies_of(client, 2, model="chat"), seed=1, count=3, turns=6, tokens=100)
    assert [usage.cached_tokens > 0 for usage in usages] == [False, *[True] * 5] * 3
    assert not cluster.redis.keys("_kombu.binding.*tickets-for*")


def test_no_job_waits_for_a_worker_that_is_full_or_dead(cluster, client):
    prompt = words(random.Random(4), TOKENS)
    slow = [client.submit("generation", {"prompt": prompt, "max_new_tokens": 50_000}, model="chat") for _ in range(12)]
    until(lambda: all(client.get(job).status == "running" for job in slow))
    client.cancel_many(all=True)
    given = {"prompt": words(random.Random(5), TOKENS), "max_new_tokens": 1}
    holder = client.run("generation", given, model="chat").worker
    (pid,) = [worker.pid for worker in client.workers() if worker.id == holder]
    kill(next(part for part in cluster.workers if part.process.pid == pid))
    job = client.run("generation", given, model="chat")
    assert (job.status, job.result.usage.cached_tokens) == ("succeeded", 0)

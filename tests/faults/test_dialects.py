"""A TGI or OpenAI stream outlives its worker, or says that it did not."""

import itertools
import json

import openai
import pytest

from tests.support.clients import hub_client, openai_client
from tests.support.cluster import kill
from tests.support.faults import QUICK, reasons
from tests.support.waiting import until

pytestmark = pytest.mark.slow

PLAN = json.dumps({"step": 0.01, "signed": True})


def chat(cluster, tokens):
    asked = {"model": "scripted", "messages": [{"role": "user", "content": PLAN}], "max_tokens": tokens, "stream": True}
    return (chunk.choices[0].delta.content or "" for chunk in openai_client(cluster).chat.completions.create(**asked))


def test_streams_outlive_their_worker_with_nothing_repeated_or_missing(deploy):
    cluster = deploy(**QUICK).start()
    streams = [chat(cluster, 400), hub_client(cluster).text_generation(PLAN, max_new_tokens=400, stream=True)]
    texts = ["".join(itertools.islice(stream, 3)) for stream in streams]
    kill(cluster.workers[0])
    cluster.start_worker()
    texts = [text + "".join(stream) for text, stream in zip(texts, streams, strict=True)]
    jobs = list(cluster.client.jobs())[::-1]
    assert (texts, [reasons(job) for job in jobs]) == ([job.text for job in jobs], [["lost", "succeeded"]] * 2)
    assert [int(token.partition("@")[0]) for token in texts[0].split()] == list(range(400))


def test_a_stream_whose_text_is_taken_back_or_whose_replica_stops_ends_with_an_error(deploy):
    cluster = deploy(**QUICK).start(apis=2)
    next(stream := chat(cluster, 9000))
    kill(cluster.workers[0])
    cluster.start_worker(env={"SCRIPTED_REVISION": "r2"})
    with pytest.raises(openai.APIError, match="take back"):
        list(stream)
    next(stream := chat(cluster, 9000))
    cluster.apis[0].process.terminate()
    with pytest.raises(openai.APIError, match="stopping"):
        list(stream)
    until(lambda: [job.status for job in cluster.client.jobs()] == ["cancelled"] * 2)


def test_a_background_stream_goes_on_at_another_replica_after_its_worker_and_its_replica_die(deploy):
    cluster = deploy(**QUICK).start(apis=2)
    first, second = (openai_client(cluster, replica=replica).responses for replica in (1, 0))

    def begun(tokens):
        with first.create(input=PLAN, max_output_tokens=tokens, background=True, stream=True) as stream:
            return list(itertools.islice(stream, 20))

    doomed, seen = begun(9000), begun(300)
    kill(cluster.workers[0])
    kill(cluster.apis[1])
    rest = second.retrieve(seen[0].response.id, stream=True, starting_after=19)
    cluster.start_worker()
    seen += rest
    assert seen == list(second.retrieve(seen[0].response.id, stream=True))
    job = cluster.client.get(rest.response.headers["x-job-id"])
    text = "".join(event.delta for event in seen if event.type == "response.output_text.delta")
    assert (text, reasons(job)) == (job.text, ["lost", "succeeded"])

    # With a new revision the job starts over, so the numbers that a client has seen mean nothing any more.
    rest = second.retrieve(doomed[0].response.id, stream=True, starting_after=19)
    kill(cluster.workers[1])
    cluster.start_worker(env={"SCRIPTED_REVISION": "r2"})
    with pytest.raises(openai.APIError, match="take back"):
        list(rest)
    until(lambda: cluster.client.get(rest.response.headers["x-job-id"]).warnings)
    with pytest.raises(openai.APIError, match="Read it from the start"):
        list(second.retrieve(doomed[0].response.id, stream=True, starting_after=19))

"""One declaration and one runner make a whole kind: REST, sockets, the SDK, batches, usage and recovery."""

import dataclasses
import re
import sys
from collections import Counter
from typing import Annotated

import httpx
import pytest

from stoker import ApiError
from stoker_schemas import kinds
from stoker_schemas.progress import Append, Update
from tests.kinds import toy
from tests.support.clients import through_a_batch
from tests.support.cluster import ROOT, Cluster, kill
from tests.support.events import check_stream, folded, over_websocket
from tests.support.waiting import until

PRIMES = [2, 3, 5, 7, 11, 13]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(servers, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # Through the patch, so that the other tests in this process never see the kind.
        for registry, key in [(kinds.KINDS, "primes"), (kinds.TASKS, "arithmetic"), (kinds.RULES, "primes")]:
            patch.setitem(registry, key, None)
            del registry[key]
        kinds.register(toy.KIND, toy.TASK)
        settings = {"models": {"sieve": {"task": "arithmetic", "source": "none"}}, "lease_seconds": 2}
        with Cluster(servers, tmp_path_factory.mktemp("toy"), [sys.executable, "-m", toy.__name__], **settings) as made:
            yield made.start()
            assert "Traceback" not in made.logs()


def fetched(cluster, url):
    return httpx.get(cluster.url + httpx.URL(url).raw_path.decode()).text


def test_over_rest(cluster, http):
    body = {"kind": "primes", "input": {"count": 6}}
    job = http.post("/v1/jobs", json=body, headers={"Prefer": "wait=30"}).json()
    assert (job["status"], job["result"]["primes"]) == ("succeeded", PRIMES)
    assert fetched(cluster, job["result"]["listing"]["url"]) == "2 3 5 7 11 13"
    assert http.get("/v1/models/sieve").json()["kinds"] == ["primes"]
    assert http.get("/v1/kinds").json()["data"][-1]["progress"]["primes"]["rule"] == "append"
    assert {"PrimesInput", "PrimesResult"} <= http.get("/openapi.json").json()["components"]["schemas"].keys()


def test_over_a_socket(cluster, client):
    events = over_websocket(cluster.url, client.submit("primes", {"count": 6}).id)
    assert [prime for event in events if event.type == "progress" for prime in event.data.get("primes", ())] == PRIMES
    assert fetched(cluster, folded(events[:-1])["listing"]["url"]) == "2 3 5 7 11 13"


def test_through_the_sdk(client):
    job = check_stream(list(client.stream(client.submit("primes", toy.PrimesInput(count=3)))))
    assert isinstance(job.result, toy.PrimesResult)
    assert client.download(job.result.listing) == b"2 3 5"
    with pytest.raises(ApiError, match=r"input\.count"):
        client.submit("primes", {"count": 0})


def test_in_a_batch(cluster, client):
    job = through_a_batch(client, "/v1/jobs", {"kind": "primes", "input": {"count": 2}})
    assert fetched(cluster, job["result"]["listing"]["url"]) == "2 3"


def test_it_resumes_and_its_units_count_once(cluster, client, tmp_path):
    before = sum(day.units["primes"] for day in client.usage())
    job = client.submit("primes", {"count": 6, "wait_for": str(tmp_path / "go on")})
    until(lambda: (result := client.get(job).result) and result.primes == PRIMES[:3])
    kill(cluster.worker_of(job))
    (tmp_path / "go on").touch()
    cluster.start_worker()
    job = client.wait(job)
    assert (job.attempt, job.result.primes) == (2, PRIMES)
    assert sum((Counter(day.units) for day in client.usage()), Counter()) == {"primes": before + 6}


class Unfolded(Update):
    thoughts: str | None = None


class Clashing(Update):
    preview: Annotated[str | None, Append()] = None


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"update": Unfolded}, "thoughts has no rule"),
        ({"update": Clashing}, "key 'preview', and fold it in another way"),
        ({"task": "nothing"}, "task 'nothing', which is not declared"),
        ({"name": "beam"}, "already declared"),
    ],
)
def test_a_declaration_that_cannot_work_is_refused(changes, words):
    with pytest.raises((TypeError, ValueError), match=words):
        kinds.register(dataclasses.replace(toy.KIND, **{"name": "other", "task": "text"} | changes))
    assert "other" not in kinds.KINDS


@pytest.mark.parametrize(
    "folder", ["store/stoker_store", "api/stoker_api/keeper", "api/stoker_api/streaming", "workers/stoker_workers/core"]
)
def test_the_core_names_no_kind_or_task(folder):
    # "text" is also SQL's type, and a field of a WebSocket's message.
    names = (kinds.KINDS.keys() | kinds.TASKS.keys()) - {"text"}
    pattern = re.compile(rf"\b({'|'.join(names)})s?\b|task\W+text|stoker_(schemas|workers)\.text", re.IGNORECASE)
    files = list((ROOT / folder).rglob("*.py"))
    assert files
    assert [(file.name, found[0]) for file in files if (found := pattern.search(file.read_text()))] == []

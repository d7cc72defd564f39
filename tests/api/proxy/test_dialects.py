"""TGI and OpenAI calls outlast a proxy's idle timeout, and a retry takes over the job of the try that was cut off."""

import asyncio
import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import openai
import pytest

from stoker_api.dialects.identity import CallIdentity
from stoker_store.jobs.transitions import Partial, Reason, Transitions
from stoker_store.postgres.database import Database
from tests.support.clients import hub_client
from tests.support.cluster import bearer
from tests.support.nginx import Nginx, plain
from tests.support.scripted import expected_text
from tests.support.waiting import until

pytestmark = pytest.mark.slow

TIMEOUT = 2
SHORT = f"proxy_read_timeout {TIMEOUT}s;"
# Longer than all three of the SDK's tries.
LONG = {"sleep": 4 * TIMEOUT}


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as threads:
        yield threads


@pytest.fixture
def tenant(proxied, request, pool):
    """A client of this test's own tenant, with its `key`."""
    with proxied.client_with(key := proxied.new_key(request.node.originalname[-60:].strip("_"))) as client:
        client.key = key
        yield client
        client.cancel_many(all=True)


def sdk_for(url, tenant):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=tenant.key)


def chat(sdk, plan, stream=False, model="scripted"):
    messages = [{"role": "user", "content": json.dumps(plan)}]
    answer = sdk.chat.completions.create(model=model, messages=messages, max_tokens=3, stream=stream)
    if stream:
        return "".join(chunk.choices[0].delta.content or "" for chunk in answer)
    return answer.choices[0].message.content


def statuses(tenant):
    return sorted(job.status for job in tenant.jobs())


def finish(cluster, model, result):
    """Ends the model's waiting job as a worker would."""

    async def claim_and_settle():
        async with contextlib.aclosing(Database(cluster.settings.database_url)) as database:
            transitions = Transitions(database, cluster.settings)
            (claim,) = await transitions.claim(model, "worker", "r1", 1)
            claim.row.result = result
            await transitions.settle([Partial.of(claim.row, Reason.SUCCEEDED)])

    asyncio.run(claim_and_settle())


def cut_off(nginx):
    return [served.upstream for served in nginx.served() if served.status == 504]


def test_with_all_defaults_each_call_is_one_job_and_one_answer(proxied, tenant, tmp_path, pool):
    """The first two calls are identical, and deliberate."""
    with Nginx(tmp_path, plain(*proxied.apis[:2], directives=SHORT)) as nginx:
        sdk = sdk_for(nginx.url, tenant)
        answers = [pool.submit(chat, sdk, LONG, stream) for stream in (False, False, True)]
        failures = [pool.submit(chat, sdk, LONG | {"then": "fail"}, stream) for stream in (False, True)]
        assert [answer.result() for answer in answers] == [expected_text(3)] * 3
        for failure, raised in zip(failures, (openai.InternalServerError, openai.APIError), strict=True):
            with pytest.raises(raised, match="scripted failure"):
                failure.result()
        assert len(cut_off(nginx)) >= 5
    assert statuses(tenant) == ["failed"] * 2 + ["succeeded"] * 3


def test_a_waiting_upload_is_taken_over_on_another_replica(proxied, tenant, tmp_path, pool):
    with Nginx(tmp_path, plain(*proxied.apis[:2], directives=SHORT)) as nginx:
        create = sdk_for(nginx.url, tenant).audio.transcriptions.with_raw_response.create
        answer = pool.submit(create, model="ears", file=("talk.wav", b"sound" * 100_000), response_format="text")
        until(lambda: cut_off(nginx))
        # Once the retry has the job, it sends keep-alives.
        until(lambda: proxied.sql("SELECT FROM parked_calls"))
        until(lambda: not proxied.sql("SELECT FROM parked_calls"))
        finish(proxied, "ears", {"text": "Ahoy."})
        assert answer.result().text == "Ahoy.\n"
        first, second = until(lambda: nginx.served()[1:] and nginx.served())
    assert (first.status, second.status, first.upstream != second.upstream) == (504, 200, True)
    assert statuses(tenant) == ["succeeded"]
    until(lambda: len(list(sdk_for(proxied.url, tenant).files.list())) == 1)


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_keep_alives_carry_clients_that_never_retry(proxied, tenant, tmp_path, pool, version):
    with Nginx(tmp_path, plain(proxied.apis[2], directives=f"{SHORT} proxy_http_version {version};")) as nginx:
        hub, plan = hub_client(SimpleNamespace(url=nginx.url), key=tenant.key), {"sleep": 1.5 * TIMEOUT}
        sdk = sdk_for(nginx.url, tenant).with_options(max_retries=0)
        image = pool.submit(sdk.images.generate, model="art", prompt="A pier", response_format="url")
        audio = pool.submit(sdk.audio.translations.create, model="ears", file=b"sound", response_format="text")
        whole = pool.submit(hub.text_generation, json.dumps(plan), max_new_tokens=3)
        stream = pool.submit(lambda: "".join(hub.text_generation(json.dumps(plan), max_new_tokens=3, stream=True)))
        failed = pool.submit(chat, sdk, plan | {"then": "fail"})
        assert (whole.result(), stream.result()) == (expected_text(3),) * 2
        with pytest.raises(openai.APIConnectionError):
            failed.result()
        file_id = tenant.upload(b"picture").id
        finish(proxied, "art", {"images": [{"file_id": file_id, "seed": 1, "width": 8, "height": 8}]})
        finish(proxied, "ears", {"text": "Ahoy."})
        assert (httpx.get(image.result().data[0].url).content, audio.result()) == (b"picture", "Ahoy.\n")
        assert cut_off(nginx) == []


def leave(api, tenant, body, **headers):
    """Makes a TGI call, and leaves at its first keep-alive. Gives the job's id."""
    headers = bearer(tenant.key) | {name.replace("_", "-"): value for name, value in headers.items()}
    with httpx.stream("POST", f"{api.url}/tgi/idle/generate", json=body, headers=headers, timeout=60) as answer:
        return answer.headers["X-Job-Id"]


def test_only_the_same_request_takes_a_job_over_and_the_rest_are_cancelled(proxied, tenant):
    api, body = proxied.apis[2], {"inputs": "a"}
    first = leave(api, tenant, body)
    until(lambda: proxied.sql("SELECT FROM parked_calls WHERE %s = ANY(job_ids)", first))
    # Or a slow machine could use up the grace.
    proxied.sql("UPDATE parked_calls SET expires_at = now() + interval '1 hour' WHERE %s = ANY(job_ids)", first)
    others = [
        leave(api, tenant, {"inputs": "b"}),
        leave(api, tenant, body, Idempotency_Key="another"),
        leave(api, tenant, body, X_Stainless_Retry_Count="0"),
        leave(api, SimpleNamespace(key=proxied.settings.admin_key), body),
    ]
    assert (leave(api, tenant, body), len({first, *others})) == (first, 5)
    until(lambda: statuses(tenant) == ["cancelled"] * 4)
    until(lambda: not proxied.sql("SELECT FROM parked_calls"))


def test_a_call_outlives_a_replica_that_is_restarted(proxied, tenant, tmp_path, pool):
    stopping = proxied.start_api(retry_grace_seconds=60)
    with Nginx(tmp_path, plain(stopping, proxied.apis[0])) as nginx:
        answer = pool.submit(chat, sdk_for(nginx.url, tenant), {"after": str(tmp_path / "gate")})
        until(lambda: statuses(tenant) == ["running"])
        stopping.stop()
        (tmp_path / "gate").touch()
        assert answer.result() == expected_text(3)
    assert statuses(tenant) == ["succeeded"]


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_form_is_the_same_request_whatever_its_boundary_and_chunks(size):
    def digest(boundary, content, size):
        headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
        request = httpx.Request("POST", "http://stoker.test", headers=headers, files={"file": content}, data={"a": "b"})
        raw = [(name.lower(), value) for name, value in request.headers.raw]
        identity, body = CallIdentity({"path": "/", "headers": raw}), request.read()
        for start in range(0, len(body), size):
            identity.add(body[start : start + size])
        return identity.digest("key")

    assert digest("x1" * 16, b"sound", size) == digest("y2" * 20, b"sound", 64) != digest("y2" * 20, b"sounD", 64)

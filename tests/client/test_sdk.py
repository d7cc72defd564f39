"""The SDK, sync and async."""

import contextlib
import os
import pickle
import socket
import threading

import httpx
import pytest

from stoker import ApiError, AsyncStoker, Stoker, Unreachable, WaitTimeout
from stoker.uploads import replacing
from stoker_cli.stack.servers import free_port
from stoker_schemas.generation import GenerationInput, GenerationResult
from tests.support.events import check_stream
from tests.support.scripted import expected_text, script


@contextlib.contextmanager
def losing_the_answer(url):
    """A replica that does what it is asked, and dies before it answers."""

    def serve():
        with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as far:
            near.settimeout(0.3)
            with contextlib.suppress(TimeoutError):
                while data := near.recv(65_536):
                    far.sendall(data)
            assert far.recv(65_536).startswith(b"HTTP/1.1 20")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=serve)).start()
        yield [f"http://127.0.0.1:{listener.getsockname()[1]}", url]
        thread.join()


@pytest.mark.slow
def test_a_submit_or_delete_whose_answer_is_lost_happens_once(cluster, client):
    with losing_the_answer(cluster.url) as urls, Stoker(urls) as unlucky:
        job = unlucky.submit("generation", script(), group="lost answer")
    assert [found.id for found in client.jobs(group="lost answer")] == [client.wait(job).id]
    with losing_the_answer(cluster.url) as urls, Stoker(urls) as unlucky:
        unlucky.delete(job)
    assert client.group("lost answer").total == 0


def test_inputs_and_results_are_typed(client):
    job = client.run("generation", GenerationInput(prompt="{}", max_new_tokens=2))
    assert isinstance(job.result, GenerationResult)
    assert (job.text, job.result.usage.output_tokens) == (expected_text(2), 2)


def test_errors_say_what_went_wrong(client):
    with pytest.raises(WaitTimeout) as late:
        client.wait(client.submit("generation", script(), model="unserved"), timeout=0.1)
    assert late.value.job.status == "queued"
    with pytest.raises(ApiError, match="no job"):
        list(client.stream("job_nope"))
    with Stoker(f"http://127.0.0.1:{free_port()}", retry_seconds=0.1) as lost, pytest.raises(Unreachable, match="127"):
        lost.models()


def test_an_error_can_leave_a_process_pool(client):
    job = client.submit("generation", script(), model="unserved")
    with pytest.raises(WaitTimeout) as late:
        client.wait(job, timeout=0.01)
    with pytest.raises(ApiError) as refused:
        client.get("job_nope")
    for error in (late.value, refused.value):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_saving_keeps_a_files_mode_and_a_link_and_writes_into_a_pipe(client, tmp_path):
    file, (private, link, pipe) = client.upload(b"new"), (tmp_path / name for name in ("private", "link", "pipe"))
    private.touch(mode=0o600)
    link.symlink_to(private)
    client.save(file, link)
    assert (link.is_symlink(), private.read_bytes(), private.stat().st_mode & 0o777) == (True, b"new", 0o600)

    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with pytest.raises(KeyError), replacing(pipe) as first_try:
            raise KeyError(first_try.write(b"cut off"))
        client.save(file, pipe)
        assert reader.read() == b"new"

    with private.open("ab") as redirected:
        client.save(file, f"/dev/fd/{redirected.fileno()}")
    assert private.read_bytes() == b"newnew"


def test_a_path_is_uploaded_at_any_depth(client, tmp_path):
    (picture := tmp_path / "cat.png").write_bytes(b"a picture")
    parts = [{"type": "image", "file_id": picture}, {"type": "text", "text": "{}"}]
    input = {"messages": ({"role": "user", "content": parts}, {"role": "user", "content": parts})}
    job = client.submit("generation", input, model="unserved")
    first, second = (message["content"][0]["file_id"] for message in job.input["messages"])
    assert client.download(first) == b"a picture"
    assert second == first
    assert parts[0]["file_id"] == picture


async def test_the_async_client(cluster, tmp_path):
    with losing_the_answer(cluster.url) as urls:
        async with AsyncStoker(urls) as client:
            job = await client.submit("generation", script(30, step=0.01), group="async")
            streamed = check_stream([event async for event in client.stream(job)])
            assert streamed.text == (await client.wait(job)).text == expected_text(30)
            endless = await client.submit("generation", script(50_000, step=0.01), group="async")
            assert (await client.cancel(endless)).status == "cancelled"
            assert [found.id async for found in client.jobs(group="async")] == [endless.id, job.id]
            assert (await client.run("generation", script())).text == expected_text(3)
            (tmp_path / "talk.wav").write_bytes(b"sound")
            heard = await client.submit("whisper", {"file_id": tmp_path / "talk.wav"})
            assert await client.download(heard.input["file_id"]) == b"sound"

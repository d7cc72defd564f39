"""A user's program, which calls every method of whichever SDK is imported. The server has a scripted runner."""

import asyncio
import inspect
import json
import tempfile
import time
from pathlib import Path

from stoker import ApiError, AsyncStoker, Stoker

called = set()


class Recording(Stoker):
    def __getattribute__(self, name):
        called.add(name)
        return super().__getattribute__(name)


def refused(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except ApiError as error:
        return error.code
    raise AssertionError(f"{call.__name__} was not refused.")


def use_jobs(client):
    job = client.submit("generation", {"prompt": '{"step": 0.01}', "max_new_tokens": 3}, group="old", priority=1)
    events = list(client.stream(job))
    assert "".join(delta.text for event in events for delta in event.deltas) == "0 1 2 "
    assert events[-1].job.result == client.wait(job).result == client.get(job.id).result
    assert client.wait(client.retry(job)).retry_of == job.id
    assert client.run("generation", {"prompt": "a"}).result.usage.output_tokens == 3
    assert refused(client.submit, "generation", {"promt": "a"}) == "invalid_input"
    assert (client.group("old").total, len(list(client.jobs(group="old")))) == (2, 2)
    assert client.token(job).token
    client.delete(job)
    assert sum(day.output_tokens for day in client.usage()) == 9
    assert client.cancel(client.submit("image", {"prompt": "a"})).status == "cancelled"


def use_files(client, folder):
    (folder / "talk.wav").write_bytes(b"sound")
    heard = client.submit("whisper", {"file_id": folder / "talk.wav"})
    assert client.cancel_many(kind="whisper") == 1
    assert client.transcript(heard) == ""
    client.save(heard.input["file_id"], folder / "copy.wav")
    assert (folder / "copy.wav").read_bytes() == b"sound"
    client.delete_file(client.upload(b"unused"))


def use_batches(client):
    line = {"custom_id": "a", "url": "/v1/jobs", "body": {"kind": "generation", "input": {"prompt": "a"}}}
    batch = client.create_batch(client.upload(json.dumps(line).encode()))
    while not (batch := client.batch(batch)).ended:
        time.sleep(0.05)
    assert json.loads(client.download(batch.output_file_id))["custom_id"] == "a"
    assert client.cancel_batch(client.create_batch(batch.input_file_id)).id == next(client.batches()).id


def use_the_fleet(client):
    assert [model.id for model in client.models()] == [pool.model for pool in client.pools()]
    assert client.workers()[0].model == "scripted"
    assert refused(client.tokenize, prompt="a") == "unsupported_option"
    assert refused(client.drain, "nobody") == "worker_not_found"


async def use_asyncio():
    async with AsyncStoker() as client:
        job = await client.submit("generation", {"prompt": "a"})
        assert [event async for event in client.stream(job)][-1].job.text == "0 1 2 "


with Recording() as stoker, tempfile.TemporaryDirectory() as scratch:
    use_jobs(stoker)
    use_files(stoker, Path(scratch))
    use_batches(stoker)
    use_the_fleet(stoker)
asyncio.run(use_asyncio())
methods = {name for name, _ in inspect.getmembers(Stoker, inspect.isfunction) if not name.startswith("_")}
print(f"Not called: {methods - called}" if methods - called else "Every method was called.")

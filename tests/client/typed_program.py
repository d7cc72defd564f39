"""Read by mypy, and never run. Each comment is what mypy must say of its line, and it may say nothing else."""

from pathlib import Path
from typing import Any, reveal_type

from stoker import AsyncStoker, Job, Stoker
from stoker.options import WhisperOptions
from stoker_schemas.embed import EmbedInput
from stoker_schemas.whisper import WhisperResult


def results(client: Stoker) -> None:
    job = client.run("whisper", {"file_id": Path("talk.mp3"), "language": "de"})
    reveal_type(job.result.segments)  # list[Segment] | Any
    print(job.result.segmnts)  # [union-attr]
    print(job.result.segments[0].txet)  # [union-attr]
    reveal_type(client.wait(job))  # Job[WhisperResult]
    reveal_type(client.get(job))  # Job[WhisperResult]
    reveal_type(client.cancel(job))  # Job[WhisperResult]
    reveal_type(client.retry(job))  # Job[WhisperResult]
    reveal_type(client.get(job.id))  # Job[Any]
    reveal_type(client.submit("embed", EmbedInput(texts=["a"]), priority=1))  # Job[EmbedResult]
    reveal_type(client.run("image", {"prompt": "A cat", "image_id": Path("cat.png")}))  # Job[ImageResult]


def wrong_options(client: Stoker) -> None:
    client.run("whisper", {"file_id": "file_1", "langauge": "de"}).result.text.strip()  # [attr-defined] [deprecated]
    client.wait(client.submit("beam", {"prompt": "a", "num_beams": "four"}))  # [arg-type] [deprecated]
    client.submit("image", {"width": 512})  # [deprecated]
    options: WhisperOptions = {"file_id": "file_1", "langauge": "de"}  # [typeddict-unknown-key]
    reveal_type(client.run("whisper", options))  # Job[WhisperResult]


def plain_dicts(client: Stoker, kind: str, input: dict[str, Any], history: list[dict[str, str]]) -> None:
    reveal_type(client.run("whisper", input))  # Job[WhisperResult]
    reveal_type(client.run(kind, input))  # Job[Any]
    reveal_type(client.run(kind, {"anything": 1}))  # Job[Any]
    reveal_type(client.run("primes", {"count": 3}))  # Job[Any]
    print(client.run("custom", {"notes": [Path("a.txt")]}, model="counter").result.words)
    inferred = {"prompt": "a", "max_new_tokens": 3}
    reveal_type(client.run("generation", inferred))  # Job[GenerationResult]
    reveal_type(client.run("generation", {"messages": history, "stop": "."}))  # Job[GenerationResult]
    client.run("generation", {"messages": [{"role": "user", "content": [{"type": "image", "file_id": Path("a")}]}]})
    print(client.run("generation", {**input, "seed": 1}).text)
    print(client.run("generation", input | {"seed": 1}).text)
    print(client.run("generation", {"prompt": input["prompt"]}).text)


def bare_jobs(job: Job, transcription: Job[WhisperResult], value: object) -> list[Job]:
    print(job.result.anything)
    return [transcription, Job.model_validate(value), value if isinstance(value, Job) else job]


async def awaited() -> None:
    async with AsyncStoker() as client:
        job = await client.submit("beam", {"prompt": "The sea is"})
        reveal_type(await client.wait(job))  # Job[BeamResult]
        print((await client.run("embed", {"texts": "a"})).result.embedings)  # [union-attr]
        print((await client.run("embed", {"text": "a"})).result)  # [attr-defined] [deprecated]

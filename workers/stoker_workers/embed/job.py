"""One `embed` job, on any engine."""

from collections.abc import Awaitable, Callable

from stoker_schemas.codec import Json
from stoker_schemas.embed import EmbedInput, too_long
from stoker_schemas.errors import Code, Failure, refused_option
from stoker_workers.engine.together import together
from stoker_workers.runner import Work

DECIMALS = 9
"""More than float32 holds of a unit vector, at half the JSON."""

# A long job keeps this many texts in the engine, so that a short one does not wait behind all of it.
TEXTS_AT_ONCE = 64


def fitted(texts: list[list[int]], around: tuple[list[int], list[int]], context: int, work: Work) -> list[list[int]]:
    """Each text between its special tokens. Those are added after a cut, so that a text keeps its closing one."""
    assert isinstance(work.input, EmbedInput)
    before, after = around
    room = context - len(before) - len(after)
    too_large = [index for index, ids in enumerate(texts) if len(ids) > room]
    if too_large and not work.input.truncate:
        raise too_long(too_large[0], context)
    prompts = [[*before, *ids[:room], *after] for ids in texts]
    if [] in prompts:
        raise refused_option(f"texts.{prompts.index([])}", "Has no tokens in this model's vocabulary.")
    if too_large:
        work.warn("text_truncated", f"{len(too_large)} of {len(texts)} texts were cut to {context} tokens.")
    return prompts


async def embed_all(
    prompts: list[list[int]], embed: Callable[[int, list[int]], Awaitable[list[float]]], work: Work
) -> Json:
    """The job's result. `embed` takes a text's index and tokens."""
    embeddings: dict[int, list[float]] = {}
    waiting = enumerate(prompts)

    async def embed_some() -> None:
        for index, ids in waiting:
            embeddings[index] = await embed(index, ids)
            work.report({"progress": {"done": len(embeddings), "total": len(prompts), "unit": "texts"}})

    await together([embed_some() for _ in prompts[:TEXTS_AT_ONCE]])
    usage = {"prompt_tokens": sum(map(len, prompts)), "output_tokens": 0}
    return {"embeddings": [embeddings[index] for index in range(len(prompts))], "usage": usage}


def not_finite() -> Failure:
    return Failure(Code.RUNNER_FAILED, "The embedding is not finite. Try a wider engine.dtype for the model.")

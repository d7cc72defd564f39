"""The images in a conversation, made ready for a vision model."""

import asyncio
import math
import tempfile
import time
from pathlib import Path
from typing import Any

from stoker_schemas.codec import Json
from stoker_schemas.errors import refused_option
from stoker_schemas.prompts import Part
from stoker_workers.engine.llm import Engine
from stoker_workers.runner import Work

MAX_IMAGES = 32
# No model looks closer than this, and a job holds all of its pictures in memory at once.
_MAX_PIXELS = 4096**2


def max_images(engine: Engine) -> int:
    if not engine.config.model_config.supports_multimodal_inputs:
        return 0
    return min(MAX_IMAGES, int(engine.llm.renderer.get_mm_processor().info.allowed_mm_limits.get("image", 0)))


async def pictures_in(parts: dict[str, Part], work: Work) -> list[Any]:
    pictures = []
    for path, part in parts.items():
        if part.file_id:
            async with work.file(part.file_id) as file:
                pictures.append(await asyncio.to_thread(_open, file, path))
        else:
            pictures.append(await asyncio.to_thread(_open_inline, part, path))
        work.alive()
    return pictures


async def with_images(engine: Engine, ids: list[int], parts: dict[str, Part], work: Work) -> Json:
    """vLLM's input for the prompt, in which each image's placeholder has grown to as many tokens as it needs."""
    pictures = await pictures_in(parts, work)
    prompt = {"prompt_token_ids": ids, "multi_modal_data": {"image": pictures}}
    try:
        # The shared cache takes an image for sent once it has seen it, and this job may never reach the engine.
        return dict(await engine.llm.renderer.process_for_engine_async(prompt, time.time(), skip_mm_cache=True))
    except Exception as error:
        # Each model's processor has its own idea of what to raise.
        raise refused_option("messages", f"The model cannot take these images: {error}") from error


def _open(file: Path, option: str) -> Any:
    from stoker_workers.pictures import open_picture

    picture = open_picture(file, option)
    return picture.reduce(math.ceil(math.sqrt(picture.width * picture.height / _MAX_PIXELS)))


def _open_inline(part: Part, option: str) -> Any:
    with tempfile.NamedTemporaryFile() as file:
        file.write(part.inline()[0])
        file.flush()
        return _open(Path(file.name), option)

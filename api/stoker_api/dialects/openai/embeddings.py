"""OpenAI's embeddings."""

import base64
import math
import struct

from stoker_api.dialects.lookups import Lookups
from stoker_api.dialects.openai.base import OpenAiCall
from stoker_schemas.codec import Json
from stoker_schemas.errors import refused
from stoker_schemas.openai import EmbeddingRequest


class Embeddings(OpenAiCall):
    names = {"texts": "input"}

    def __init__(self, request: EmbeddingRequest) -> None:
        if not all(isinstance(text, str) for text in request.input):
            reason = "Must be texts. Token ids are refused, since clients make them with OpenAI's vocabulary."
            raise refused("input", reason)
        self._request = request
        self.requests = [
            self.job_for(
                request, "embed", {"texts": request.input, "truncate": bool(request.truncate_prompt_tokens) or None}
            )
        ]

    async def answer(self, jobs: list[Json], lookups: Lookups) -> Json:
        result = jobs[0]["result"]
        data = [
            {"object": "embedding", "index": index, "embedding": self._encoded(self._cut(numbers))}
            for index, numbers in enumerate(result["embeddings"])
        ]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), result["usage"]["prompt_tokens"])
        return {"object": "list", "model": jobs[0]["model"], "data": data, "usage": usage}

    def _cut(self, numbers: list[float]) -> list[float]:
        if (count := self._request.dimensions or len(numbers)) == len(numbers):
            return numbers
        if count > len(numbers):
            raise refused("dimensions", f"This model has {len(numbers)} (got {count}).")
        length = math.hypot(*numbers[:count]) or 1
        return [number / length for number in numbers[:count]]

    def _encoded(self, numbers: list[float]) -> list[float] | str:
        if self._request.encoding_format == "float":
            return numbers
        return base64.b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()

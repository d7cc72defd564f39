"""Reranking, as Cohere, Jina and vLLM take and answer it."""

from typing import Any

from stoker_api.dialects.lookups import Lookups
from stoker_api.dialects.openai.base import OpenAiCall
from stoker_schemas.codec import Json
from stoker_schemas.openai import RerankRequest


class Rerank(OpenAiCall):
    def __init__(self, request: RerankRequest) -> None:
        self._request = request
        self._documents = list(map(_text_of, request.documents))
        options = {"query": request.query, "documents": self._documents, "top_n": request.top_n or None}
        self.requests = [self.job_for(request, "rerank", options | {"truncate": request.truncate})]

    async def answer(self, jobs: list[Json], lookups: Lookups) -> Json:
        [job] = jobs
        results = []
        for ranked in job["result"]["results"]:
            item = {"index": ranked["index"], "relevance_score": ranked["score"]}
            if self._request.return_documents:
                item["document"] = {"text": self._documents[ranked["index"]]}
            results.append(item)
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), job["result"]["usage"]["prompt_tokens"])
        meta = {"warnings": [warning["message"] for warning in job["warnings"]]}
        return {"id": job["id"], "model": job["model"], "results": results, "usage": usage, "meta": meta}


def _text_of(document: Any) -> Any:
    return document["text"] if isinstance(document, dict) and document.keys() == {"text"} else document

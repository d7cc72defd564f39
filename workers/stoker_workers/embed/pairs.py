"""A query and a document as one input of a reranker."""

from typing import Any, NamedTuple

from stoker_schemas.chat_template import compiled


class Pair(NamedTuple):
    ids: list[int]
    document_start: int | None
    """Where the second token type begins, for a model that has one."""


class PairEncoder:
    """Everything here blocks."""

    def __init__(self, tokenizer: Any, template: str | None, context: int, has_token_types: bool) -> None:
        """`template` lays a pair out for a reranker that is a language model, from the roles `query` and `document`."""
        self._backend, self._context, self._has_token_types = tokenizer.backend_tokenizer, context, has_token_types
        self._template = compiled(template) if template else None

    def encode(self, query: str, documents: list[str]) -> list[Pair]:
        if self._template:
            texts = [self._rendered(query, document) for document in documents]
            return [Pair(one.ids, None) for one in self._backend.encode_batch_fast(texts, add_special_tokens=False)]
        encodings = self._backend.encode_batch_fast([(query, document) for document in documents])
        return [Pair(one.ids, one.type_ids.count(0) if self._has_token_types else None) for one in encodings]

    def cut(self, query: str, document: str) -> Pair:
        """Tokens come off the end of the longer text, as with transformers' `longest_first`."""
        texts = [query, document]
        [pair] = self.encode(query, [document])
        while (excess := len(pair.ids) - self._context) > 0 and any(texts):
            ends = [[end for _, end in self._backend.encode(text, add_special_tokens=False).offsets] for text in texts]
            room = max(0, sum(map(len, ends)) - excess)
            for_query = min(len(ends[0]), max(room // 2, room - len(ends[1])))
            counts = for_query, room - for_query
            shorter = [text[: [0, *own][count]] for text, own, count in zip(texts, ends, counts, strict=True)]
            # Several tokens may end with the same character.
            texts = shorter if shorter != texts else [text[:-1] for text in texts]
            [pair] = self.encode(texts[0], [texts[1]])
        return pair

    def _rendered(self, query: str, document: str) -> str:
        assert self._template
        messages = [{"role": "query", "content": query}, {"role": "document", "content": document}]
        return str(self._template.render(messages=messages))

"""The tokens of a text, from the tokenizer that a worker stored."""

import asyncio

from stoker_api.models.catalog import Catalog, Tokenizer
from stoker_schemas.codec import Json, well_formed
from stoker_schemas.errors import Code, Failure
from stoker_schemas.tokenize import TokenizeRequest

# The answer is some 20 times the size of the text.
MAX_CHARACTERS = 500_000


async def tokenized(catalog: Catalog, request: TokenizeRequest) -> Json:
    name, limits, tokenizer = await catalog.tokenizer(request.model)
    return {"model": name, "context_length": limits.context_length} | await asyncio.to_thread(
        _tokens, request, tokenizer
    )


def _text(request: TokenizeRequest, tokenizer: Tokenizer) -> str:
    if request.images():
        raise _refused("messages", "Only a worker can count the tokens of an image.", Code.UNSUPPORTED)
    if not request.templated:
        return request.prompt or ""
    if tokenizer.template is None:
        name = "messages" if request.messages else "apply_chat_template"
        raise _refused(name, "This model has no chat template. Send a plain prompt.", Code.UNSUPPORTED)
    if request.tools and not tokenizer.template.shows_tools:
        raise _refused("tools", "This model's chat template has no place for tools.", Code.UNSUPPORTED)
    try:
        return tokenizer.template.render(request)
    except Failure as failure:
        # This body has no `input` around its fields.
        name = (failure.param or "").removeprefix("input.")
        raise Failure(failure.code, failure.message.removeprefix("input."), name) from None


def _tokens(request: TokenizeRequest, tokenizer: Tokenizer) -> Json:
    text, backend = well_formed(_text(request, tokenizer)), tokenizer.backend
    if len(text) > MAX_CHARACTERS:
        raise _refused(request.source, f"Must be at most {MAX_CHARACTERS} characters (got {len(text)}).")
    add_special_tokens = not request.templated if request.add_special_tokens is None else request.add_special_tokens
    # Unlike `encode`, this lets other threads run.
    [encoding] = backend.encode_batch([text], add_special_tokens=add_special_tokens)
    special = {number: token.content for number, token in backend.get_added_tokens_decoder().items() if token.special}
    tokens = [
        {
            "id": token,
            "text": special.get(token, text[start:stop]),
            "start": start,
            "stop": stop,
            "special": token in special,
        }
        for token, (start, stop) in zip(encoding.ids, encoding.offsets, strict=True)
    ]
    return {"count": len(tokens), "text": text, "token_ids": encoding.ids, "tokens": tokens}


def _refused(name: str, reason: str, code: Code = Code.INVALID_INPUT) -> Failure:
    return Failure(code, f"{name}: {reason}", name)

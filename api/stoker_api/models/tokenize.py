"""The tokens of a text, from the tokenizer that a worker stored."""

from stoker_api.http.memory import current_hold
from stoker_api.http.turns import in_turn
from stoker_api.models.catalog import Catalog, Tokenizer
from stoker_schemas.codec import Json, well_formed
from stoker_schemas.errors import Code, Failure, refused
from stoker_schemas.tokenize import TokenizeRequest

# The answer is some 20 times the size of the text.
MAX_CHARACTERS = 500_000
# Of memory, while the answer is made.
_BYTES_PER_CHARACTER = 200


async def tokenized(catalog: Catalog, request: TokenizeRequest) -> Json:
    name, limits, tokenizer = await catalog.tokenizer(request.model)
    text = await in_turn(_checked_text, request, tokenizer)
    await current_hold().reserve(_BYTES_PER_CHARACTER * len(text))
    return {"model": name, "context_length": limits.context_length} | await in_turn(_tokens, text, request, tokenizer)


async def token_count(catalog: Catalog, request: TokenizeRequest) -> int:
    """Of a conversation."""
    _, _, tokenizer = await catalog.tokenizer(request.model)
    text = await in_turn(_checked_text, request, tokenizer)
    [encoding] = await in_turn(lambda: tokenizer.backend.encode_batch_fast([text], add_special_tokens=False))
    return len(encoding)


def _text(request: TokenizeRequest, tokenizer: Tokenizer) -> str:
    if request.images():
        raise refused("messages", "Only a worker can count the tokens of an image.", Code.UNSUPPORTED)
    if not request.templated:
        return request.prompt or ""
    if tokenizer.template is None:
        name = "messages" if request.messages else "apply_chat_template"
        raise refused(name, "This model has no chat template. Send a plain prompt.", Code.UNSUPPORTED)
    if request.tools and not tokenizer.template.shows_tools:
        raise refused("tools", "This model's chat template has no place for tools.", Code.UNSUPPORTED)
    try:
        return tokenizer.template.render(request)
    except Failure as failure:
        # This body has no `input` around its fields.
        name = (failure.param or "").removeprefix("input.")
        raise Failure(failure.code, failure.message.removeprefix("input."), name) from None


def _checked_text(request: TokenizeRequest, tokenizer: Tokenizer) -> str:
    # What it was given is measured first, since a template renders it twice.
    if (size := sum(map(len, request.prompt_texts()))) <= MAX_CHARACTERS:
        text = _text(request, tokenizer)
        if (size := len(text)) <= MAX_CHARACTERS:
            return well_formed(text)
    raise refused(request.source, f"Must be at most {MAX_CHARACTERS} characters (got {size}).")


def _tokens(text: str, request: TokenizeRequest, tokenizer: Tokenizer) -> Json:
    backend = tokenizer.backend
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

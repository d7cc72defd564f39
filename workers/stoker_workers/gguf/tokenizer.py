"""Rebuilds a GGUF file's tokenizer for the `tokenizers` library, which decodes outputs and lets the API count tokens.

Prompts are tokenized by llama.cpp itself.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from stoker_schemas.codec import Json
from stoker_schemas.config_loader import ConfigError
from stoker_workers.text.vocabulary import special_tokens_around

SAMPLE = "Don'T say 'we'll'... 1234567 + 89,0!\n\n  camelCase  HTTPServer\t(x=12/3);\n/é naïve 漢字 привет 😀\r\n end "
"""A tokenizer that splits this as llama.cpp does is taken to agree with it."""

_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4
_SPACE = "\u2581"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LEAD, _UPPER, _LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def _words(digits: str) -> str:
    return rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_BLANKS}"


def _cased_words(ending: str, digits: str) -> str:
    words = rf"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_BLANKS}"


# The file only names its way of splitting words, and many names mean the same. So each is tried.
_SPLITS = {
    "gpt-2": [_GPT2],
    "smollm": [r"\p{N}", _GPT2],
    "llama-bpe": [_words(r"\p{N}{1,3}")],
    "qwen2": [_words(r"\p{N}")],
    "tekken": [_cased_words("", r"\p{N}")],
    "gpt-4o": [_cased_words(f"{_CONTRACTION}?", r"\p{N}{1,3}")],
}


def build(header: Json, sample_ids: list[int], with_special: list[int]) -> tuple[Any, bool]:
    """Takes llama.cpp's tokens of `SAMPLE`, without and with special ones, and also says whether it agrees."""
    fields = {key.removeprefix("tokenizer.ggml."): value for key, value in header.items()}
    if (make := _BY_MODEL.get(fields.get("model", ""))) is None:
        raise ConfigError(f"Its tokenizer is of type {fields.get('model')!r}. Stoker reads {', '.join(_BY_MODEL)}.")
    tokens, types = fields["tokens"], fields.get("token_type", [])
    backend = make(fields)
    for kinds, special in (((_UNKNOWN, _CONTROL), True), ((_USER_DEFINED,), False)):
        added = [token for token, kind in zip(tokens, types, strict=False) if kind in kinds]
        backend.add_tokens([AddedToken(token, special=special, normalized=False) for token in added])
    agrees = any(backend.encode(SAMPLE).ids == sample_ids for _ in _each_split(backend, fields))
    before, after = special_tokens_around(sample_ids, with_special)
    if before or after:
        names = {str(token): {"id": str(token), "ids": [token], "tokens": [tokens[token]]} for token in before + after}
        template = [*map(str, before), "$A", *map(str, after)]
        backend.post_processor = processors.TemplateProcessing(single=template, special_tokens=list(names.values()))
    return backend, agrees


def _each_split(backend: Any, fields: Json) -> Iterator[None]:
    """Gives the tokenizer each way in turn."""
    if fields["model"] != "gpt2":
        yield
        return
    for name in sorted(_SPLITS, key=lambda name: name != fields.get("pre")):
        splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in _SPLITS[name]]
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        backend.pre_tokenizer = pre_tokenizers.Sequence([*splits, as_bytes])
        backend.model.ignore_merges = name in ("llama-bpe", "tekken")
        yield


def _ids(tokens: Sequence[str]) -> dict[str, int]:
    return {token: number for number, token in enumerate(tokens)}


def _byte_pairs(fields: Json) -> Any:
    ids = _ids(fields["tokens"])
    pairs = [(merge[:space], merge[space + 1 :]) for merge in fields["merges"] if (space := merge.find(" ", 1)) > 0]
    backend = Tokenizer(models.BPE(ids, [pair for pair in pairs if {*pair, "".join(pair)} <= ids.keys()]))
    backend.decoder = decoders.ByteLevel()
    return backend


def _sentence_pieces(fields: Json) -> Any:
    """It has scores in place of merges: the pair whose token scores highest is joined first."""
    tokens, ids = fields["tokens"], _ids(fields["tokens"])
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(tokens, key=lambda token: -fields["scores"][ids[token]])
        for cut in range(1, len(token))
        if token[:cut] in ids and token[cut:] in ids
    ]
    backend = Tokenizer(
        models.BPE(ids, merges, unk_token=tokens[fields.get("unknown_token_id", 0)], byte_fallback=True)
    )
    encoding, decoding = [normalizers.Replace(" ", _SPACE)], [decoders.Replace(_SPACE, " "), decoders.ByteFallback()]
    if fields.get("add_space_prefix", True):
        encoding.insert(0, normalizers.Prepend(_SPACE))
        decoding += [decoders.Fuse(), decoders.Strip(" ", left=1)]
    backend.normalizer, backend.decoder = normalizers.Sequence(encoding), decoders.Sequence(decoding)
    return backend


def _word_pieces(fields: Json) -> Any:
    """The file marks the pieces that start a word, where BERT marks those that do not."""
    tokens = [
        token[1:] if token.startswith(_SPACE) else token if token[0] + token[-1] == "[]" else f"##{token}"
        for token in fields["tokens"]
    ]
    backend = Tokenizer(models.WordPiece(_ids(tokens), unk_token=tokens[fields.get("unknown_token_id", 100)]))
    backend.normalizer, backend.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    return backend


def _unigrams(fields: Json) -> Any:
    scored = list(zip(fields["tokens"], fields["scores"], strict=True))
    backend = Tokenizer(models.Unigram(scored, fields.get("unknown_token_id", 0)))
    steps = [normalizers.Precompiled(bytes(table))] if (table := fields.get("precompiled_charsmap")) else []
    backend.normalizer = normalizers.Sequence([*steps, normalizers.Replace(Regex(" +"), " "), normalizers.Strip()])
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return backend


_BY_MODEL = {"gpt2": _byte_pairs, "llama": _sentence_pieces, "bert": _word_pieces, "t5": _unigrams}

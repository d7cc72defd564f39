"""An encoder-decoder model's tokens."""

import asyncio
import json
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.errors import refused_option
from stoker_schemas.text import TextInput
from stoker_workers.runner import Work
from stoker_workers.text.checkpoint import load_tokenizer
from stoker_workers.text.vocabulary import BaseVocabulary, repaired

# For a piece that only the source language has.
_UNLIKELY = -100.0


class Seq2SeqVocabulary(BaseVocabulary):
    """Its `backend` is for the output. Marian splits the source with another model."""

    def __init__(self, folder: Path, eos: list[int]) -> None:
        self._tokenizer = load_tokenizer(folder)
        backend = getattr(self._tokenizer, "backend_tokenizer", None)
        self.reads_source = backend is not None
        backend = backend or _marian_backend(folder, self._tokenizer)
        backend.no_truncation()
        backend.no_padding()
        super().__init__(backend, None, eos)
        self._closing = len(self.around_text[1]) if self.reads_source else 1

    async def source_ids(self, job_input: TextInput, work: Work) -> list[int]:
        """A cut keeps the start, where T5 is told its task, and the closing token."""
        if job_input.token_ids:
            return job_input.token_ids[: job_input.truncate]
        text = job_input.prompt or ""
        if self.reads_source:
            ids = await self.token_ids(text, True, work)
        else:
            ids = await asyncio.to_thread(self._tokenizer.encode, repaired([text], work)[0], verbose=False)
        if not ids:
            raise refused_option("prompt", "Has no tokens in this model's vocabulary.")
        if (most := job_input.truncate) and len(ids) > most:
            closing = min(self._closing, most)
            return ids[: most - closing] + ids[len(ids) - closing :]
        return ids


def _marian_backend(folder: Path, tokenizer: Any) -> Tokenizer:
    """Marian has only SentencePiece's own files, and numbers their pieces in a file of its own."""
    if not (target := getattr(tokenizer, "spm_target", None)):
        raise ConfigError("The model's tokenizer has no `tokenizers` form. Add a tokenizer.json to it.")
    scores = {target.id_to_piece(piece): target.get_score(piece) for piece in range(target.get_piece_size())}
    ids = json.loads((folder / ("target_vocab.json" if tokenizer.separate_vocabs else "vocab.json")).read_bytes())
    pieces = {token: piece for piece, token in ids.items()}
    in_order = [pieces.get(token, f"<unused {token}>") for token in range(max(pieces) + 1)]
    backend = Tokenizer(models.Unigram([(piece, scores.get(piece, _UNLIKELY)) for piece in in_order], ids["<unk>"]))
    backend.normalizer = normalizers.NFKC()
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.add_special_tokens([token for token in tokenizer.all_special_tokens if token in ids])
    return backend

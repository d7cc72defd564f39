"""Small encoder-decoder models with random weights, for the families that cannot be downloaded or are too large."""

import json

import sentencepiece
import torch
import transformers

from tests.workers.whisper.texts import STORY

T5 = "google-t5/t5-small"
_SHAPE = {"d_model": 32, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64, "max_position_embeddings": 512, "init_std": 0.5}
_SHAPE |= {f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads")}


def bart(folder):
    """With the rules of bart-large-cnn, at smaller lengths."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("facebook/bart-base")
    torch.manual_seed(0)
    model = transformers.BartForConditionalGeneration(transformers.BartConfig(vocab_size=len(tokenizer), **_SHAPE))
    model.generation_config.update(
        forced_bos_token_id=0, no_repeat_ngram_size=2, min_length=4, max_length=14, early_stopping=True, num_beams=4
    )
    _save(folder, model, tokenizer)


def marian(folder):
    """As in OPUS-MT, each language has its own SentencePiece model, and padding is the last token."""
    folder.mkdir()
    pieces = {"</s>": None, "<unk>": None}
    for side, lines in [("source", STORY), ("target", [line[::-1] for line in STORY])]:
        with (folder / f"{side}.spm").open("wb") as file:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(lines), model_writer=file, vocab_size=80, bos_id=-1, eos_id=-1, minloglevel=2
            )
        trained = sentencepiece.SentencePieceProcessor(str(folder / f"{side}.spm"))
        pieces |= dict.fromkeys(map(trained.id_to_piece, range(80)))
    (folder / "vocab.json").write_text(json.dumps({piece: at for at, piece in enumerate([*pieces, "<pad>"])}))
    tokenizer = transformers.MarianTokenizer(
        *(str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    )
    pad = len(pieces)
    tokens = {"pad_token_id": pad, "decoder_start_token_id": pad, "eos_token_id": 0, "forced_eos_token_id": 0}
    torch.manual_seed(0)
    model = transformers.MarianMTModel(transformers.MarianConfig(vocab_size=pad + 1, **tokens, **_SHAPE))
    # So that it matters that padding is ruled out, and that the rest is scaled up again.
    model.final_logits_bias[0, pad] = 8
    model.generation_config.update(bad_words_ids=[[pad]], renormalize_logits=True, max_length=20)
    _save(folder, model, tokenizer)


def _save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)

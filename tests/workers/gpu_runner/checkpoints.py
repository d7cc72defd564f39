"""Random-weight checkpoints. A small vocabulary keeps each interpreted kernel to one block for each row."""

import string

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

EOS = 0
CONTEXT = 256
# As byte-level BPE spells a newline and a space.
_CHARACTERS = ["Ċ", "Ġ", *string.ascii_letters, *string.digits, *string.punctuation]
_MERGES = [(first, second) for first in "Ġtnsrl" for second in "aeiou"]
PIECES = ["<|endoftext|>", *_CHARACTERS, *map("".join, _MERGES)]
NEWLINE = PIECES.index("Ċ")

LANGUAGES = ["en", "de", "fr"]
_WHISPER_SPECIALS = [
    "endoftext",
    "startoftranscript",
    *LANGUAGES,
    "translate",
    "transcribe",
    "startofprev",
    "nospeech",
    "notimestamps",
]
# In Whisper's order: text, special tokens, and then timestamps, which need no spelling.
WHISPER_PIECES = [*PIECES[1:], *(f"<|{name}|>" for name in _WHISPER_SPECIALS)]
_TIMESTAMPS = 40


def _save_tokenizer(folder):
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.BPE({piece: token for token, piece in enumerate(PIECES)}, _MERGES))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=PIECES[EOS]).save_pretrained(folder)


def text(folder):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(PIECES),
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=CONTEXT,
        bos_token_id=None,
        eos_token_id=EOS,
        # Large weights, so that scores are far apart and depend on the whole context.
        initializer_range=0.25,
    )
    model = LlamaForCausalLM(config)
    model.save_pretrained(folder)
    _save_tokenizer(folder)
    return model.eval()


def embedding(folder):
    """BERT, with no pooling of its own, for which vLLM takes the first token's state."""
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(PIECES),
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=64,
        initializer_range=0.25,
    )
    model = BertModel(config)
    model.save_pretrained(folder)
    _save_tokenizer(folder)
    return model.eval()


def whisper(folder):
    from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration, WhisperTokenizer

    vocabulary = {piece: token for token, piece in enumerate(WHISPER_PIECES)}
    special = [piece for piece in WHISPER_PIECES if piece.startswith("<|")]
    WhisperTokenizer(vocab=vocabulary, merges=_MERGES, extra_special_tokens=special).save_pretrained(folder)
    WhisperFeatureExtractor().save_pretrained(folder)
    torch.manual_seed(0)
    config = WhisperConfig(
        vocab_size=len(WHISPER_PIECES) + _TIMESTAMPS,
        d_model=64,
        encoder_layers=1,
        decoder_layers=2,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=64,
        decoder_ffn_dim=64,
        max_target_positions=64,
        decoder_start_token_id=whisper_token("startoftranscript"),
        bos_token_id=whisper_token("endoftext"),
        eos_token_id=whisper_token("endoftext"),
        pad_token_id=whisper_token("endoftext"),
        begin_suppress_tokens=None,
        init_std=0.25,
    )
    model = WhisperForConditionalGeneration(config)
    model.save_pretrained(folder)
    return model.eval()


def whisper_token(name):
    return WHISPER_PIECES.index(f"<|{name}|>")


def spelled(tokens):
    return "".join(PIECES[token] for token in tokens if token != EOS).replace("Ġ", " ").replace("Ċ", "\n")

"""Random-weight checkpoints. A small vocabulary keeps each interpreted kernel to one block for each row."""

import string

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

EOS = 0
# As byte-level BPE spells a newline and a space.
_CHARACTERS = ["Ċ", "Ġ", *string.ascii_letters, *string.digits, *string.punctuation]
_MERGES = [(first, second) for first in "Ġtnsrl" for second in "aeiou"]
PIECES = ["<|endoftext|>", *_CHARACTERS, *map("".join, _MERGES)]
NEWLINE = PIECES.index("Ċ")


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
        max_position_embeddings=256,
        bos_token_id=None,
        eos_token_id=EOS,
        # Large weights, so that scores are far apart and depend on the whole context.
        initializer_range=0.25,
    )
    model = LlamaForCausalLM(config)
    model.save_pretrained(folder)
    _save_tokenizer(folder)
    return model.eval()


def spelled(tokens):
    return "".join(PIECES[token] for token in tokens if token != EOS).replace("Ġ", " ").replace("Ċ", "\n")

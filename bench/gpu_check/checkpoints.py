"""Checkpoints with random weights, and their tokenizers, built with no network."""

import itertools
import json
import string

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

# Llama 3's, since the cost of sampling and of our rules grows with it.
TEXT_VOCABULARY = 128_256
_WHISPER_TEXT_TOKENS = 50_257
_WHISPER_TIMESTAMPS = 1501
_CHARACTERS = string.ascii_lowercase + string.digits + string.punctuation
_MINILM_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_CHARACTERS, *(f"##{each}" for each in _CHARACTERS)]
_CHAT_TEMPLATE = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}assistant:"


def text(folder):
    """Small, with weights large enough that a token's score depends on its context."""
    shape = {
        "hidden_size": 256,
        "intermediate_size": 512,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "num_key_value_heads": 4,
        "initializer_range": 0.08,
    }
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(_llama_config(shape)).to(torch.bfloat16).save_pretrained(folder)
    _text_tokenizer().save_pretrained(folder)


def text_without_weights(folder, shape):
    """For `load_format="dummy"`."""
    _llama_config(shape).save_pretrained(folder)
    _text_tokenizer().save_pretrained(folder)


def whisper(folder):
    """With the shape and the token layout of whisper-tiny."""
    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    names = ["endoftext", "startoftranscript", *list(LANGUAGES)[:99], "translate", "transcribe"]
    names += ["startoflm", "startofprev", "nospeech", "notimestamps"]
    special = [f"<|{name}|>" for name in names]
    vocabulary = _numbered([*_byte_level_tokens(_WHISPER_TEXT_TOKENS), *special])
    tokenizer = transformers.WhisperTokenizer(vocab=vocabulary, merges=[], pad_token="<|endoftext|>")
    tokenizer.add_special_tokens({"additional_special_tokens": special})
    tokenizer.add_tokens([f"<|{tick * 0.02:.2f}|>" for tick in range(_WHISPER_TIMESTAMPS)])
    tokenizer.save_pretrained(folder)
    transformers.WhisperFeatureExtractor().save_pretrained(folder)
    end = vocabulary["<|endoftext|>"]
    config = transformers.WhisperConfig(
        vocab_size=len(tokenizer),
        decoder_start_token_id=vocabulary["<|startoftranscript|>"],
        bos_token_id=end,
        eos_token_id=end,
        pad_token_id=end,
        begin_suppress_tokens=[end],
    )
    torch.manual_seed(0)
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)


def image(folder):
    from tests.workers.image import pipelines

    torch.manual_seed(0)
    pipelines.sd(sample_size=16).save_pretrained(folder)


def embed(folder):
    """With the shape and the mean pooling of all-MiniLM-L6-v2."""
    _minilm_tokenizer().save_pretrained(folder)
    config = _minilm_config()
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    modules = [
        {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"},
        {"idx": 1, "name": "1", "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    pooling = {"word_embedding_dimension": config.hidden_size, "pooling_mode_mean_tokens": True}
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))


def rerank(folder):
    """Its scores are logits, as are ms-marco-MiniLM-L6-v2's, from weights large enough that they differ."""
    _minilm_tokenizer().save_pretrained(folder)
    config = _minilm_config(num_labels=1, initializer_range=0.08)
    config.sbert_ce_default_activation_function = "torch.nn.modules.linear.Identity"
    torch.manual_seed(0)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)


def encoder_decoder(folder):
    """With the layers of t5-small."""
    _minilm_tokenizer().save_pretrained(folder)
    config = transformers.T5Config(vocab_size=len(_MINILM_TOKENS), decoder_start_token_id=0, eos_token_id=3)
    torch.manual_seed(0)
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)


def _minilm_config(**more):
    shape = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6, "num_attention_heads": 12}
    return transformers.BertConfig(vocab_size=len(_MINILM_TOKENS), **shape, **more)


def _minilm_tokenizer():
    return transformers.BertTokenizer(vocab=_numbered(_MINILM_TOKENS), model_max_length=512)


def _llama_config(shape):
    return transformers.LlamaConfig(
        architectures=["LlamaForCausalLM"],
        dtype="bfloat16",
        vocab_size=TEXT_VOCABULARY,
        max_position_embeddings=8192,
        bos_token_id=None,
        eos_token_id=TEXT_VOCABULARY - 1,
        **shape,
    )


def _text_tokenizer():
    vocabulary = _numbered([*_byte_level_tokens(TEXT_VOCABULARY - 1), "<|end|>"])
    backend = Tokenizer(models.BPE(vocabulary, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<|end|>",
        chat_template=_CHAT_TEMPLATE,
    )


def _byte_level_tokens(count):
    """Every byte, and then made-up words, so that each id that a model can write has text to stream."""
    single_bytes = sorted(pre_tokenizers.ByteLevel.alphabet())
    # U+0120 is how byte-level BPE spells a space.
    words = ("\u0120" + "".join(letters) for letters in itertools.product(string.ascii_lowercase, repeat=4))
    return list(itertools.islice(itertools.chain(single_bytes, words), count))


def _numbered(tokens):
    return {token: index for index, token in enumerate(tokens)}

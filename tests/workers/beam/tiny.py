"""Small random models, and transformers' beam search as the oracle."""

import pytest
import torch
from tokenizers import Tokenizer, decoders, models
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from tests.workers.beam.toy import EOS, PIECES

VOCABULARY = 64
EARLY_STOPPING = {"early": True, "heuristic": False, "never": "never"}


def tiny_model(architecture="llama", **config):
    torch.manual_seed(0)
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 32}
    shape |= {"num_attention_heads": 2, "num_key_value_heads": 2, "max_position_embeddings": 256}
    tokens = {"vocab_size": VOCABULARY, "eos_token_id": EOS, "bos_token_id": None, "pad_token_id": None}
    # Large weights, so that scores are far apart and depend on the whole context.
    settings = AutoConfig.for_model(architecture, initializer_range=0.25, **shape | tokens | config)
    return AutoModelForCausalLM.from_config(settings, dtype=torch.float32).eval()


def save(model, folder):
    pieces = [*PIECES, *(f" w{token}" for token in range(len(PIECES), VOCABULARY))]
    tokenizer = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, []))
    tokenizer.decoder = decoders.Fuse()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=PIECES[EOS]).save_pretrained(folder)
    model.save_pretrained(folder)
    return str(folder)


def oracle(model, prompt, stop_criteria="heuristic", **options):
    """The tokens and score of each of `num_beams` results. The options have the same names as a job's."""
    found = model.generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
        **{"num_return_sequences": options["num_beams"]} | options,
        early_stopping=EARLY_STOPPING[stop_criteria],
        pad_token_id=EOS,
        do_sample=False,
        output_scores=True,
        return_dict_in_generate=True,
    )
    lengths = (found.beam_indices >= 0).sum(dim=1).tolist()
    rows = zip(found.sequences[:, len(prompt) :].tolist(), lengths, found.sequences_scores.tolist(), strict=True)
    return [(tokens[:length], pytest.approx(score, rel=1e-4, abs=1e-4)) for tokens, length, score in rows]


def scored(outputs):
    return [(output.token_ids, output.score) for output in outputs]

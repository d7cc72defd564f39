"""Loads an encoder-decoder checkpoint. Everything here blocks."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSeq2SeqLM
from transformers.utils.logging import disable_progress_bar

from stoker_schemas.config_loader import ConfigError
from stoker_workers.engine.devices import choose_device
from stoker_workers.engine.memory import cap_gpu
from stoker_workers.seq2seq.batch import Batch, Start
from stoker_workers.seq2seq.settings import Seq2SeqSettings

_USUAL_CONTEXT = 512


def load_model(folder: Path, settings: Seq2SeqSettings, most_gib: float | None) -> Any:
    disable_progress_bar()
    on_gpu = (device := choose_device(settings.device)) == "cuda"
    if on_gpu and most_gib:
        cap_gpu(most_gib)
    dtype = settings.dtype_on(on_gpu and torch.cuda.is_bf16_supported(including_emulation=False))
    try:
        model = AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=getattr(torch, dtype))
        return model.requires_grad_(False).to(device)
    except (OSError, ValueError) as error:
        raise ConfigError(f"It is no text model that transformers can load: {str(error).splitlines()[0]}") from error


def context_of(model: Any, settings: Seq2SeqSettings) -> int:
    """T5's positions are relative, so it may be given more than it was trained on."""
    most: int | None = getattr(model.config, "max_position_embeddings", None)
    if most and (settings.max_model_len or 0) > most:
        raise ConfigError(f"engine.max_model_len: The model has {most} positions (got {settings.max_model_len}).")
    return settings.max_model_len or most or getattr(model.config, "n_positions", _USUAL_CONTEXT)


def token_bytes(model: Any) -> int:
    """What the cache holds for one token of a source or an output."""
    one = torch.zeros(1, 1, dtype=torch.long, device=model.device)
    cache = model(input_ids=one, decoder_input_ids=one, use_cache=True).past_key_values
    return sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.self_attention_cache.layers)


def checked_batch(model: Any, context: int) -> Batch:
    """An architecture that keeps positions in an unknown way would write wrong text, and only beside other jobs."""
    batch = Batch(model, context)
    short = Start([5, 6], [[7]])
    long = Start([8, 9, 10], [[7, 11, 12, 13, 14][: context - 1]])
    batch.add([short])
    alone = batch.advance([0], [15])[0].log_softmax(0)
    batch.clear()
    batch.add([short])
    batch.add([long])
    beside = batch.advance([0, 1], [15, 16])[0].log_softmax(0)
    batch.clear()
    if not (alone.exp() * (alone - beside).abs()).sum() < (0.01 if model.dtype == torch.float32 else 0.25):
        raise ConfigError(
            f"A {model.config.model_type} model in {model.dtype} gives other scores in a batch than alone."
        )
    return batch

"""The memory that a speech worker needs."""

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.model_config import ModelConfig
from stoker_workers.memory.checkpoint import Checkpoint
from stoker_workers.memory.need import GIB, Device, Need
from stoker_workers.speech.settings import read_settings
from stoker_workers.weights import weight_files

# Piper's largest voices take 0.11 GiB.
_VOICE_GIB = 0.12
# A vocoder's layers are as long as the sound, and the longest sentence at the slowest speed is a minute of it.
_SENTENCE_GIB = 1.0
_VOCODER_GIB = 0.05


def estimate(config: ModelConfig, checkpoint: Checkpoint, device: Device) -> Need:
    settings = read_settings(config)
    if device.is_gpu and (settings.is_piper or settings.device == "cpu"):
        return Need(cards=0)
    if settings.is_piper:
        weights = _VOICE_GIB * len(settings.voices)
    elif "config.json" not in checkpoint.files:
        raise ConfigError(f"{config.source} has no config.json. For Piper, list its .onnx files in engine.voices.")
    else:
        tensors = checkpoint.tensors(weight_files(checkpoint.names_in()))
        weights = _VOCODER_GIB + sum(tensor.loaded_bytes(4) for tensor in tensors) / GIB
    return Need(weights=weights, activations=_SENTENCE_GIB, runtime=device.process_gib)

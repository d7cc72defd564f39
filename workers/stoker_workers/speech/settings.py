"""The `engine` table of a speech model."""

from pathlib import Path

from stoker_schemas.base import Closed
from stoker_schemas.config_loader import engine_settings
from stoker_schemas.model_config import ModelConfig
from stoker_workers.engine.devices import DeviceSetting


class SpeechSettings(Closed):
    voices: list[str] = []
    """Paths inside the source: Piper's `.onnx` files, or SpeechT5's speaker embeddings."""
    vocoder: str = "microsoft/speecht5_hifigan"
    """For SpeechT5: a folder or a Hugging Face name."""
    device: DeviceSetting = "auto"
    """For SpeechT5 and VITS. Piper always runs on the CPU."""

    @property
    def is_piper(self) -> bool:
        return any(path.endswith(".onnx") for path in self.voices)


def read_settings(config: ModelConfig) -> SpeechSettings:
    settings, folder = engine_settings(SpeechSettings, config.engine), Path(config.source)
    if not settings.voices and folder.is_absolute():
        found = (path.with_suffix("") for path in folder.rglob("*.onnx.json"))
        settings.voices = sorted(str(path.relative_to(folder)) for path in found)
    return settings

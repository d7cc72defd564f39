"""Piper's voices, on ONNX Runtime."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.hardware import cpu_cores
from stoker_schemas.speech import SpeechInput
from stoker_workers.speech.voices import Spoken

# Piper reads what is between these as phonemes.
_DOUBLE_BRACKET = re.compile(r"\[(?=\[)")
_MOST_PHONEMES = 400
_SILENT = 1e-8


class PiperVoices:
    takes_length_options = False

    def __init__(self, files: list[Path]) -> None:
        self._voices: dict[str, tuple[Any, int | None]] = {}
        for file in files:
            voice = _load(file)
            self._voices[file.stem] = voice, None
            for speaker, number in voice.config.speaker_id_map.items():
                self._voices[f"{file.stem}:{speaker}"] = voice, number
        self.rates: dict[str, int] = {name: voice.config.sample_rate for name, (voice, _) in self._voices.items()}

    def speak(self, sentence: str, voice: str, job_input: SpeechInput) -> Spoken:
        from piper import SynthesisConfig

        loaded, speaker = self._voices[voice]
        config = SynthesisConfig(speaker_id=speaker, length_scale=loaded.config.length_scale / job_input.speed)
        parts = [np.zeros(0, np.float32)]
        for phonemes in loaded.phonemize(_DOUBLE_BRACKET.sub("[ ", sentence)):
            for piece in _pieces(phonemes):
                samples = loaded.phoneme_ids_to_audio(loaded.phonemes_to_ids(piece), config)
                # To full scale, as Piper's own `synthesize` does.
                parts.append(samples / max(np.abs(samples).max(), _SILENT))
        return Spoken(np.concatenate(parts))


def _pieces(phonemes: list[str]) -> Iterator[list[str]]:
    """A digit or an emoji is a whole word, so a short sentence can be minutes of sound, which would fill the memory."""
    while len(phonemes) > _MOST_PHONEMES:
        cut = max((at for at in range(1, _MOST_PHONEMES) if phonemes[at] == " "), default=_MOST_PHONEMES)
        yield phonemes[:cut]
        phonemes = phonemes[cut:]
    if phonemes:
        yield phonemes


def _load(file: Path) -> Any:
    try:
        from piper import PiperConfig, PiperVoice
    except ImportError:
        reason = "Piper voices need piper-tts, which is GPL-3.0 and so not installed unasked."
        raise ConfigError(f"{reason} To accept that, run: pip install 'stoker[piper]'") from None
    options = onnxruntime.SessionOptions()
    # Its own count is the machine's, whatever this worker's share of the cores is.
    options.intra_op_num_threads = cpu_cores()
    # Spinning on after a sentence would take the cores from its delivery.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    config = PiperConfig.from_dict(json.loads(file.with_name(f"{file.name}.json").read_bytes()))
    return PiperVoice(onnxruntime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"]), config)

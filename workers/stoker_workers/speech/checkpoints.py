"""SpeechT5 and VITS checkpoints, on transformers."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import interpolate
from transformers import AutoTokenizer, SpeechT5ForTextToSpeech, SpeechT5HifiGan, VitsModel

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.speech import SpeechInput
from stoker_workers.engine.devices import device_errors
from stoker_workers.speech.voices import Spoken

_SILENCE = np.zeros(0, np.float32)
_WHEN_FULL = "The GPU has too little memory for one of these sentences. Shorten the longest."
_ONLY_VOICE = "default"


class VitsVoices:
    takes_length_options = False

    def __init__(self, folder: Path, device: str) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(folder)
        self._model = _load(VitsModel, folder, device)
        config = self._model.config
        names = map(str, range(config.num_speakers)) if config.num_speakers > 1 else [_ONLY_VOICE]
        self.rates: dict[str, int] = dict.fromkeys(names, config.sampling_rate)

    @device_errors(_WHEN_FULL)
    def speak(self, sentence: str, voice: str, job_input: SpeechInput) -> Spoken:
        model, tokenizer = self._model, self._tokenizer
        # With no phonemizer, its tokenizer drops what it does not know, such as digits.
        unknown = "".join(one for one in sentence if one.isalnum() and not tokenizer.phonemize and not self._ids(one))
        if not (ids := self._ids(sentence)):
            return Spoken(_SILENCE, unknown)
        output = model(
            torch.tensor([ids], device=model.device),
            speaker_id=None if voice == _ONLY_VOICE else int(voice),
            speaking_rate=model.speaking_rate * job_input.speed,
        )
        return Spoken(output.waveform[0].cpu().numpy(), unknown)

    def _ids(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer(text, split_special_tokens=True)["input_ids"]
        # Every second one is a blank.
        return ids if any(ids) else []


class SpeechT5Voices:
    takes_length_options = True

    def __init__(self, folder: Path, vocoder: Path, embeddings: list[Path], device: str) -> None:
        # With this, it spells numbers out. It has no tokens for digits.
        self._tokenizer = AutoTokenizer.from_pretrained(folder, normalize=True)
        self._model = _load(SpeechT5ForTextToSpeech, folder, device)
        self._vocoder = _load(SpeechT5HifiGan, vocoder, device)
        width = self._model.config.speaker_embedding_dim
        self._speakers = {file.stem: _embedding(file, width) for file in embeddings}
        self._speakers = self._speakers or {_ONLY_VOICE: torch.zeros(1, width)}
        self.rates: dict[str, int] = dict.fromkeys(self._speakers, self._vocoder.config.sampling_rate)

    @device_errors(_WHEN_FULL)
    def speak(self, sentence: str, voice: str, job_input: SpeechInput) -> Spoken:
        model, tokenizer, config = self._model, self._tokenizer, self._model.config
        unknown = "".join(one for one in sentence if one.isalpha() and tokenizer.unk_token_id in tokenizer.encode(one))
        whole = tokenizer.encode(sentence, split_special_tokens=True)
        ids = whole[:-1][: config.max_text_positions - 1] + whole[-1:]
        # It has no positions beyond these.
        ratio = min(job_input.maxlenratio, (config.max_speech_positions - 1) * config.reduction_factor / len(ids))
        spectrogram = model.generate_speech(
            torch.tensor([ids], device=model.device),
            self._speakers[voice].to(model.device),
            threshold=job_input.threshold,
            minlenratio=min(job_input.minlenratio, ratio),
            maxlenratio=ratio,
        )
        most = int(len(ids) * ratio / config.reduction_factor) * config.reduction_factor
        is_cut_short = len(ids) < len(whole) or len(spectrogram) >= most
        if job_input.speed != 1:
            # It has no pace of its own. Stretching its frames keeps the pitch.
            frames = max(1, round(len(spectrogram) / job_input.speed))
            spectrogram = interpolate(spectrogram.T[None], frames, mode="linear")[0].T
        return Spoken(self._vocoder(spectrogram).cpu().numpy(), unknown, is_cut_short)


def _load(kind: Any, folder: Path, device: str) -> Any:
    return kind.from_pretrained(folder, dtype=torch.float32).requires_grad_(False).to(device)


def _embedding(file: Path, width: int) -> torch.Tensor:
    numbers = np.load(file) if file.suffix == ".npy" else np.fromfile(file, np.float32)
    if numbers.size != width:
        raise ConfigError(
            f"engine.voices: {file.name} has {numbers.size} numbers, and a speaker embedding has {width}."
        )
    return torch.tensor(numbers, dtype=torch.float32).reshape(1, width)

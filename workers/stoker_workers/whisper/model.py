"""A loaded Whisper model, as the jobs that run on it see it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from stoker_workers.whisper.audio import RATE, Samples
from stoker_workers.whisper.side_model import SideModel
from stoker_workers.whisper.vad import Detector
from stoker_workers.whisper.vocabulary import Vocabulary

if TYPE_CHECKING:
    from stoker_workers.whisper.decoding import Decoder


@dataclass
class WhisperModel:
    decoder: "Decoder"
    side_model: SideModel
    vocabulary: Vocabulary
    detector: Detector
    extractor: Any
    max_windows: int
    jobs: int = 0

    @property
    def share(self) -> int:
        """How many windows each job may have in flight. A new job never waits for another's to finish."""
        return max(1, self.max_windows // self.jobs)

    def features(self, samples: Samples) -> torch.Tensor:
        return self.extractor(samples, sampling_rate=RATE, return_tensors="pt").input_features

"""Whisper on transformers, which shows its attention and searches with beams."""

from typing import Any

import torch

from stoker_workers.engine import side_model


class SideModel(side_model.SideModel):
    when_full = "The worker's memory for word times and beams is full. Lower num_beams, or try again later."

    def encode(self, features: torch.Tensor) -> torch.Tensor:
        return self.model.model.encoder(features.to(self.device, self._dtype)).last_hidden_state

    def _load(self) -> Any:
        from transformers import WhisperForConditionalGeneration

        return WhisperForConditionalGeneration.from_pretrained(self._folder, dtype=self._dtype)

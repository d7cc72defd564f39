"""What a pass of the model over a window takes and gives, whether vLLM or the beam search runs it."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from stoker_workers.whisper.rules import Rules


class Pass(NamedTuple):
    features: torch.Tensor
    """The window's spectrogram, as a batch of one."""
    prompt: list[int]
    rules: Rules
    most: int
    """Tokens to write at most, the header included."""
    on_step: Callable[[int], None]
    """Called after every step with the first token, which names the language."""
    on_tokens: Callable[[list[int]], None] = lambda _tokens: None
    """The same with all of them so far."""


class Written(NamedTuple):
    tokens: list[int]
    scores: list[float]
    """As `Rules.apply` gave them."""

"""What an engine does for speech."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stoker_schemas.speech import SpeechInput

Samples = NDArray[np.float32]


class Spoken(NamedTuple):
    samples: Samples
    """Mono, from -1 to 1."""
    unknown: str = ""
    """The characters that the model has no sound for."""
    is_cut_short: bool = False


class Voices(Protocol):
    """Everything here blocks."""

    rates: dict[str, int]
    """Each voice's sample rate, by its name. The first is the default."""
    takes_length_options: bool

    def speak(self, sentence: str, voice: str, job_input: SpeechInput) -> Spoken: ...

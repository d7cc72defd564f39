"""Reads what speech jobs make."""

import io

import av
import numpy as np

PIPER = {"task": "speech", "source": "rhasspy/piper-voices"}


def decoded(content):
    """The container's name, the sample rate and the samples."""
    with av.open(io.BytesIO(content)) as container:
        frames = list(container.decode(audio=0))
        return container.format.name, frames[0].sample_rate, np.concatenate([f.to_ndarray().ravel() for f in frames])


def seconds(content):
    _, rate, samples = decoded(content)
    return len(samples) / rate

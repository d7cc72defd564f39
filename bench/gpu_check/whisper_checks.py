"""Whisper jobs: word times and beams, which both run on the side model."""

import difflib
import itertools
import re
import wave
from pathlib import Path

import numpy as np

from bench.gpu_check.service import run_job

_RATE = 16_000
_SCRIPT = Path(__file__).parents[1] / "whisper_script.txt"
_LEAST_RIGHT = 0.9
# Random weights never end a window and never sound sure, and the detector takes a tone for no speech.
_FOR_RANDOM_WEIGHTS = {
    "language": "en",
    "vad": False,
    "temperature": 0,
    "return_timestamps": False,
    "max_new_tokens": 16,
}


def run(results, client, model):
    words = "Some words" if _is_random(results) else f"{_LEAST_RIGHT:.0%} of the words right"
    results.check("Whisper with word times", f"{words}, timed in order", _word_times, results, client)
    results.check("Whisper with 2 beams", words, _beams, results, client)


def heavy_jobs(results, client, model):
    options = _options(results, client) | {"word_timestamps": True}
    return [("whisper", options)] * model.get("slots", 8)


def _word_times(results, client):
    result = run_job(client, "whisper", _options(results, client) | {"word_timestamps": True})
    figure, passed = _judge_text(results, result.text)
    times = [time for word in result.words for time in (word.start, word.end)]
    in_order = all(earlier <= later for earlier, later in itertools.pairwise([0, *times, result.duration + 0.02]))
    timed = in_order and len(set(times)) > 1
    return f"{figure}; {len(result.words)} timed, {'in' if in_order else 'out of'} order", passed and timed


def _beams(results, client):
    return _judge_text(results, run_job(client, "whisper", _options(results, client) | {"num_beams": 2}).text)


def _judge_text(results, text):
    heard = _words(text)
    if _is_random(results):
        return f"{len(heard)} words", bool(heard)
    spoken = _words(_spoken_text())
    right = sum(block.size for block in difflib.SequenceMatcher(None, spoken, heard).get_matching_blocks())
    return f"{right} of {len(spoken)} words right", right >= _LEAST_RIGHT * max(len(spoken), len(heard))


def _options(results, client):
    path = results.folder / "models" / "recording.wav"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        if _is_random(results):
            _write_tone(path)
        else:
            # Piper is a development package, and its voice is a download.
            from tests.support.speech import speak

            speak(_spoken_text(), path)
    options = _FOR_RANDOM_WEIGHTS if _is_random(results) else {}
    return options | {"file_id": client.upload(path).id}


def _write_tone(path):
    """It swells and fades, since a steady sound is passed over."""
    seconds = np.arange(8 * _RATE) / _RATE
    samples = np.sin(2 * np.pi * (200 + 30 * seconds) * seconds) * np.sin(2 * np.pi * seconds) ** 2
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, _RATE, 0, "NONE", ""))
        file.writeframes((samples * 16_000).astype("<i2").tobytes())


def _is_random(results):
    return "whisper" in results.random_tasks


def _spoken_text():
    return _SCRIPT.read_text().splitlines()[0]


def _words(text):
    return re.findall(r"\w+", text.lower())

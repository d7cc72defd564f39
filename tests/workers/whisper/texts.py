"""What the tests say."""

import ctypes
import functools
import re

import espeakng_loader
import numpy as np

from tests.support.speech import RATE, resample, synthesize

TINY = "openai/whisper-tiny"
SENTENCE = "The children walked to the river and watched the boats."
STORY = [
    "The old man opened the window and looked at the garden.",
    "It had been raining all night, and the grass was still wet.",
    "A small brown dog was waiting for him under the apple tree.",
    "He put on his coat and went down to the kitchen.",
    "There was no bread left, so he decided to go to the market.",
    "On the way he met a woman who was carrying a heavy basket.",
    "They talked about the weather and the price of coffee.",
    "She told him that her daughter had moved to another country.",
    "When they reached the bridge, the sun finally came out.",
    "He bought some cheese, a newspaper and a bottle of milk.",
    "Then he walked slowly home and made himself a good breakfast.",
]


def words_of(text):
    return " ".join(re.findall(r"[\w']+", text.lower()))


def spoken():
    return synthesize(SENTENCE)


def story(sentences=None):
    """Its first sentences, or all of it."""
    return np.concatenate([synthesize(sentence) for sentence in STORY[:sentences]])


@functools.cache
def breathless():
    """The story twice over, with every pause taken out, and its words."""
    frames = story()[: len(story()) // 160 * 160].reshape(-1, 160)
    near_sound = np.convolve(np.abs(frames).max(1) > 0.03, np.ones(7), "same") > 0
    sound = np.tile(frames[near_sound].ravel(), 2)
    assert len(sound) > 55 * RATE
    return sound, words_of(" ".join(STORY * 2))


@functools.cache
def german():
    """By eSpeak. Whisper takes an English Piper voice for English, whatever it reads."""
    text = b"Guten Morgen. Ich habe eine Frage. Wir gehen heute mit den Kindern in die Schule."
    espeak, samples = ctypes.CDLL(espeakng_loader.get_library_path()), []
    synchronous, words_a_minute, utf_8 = 2, 1, 1

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p)
    def keep(sound, count, _events):
        samples.extend(sound[:count])
        return 0

    rate = espeak.espeak_Initialize(synchronous, 0, espeakng_loader.get_data_path().encode(), 0)
    espeak.espeak_SetSynthCallback(keep)
    espeak.espeak_SetVoiceByName(b"de")
    espeak.espeak_SetParameter(words_a_minute, 140, 0)
    espeak.espeak_Synth(text, len(text) + 1, 0, 1, 0, utf_8, None, None)
    return resample(np.array(samples) / 2**15, rate, RATE)

"""Time to the first sound through `/v1/audio/speech`, beside Piper's own time for that sentence."""

import argparse
import asyncio
import time
from statistics import median

import uvloop
from huggingface_hub import hf_hub_download
from piper import PiperVoice

from bench.common import deployment, session, verdict
from bench.whisper_speech import PARAGRAPHS
from stoker_workers.speech.sentences import sentences_of
from tests.support.speech import VOICES

REPOSITORY = "rhasspy/piper-voices"


async def first_sound(http, text, format):
    began = time.perf_counter()
    async with http.post("/v1/audio/speech", json={"input": text, "response_format": format}) as answer:
        assert answer.status == 200, await answer.text()
        # More than any header.
        await answer.content.readexactly(1024)
        seconds = time.perf_counter() - began
        await answer.read()
    return seconds


async def measure(url, options):
    file, _ = (hf_hub_download(REPOSITORY, VOICES[options.voice] + end) for end in ("", ".json"))
    voice, sentences = PiperVoice.load(file), sentences_of(" ".join(PARAGRAPHS))[: options.sentences + 1]
    ours, theirs = [], []
    async with session(url) as http:
        for sentence in sentences:
            await asyncio.sleep(0.2)
            ours.append(await first_sound(http, f"{sentence} That is all.", options.format))
            await asyncio.sleep(0.2)
            began = time.perf_counter()
            list(voice.synthesize(sentence))
            theirs.append(time.perf_counter() - began)
    # The first warms both up.
    ours, theirs = ours[1:], theirs[1:]
    print(f"Stoker: {1000 * median(ours):.0f} ms. Piper alone: {1000 * median(theirs):.0f} ms.")
    ratio = median(one / other for one, other in zip(ours, theirs, strict=True))
    verdict("First sound", f"{ratio:.2f} times Piper's", "at most 1.2", ratio <= 1.2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voice", choices=VOICES, default="ljspeech")
    parser.add_argument("--format", default="mp3")
    parser.add_argument("--sentences", type=int, default=20)
    options = parser.parse_args()
    model = {"task": "speech", "source": REPOSITORY, "engine": {"voices": [VOICES[options.voice]]}}
    with deployment(models={"voice": model}) as cluster:
        uvloop.run(measure(cluster.start().url, options))


if __name__ == "__main__":
    main()

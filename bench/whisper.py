"""Whisper jobs beside faster-whisper's batched pipeline: the same weights, precision, threads and recording."""

import argparse
import json
import statistics
import time
from pathlib import Path

import jiwer
from ctranslate2.converters import TransformersConverter
from faster_whisper import BatchedInferencePipeline, WhisperModel
from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

from bench.common import deployment, verdict
from bench.whisper_speech import CACHE, PARAGRAPHS, paragraphs
from stoker_schemas.hardware import cpu_cores
from stoker_schemas.model_config import ModelConfig
from stoker_workers.weights import fetch
from tests.support.speech import RATE, write_wav


def converted(folder):
    if not (target := CACHE / f"ctranslate2-{folder.name}").exists():
        files = ["tokenizer.json", "preprocessor_config.json"]
        TransformersConverter(str(folder), copy_files=files).convert(str(target), quantization="float32")
    return target


def peer(folder, precision, batch_size, warm_up):
    pipeline = BatchedInferencePipeline(
        WhisperModel(str(folder), "cpu", compute_type=precision, cpu_threads=cpu_cores())
    )

    def transcribe(path):
        return "".join(part.text for part in pipeline.transcribe(str(path), beam_size=1, batch_size=batch_size)[0])

    transcribe(warm_up)
    return transcribe


def compare_word_times(client, recording, reference, normal):
    expected = json.loads(reference.read_text())
    words = client.run("whisper", {"file_id": recording, "word_timestamps": True}).result.words
    same = [normal(word.word) for word in words] == [normal(word["word"]) for word in expected]
    verdict(f"Words of {recording.name}", f"{len(words)} of {len(expected)}", "the same", same)
    if same:
        errors = [abs(ours.end - theirs["end"]) for ours, theirs in zip(words, expected, strict=True)]
        median = statistics.median(errors)
        verdict("Word ends", f"median {median:.3f} s off, worst {max(errors):.3f} s", "0.15 s", median <= 0.15)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=16, help="faster-whisper's; ours is max_windows, 16")
    parser.add_argument("--words", nargs=2, type=Path, metavar=("RECORDING", "JSON"), help="also check word times")
    given = parser.parse_args()

    folder = fetch(ModelConfig(source=given.model), print).folder
    normal = EnglishTextNormalizer(json.loads((folder / "normalizer.json").read_text()))
    sounds = list(paragraphs())
    recording, warm_up = write_wav(CACHE / "speech.wav", sounds), write_wav(CACHE / "warm-up.wav", sounds[0])
    truth, seconds = normal(" ".join(PARAGRAPHS)), sum(map(len, sounds)) / RATE
    print(f"{seconds:.0f} s, {len(truth.split())} words, {cpu_cores()} threads", flush=True)

    model = {"task": "whisper", "source": given.model, "slots": 8}
    with deployment(models={"whisper": model, "int8": model | {"engine": {"quantization": "int8"}}}) as cluster:
        client = cluster.start(workers=["whisper", "int8"]).client
        for name in cluster.settings.models:
            client.run("whisper", {"file_id": warm_up}, model=name)
        contenders = {
            "Stoker": lambda path: client.run("whisper", {"file_id": path}).text,
            "Stoker int8": lambda path: client.run("whisper", {"file_id": path}, model="int8").text,
            "float32": peer(converted(folder), "float32", given.batch_size, warm_up),
            "int8": peer(converted(folder), "int8", given.batch_size, warm_up),
        }
        times, errors = {name: [] for name in contenders}, {}
        for _ in range(given.rounds):
            for name, transcribe in contenders.items():
                start = time.perf_counter()
                text = transcribe(recording)
                times[name].append(time.perf_counter() - start)
                errors[name] = 100 * jiwer.wer(truth, normal(text))
                print(f"{name:12} {times[name][-1]:6.1f} s, word error rate {errors[name]:.2f}%", flush=True)
        if given.words:
            compare_word_times(client, *given.words, normal)

    for ours, theirs, least in [("Stoker", "float32", 1), ("Stoker int8", "int8", 1.1)]:
        gap, ratio = errors[ours] - errors[theirs], statistics.median(times[theirs]) / statistics.median(times[ours])
        verdict(f"Word error rate in {theirs}", f"{gap:+.2f} points", "+0.5 at most", gap <= 0.5)
        verdict(f"Speed in {theirs}", f"{ratio:.2f}", f"{least} at least", ratio >= least)


if __name__ == "__main__":
    main()

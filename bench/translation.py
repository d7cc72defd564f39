"""Translation jobs beside transformers' `generate`, one at a time and as a padded batch, and beside CTranslate2."""

import argparse
import asyncio
from statistics import median

import ctranslate2
import uvloop
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from bench.common import deployment, paired, run_job, session, take_turns, verdict
from bench.whisper_speech import CACHE, PARAGRAPHS
from stoker_schemas.hardware import cpu_cores
from stoker_schemas.model_config import ModelConfig
from stoker_workers.speech.sentences import sentences_of
from stoker_workers.weights import fetch

T5 = "google-t5/t5-small"
MOST = 128


def peers(prompts, beams):
    folder = fetch(ModelConfig(source=T5), print).folder
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    if not (converted := CACHE / f"ctranslate2-{folder.name}").exists():
        ctranslate2.converters.TransformersConverter(str(folder)).convert(str(converted), quantization="float32")
    translator = ctranslate2.Translator(str(converted), compute_type="float32", intra_threads=cpu_cores())

    def generate(texts):
        inputs = tokenizer(texts, padding=True, return_tensors="pt")
        made = model.generate(**inputs, max_new_tokens=MOST, num_beams=beams)
        return tokenizer.batch_decode(made, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    async def in_turn(_round):
        return [generate([prompt])[0] for prompt in prompts]

    async def padded(_round):
        return generate(prompts)

    async def with_ctranslate2(_round):
        sources = [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(prompts).input_ids]
        results = translator.translate_batch(sources, beam_size=beams, max_decoding_length=MOST)
        return [tokenizer.convert_tokens_to_string(result.hypotheses[0]) for result in results]

    return {"generate, in turn": in_turn, "generate, padded": padded, "CTranslate2": with_ctranslate2}


async def measure(url, options):
    sentences = sentences_of(" ".join(PARAGRAPHS))[: options.jobs]
    prompts = [f"translate English to German: {sentence}" for sentence in sentences]
    kind, given = ("beam", {"num_beams": options.beams}) if options.beams > 1 else ("generation", {})
    async with session(url) as http:

        async def stoker(_round):
            jobs = [run_job(http, kind, given | {"prompt": prompt, "max_new_tokens": MOST}) for prompt in prompts]
            return [job["result"]["outputs"][0]["text"] for job in await asyncio.gather(*jobs)]

        seconds, texts = await take_turns({"Stoker": stoker} | peers(prompts, options.beams), options.rounds)
    for name in seconds:
        ratio, error = paired(seconds[name], seconds["Stoker"])
        same = sum(ours == theirs for ours, theirs in zip(texts["Stoker"], texts[name], strict=True))
        print(f"{name}: {median(seconds[name]):.2f} s; Stoker is {ratio:.2f} ± {error:.2f} times as fast; {same} same")
    ratio, _ = paired(seconds["generate, in turn"], seconds["Stoker"])
    verdict(f"{len(prompts)} translations at once", f"{ratio:.2f} times generate in turn", "at least 3", ratio >= 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=16)
    parser.add_argument("--beams", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with deployment(models={"t5": {"source": T5}}) as cluster:
        uvloop.run(measure(cluster.start().url, options))


if __name__ == "__main__":
    main()

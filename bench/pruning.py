"""SmolVLM's time to its first token with all of a picture's tokens, and with half of them."""

import argparse
import base64
import io
import itertools
from functools import partial
from statistics import median

import uvloop
from PIL import Image, ImageDraw

from bench.common import deployment, paired, run_job, session, take_turns, verdict

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
_serials = itertools.count()


def picture():
    """Never the same twice, so that no cache has it."""
    drawn, saved = Image.new("RGB", (512, 512), "white"), io.BytesIO()
    ImageDraw.Draw(drawn).ellipse((100 + next(_serials), 100, 400, 400), "red")
    drawn.save(saved, "PNG")
    return {"type": "image", "url": f"data:image/png;base64,{base64.b64encode(saved.getvalue()).decode()}"}


async def first_token(http, ratio, _round):
    content = [picture(), {"type": "text", "text": "What colour is the circle?"}]
    given = {"messages": [{"role": "user", "content": content}], "max_new_tokens": 1, "pruning_ratio": ratio}
    return (await run_job(http, "generation", given))["result"]


async def measure(url, rounds):
    async with session(url) as http:
        seconds, results = await take_turns({ratio: partial(first_token, http, ratio) for ratio in (0, 50)}, rounds)
    for ratio, result in results.items():
        read, text = result["usage"]["prompt_tokens"], result["outputs"][0]["text"]
        print(f"{ratio}% pruned: {read} tokens in {median(seconds[ratio]):.2f} s, and then {text!r}")
    ratio, error = paired(seconds[0], seconds[50])
    verdict("With half pruned", f"{ratio:.2f} times as fast, standard error {error:.2f}", "above 1", ratio > 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=6)
    options = parser.parse_args()
    engine = {"dtype": "float32", "max_model_len": 512, "mm_processor_kwargs": {"do_image_splitting": False}}
    engine["limit_mm_per_prompt"] = {"image": 1}
    with deployment(models={"eyes": {"source": SMOLVLM, "engine": engine}}) as cluster:
        uvloop.run(measure(cluster.start().url, options.rounds))


if __name__ == "__main__":
    main()

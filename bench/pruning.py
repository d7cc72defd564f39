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


def picture(number):
    drawn, saved = Image.new("RGB", (512, 512), "white"), io.BytesIO()
    ImageDraw.Draw(drawn).ellipse((100 + number, 100, 400, 400), "red")
    drawn.save(saved, "PNG")
    return {"type": "image", "url": f"data:image/png;base64,{base64.b64encode(saved.getvalue()).decode()}"}


async def first_token(http, ratio, is_new, _round):
    """A number opens the prompt, so that the prefix cache never has the picture, though the encoder's may."""
    number = next(_serials)
    content = [picture(number if is_new else 0), {"type": "text", "text": "What colour is the circle?"}]
    messages = [{"role": "system", "content": f"{number:03}"}, {"role": "user", "content": content}]
    given = {"messages": messages, "max_new_tokens": 1, "pruning_ratio": ratio}
    return (await run_job(http, "generation", given))["result"]["usage"]


async def measure(url, rounds):
    async with session(url) as http:
        for name, is_new in [("A picture that is encoded already", False), ("A new picture", True)]:
            sides = {ratio: partial(first_token, http, ratio, is_new) for ratio in (0, 50)}
            seconds, usages = await take_turns(sides, rounds)
            for ratio, usage in usages.items():
                print(f"{ratio}% pruned: {usage['prompt_tokens']} tokens in {median(seconds[ratio]):.2f} s")
            ratio, error = paired(seconds[0], seconds[50])
            verdict(name, f"{ratio:.2f} times as fast, standard error {error:.2f}", "above 1", ratio > 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    engine = {"dtype": "float32", "max_model_len": 512, "mm_processor_kwargs": {"do_image_splitting": False}}
    engine["limit_mm_per_prompt"] = {"image": 1}
    with deployment(models={"eyes": {"source": SMOLVLM, "engine": engine}}) as cluster:
        uvloop.run(measure(cluster.start().url, options.rounds))


if __name__ == "__main__":
    main()

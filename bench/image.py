"""An image job with a preview at every step, from submit to downloaded file, beside the bare pipeline call."""

import tempfile
import time
from statistics import median

import diffusers
import numpy as np
import torch
import transformers

from bench.common import deployment, verdict
from tests.workers.image import pipelines
from tests.workers.image.drawing import pixels

ROUNDS, SEED, LEAST_SECONDS = 7, 1, 10
OPTIONS = {"prompt": "a lighthouse at dusk", "width": 512, "height": 512}


def build(folder):
    """Random weights, narrowed so that steps are short: the more steps a second, the more previews weigh."""
    torch.manual_seed(0)
    for library in (diffusers, transformers):
        library.utils.logging.disable_progress_bar()
    pipelines.sd(
        parts={"scheduler": diffusers.EulerDiscreteScheduler(**pipelines.NOISE)},
        block_out_channels=(64, 128, 128),
        down_block_types=("DownBlock2D", "DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D", "UpBlock2D"),
    ).save_pretrained(folder)
    pipeline = diffusers.StableDiffusionPipeline.from_pretrained(folder)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline.to("cuda" if torch.cuda.is_available() else "cpu")


def bare(pipeline, steps):
    began = time.perf_counter()
    [image] = pipeline(**OPTIONS, num_inference_steps=steps, generator=torch.Generator().manual_seed(SEED)).images
    return time.perf_counter() - began, image


def as_job(client, steps):
    began = time.perf_counter()
    events = list(client.stream(client.submit("image", OPTIONS | {"num_inference_steps": steps, "seed": SEED})))
    content = client.download(events[-1].job.result.images[0].file_id)
    return time.perf_counter() - began, content, [event.data["preview"] for event in events if "preview" in event.data]


def main():
    with tempfile.TemporaryDirectory() as folder:
        pipeline = build(folder)
        model = {"task": "image", "source": folder, "slots": 1, "engine": {"max_steps": 500, "dtype": "float32"}}
        with deployment(models={"image": model}) as cluster:
            client = cluster.start().client
            as_job(client, 2)
            _, short, long = (bare(pipeline, steps)[0] for steps in (2, 2, 22))
            steps = min(500, round(1.3 * LEAST_SECONDS / ((long - short) / 20)))
            rounds = []
            for number in range(ROUNDS):
                # Each goes first in turn, in case the machine's speed drifts.
                if number % 2:
                    (job, content, previews), (alone, image) = as_job(client, steps), bare(pipeline, steps)
                else:
                    (alone, image), (job, content, previews) = bare(pipeline, steps), as_job(client, steps)
                assert np.array_equal(pixels(content), pixels(image))
                rounds.append((alone, job))
                shown = f"{len(previews)} previews in {steps} steps, the largest {max(map(len, previews))} bytes"
                print(f"bare {alone:.2f} s, job {job:.2f} s, ratio {job / alone:.3f}; {shown}", flush=True)
    alone, job = map(median, zip(*rounds, strict=True))
    ratio = median(job / alone for alone, job in rounds)
    figure = f"{ratio:.3f} times the bare call ({job:.2f} s and {alone:.2f} s)"
    verdict("Image job", figure, f"1.05, on {LEAST_SECONDS} s or more", ratio <= 1.05 and alone >= LEAST_SECONDS)


if __name__ == "__main__":
    main()

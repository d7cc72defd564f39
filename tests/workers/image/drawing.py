"""Pictures to start from, and diffusers' own answer to compare with."""

import io

import numpy as np
from PIL import Image

FAMILIES = {"sd": "StableDiffusion", "sdxl": "StableDiffusionXL", "sd3": "StableDiffusion3", "flux": "Flux"}


def scene(width=96, height=64):
    """Smooth, and different under every flip and turn."""
    x, y = np.meshgrid(np.linspace(0, 1, width), np.linspace(0, 1, height))
    return Image.fromarray((np.dstack([x, y, (1 - x) * (1 - y)]) * 255).astype(np.uint8))


def patch(width=96, height=64):
    """A mask whose edges do not lie on the grid of the latents."""
    mask = Image.new("L", (width, height))
    mask.paste(255, (width // 5, height // 5, width * 3 // 5, height * 4 // 5))
    return mask


def saved(picture, format="PNG", **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def pixels(picture):
    return np.asarray(Image.open(io.BytesIO(picture)) if isinstance(picture, bytes) else picture).astype(int)


def made(client, job):
    """The pixels of each image of a job that has succeeded."""
    assert job.status == "succeeded", job.error
    return [pixels(client.download(image.file_id)) for image in job.result.images]


def reference(folder, family="sd", mode=""):
    import diffusers

    pipeline = getattr(diffusers, f"{FAMILIES[family]}{mode}Pipeline").from_pretrained(folder)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def directly(pipeline, seed, **options):
    import torch

    drawn = pixels(pipeline(generator=torch.Generator().manual_seed(seed), **options).images[0])
    assert drawn.std() > 1, "a flat image would match too much"
    return drawn

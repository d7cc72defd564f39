"""Random weights draw nothing to recognise. So here the VAE only mixes colours, and the denoiser knows the noise."""

from types import SimpleNamespace

import pytest
from PIL import Image

from tests.workers.image.drawing import pixels, scene

pytestmark = pytest.mark.slow


def mixing_vae(channels):
    import torch
    from diffusers.configuration_utils import FrozenDict

    mix, vae = torch.randn(channels, 3, generator=torch.Generator().manual_seed(0)), torch.nn.Module()
    vae.config, vae.device = FrozenDict(scaling_factor=0.4, shift_factor=0.1), "cpu"
    shrink = torch.nn.AvgPool2d(8)
    vae.encode = lambda picture: SimpleNamespace(latents=torch.einsum("lc,bchw->blhw", mix, shrink(picture)))
    vae.decode = lambda latents: SimpleNamespace(sample=torch.einsum("cl,blhw->bchw", mix.pinverse(), latents))
    return vae


@pytest.mark.parametrize(
    ("family", "scheduler", "predicts"),
    [
        *(("SD", name, "epsilon") for name in ("DDIM", "PNDM", "DPMSolverMultistep", "EulerDiscrete", "LCM")),
        *(("SD", name, "v_prediction") for name in ("DDIM", "EulerDiscrete")),
        ("SD3", "FlowMatchEulerDiscrete", "flow"),
        ("FLUX", "FlowMatchEulerDiscrete", "flow"),
    ],
)
def test_the_first_preview_of_a_perfect_denoiser_is_already_the_picture(family, scheduler, predicts):
    import diffusers
    import torch

    from stoker_workers.image import families
    from stoker_workers.image.previews import Palette, Previewer
    from tests.workers.image.pipelines import NOISE

    vae = mixing_vae(16 if predicts == "flow" else 4)
    goal = torch.from_numpy(pixels(scene(96, 64)) / 127.5 - 1).permute(2, 0, 1)[None].float()
    clean = (vae.encode(goal).latents - 0.1) * 0.4
    if family == "FLUX":
        clean = diffusers.FluxPipeline._pack_latents(clean, *clean.shape)
    config = {} if predicts == "flow" else NOISE | {"prediction_type": predicts}
    steps = getattr(diffusers, f"{scheduler}Scheduler")(**config)
    steps.set_timesteps(10)
    noise, first = torch.randn_like(clean), steps.timesteps[:1]
    if predicts == "flow":
        output, sample = noise - clean, steps.scale_noise(clean, first, noise)
    else:
        velocity = diffusers.DDIMScheduler(**NOISE).get_velocity(clean, noise, first.long())
        output = noise if predicts == "epsilon" else velocity
        sample = steps.add_noise(clean, noise, first)

    unpack = diffusers.FluxPipeline._unpack_latents
    pipeline = SimpleNamespace(scheduler=steps, vae_scale_factor=8, _unpack_latents=unpack)
    previewer = Previewer(Palette(vae), getattr(families, family), pipeline, (96, 64))
    steps.step(output, first[0], sample)
    error = abs(pixels(previewer.picture()) - pixels(scene(96, 64).resize((12, 8), Image.Resampling.BOX))).max()
    # Of 255. The palette's ridge pulls colours a little towards grey.
    assert error <= 10

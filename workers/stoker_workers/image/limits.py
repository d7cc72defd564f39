"""Reads from a loaded pipeline what it can take."""

from collections.abc import Iterator
from typing import Any

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.errors import Failure
from stoker_schemas.image import MAX_SIDE, ImageInput, ImageLimits
from stoker_workers.image.families import FLUX, SD3, Family
from stoker_workers.image.schedulers import Schedulers
from stoker_workers.image.settings import ImageSettings

_FEW_STEPS = 4


def limits_of(
    pipeline: Any, family: Family, settings: ImageSettings, schedulers: Schedulers, adapters: list[str]
) -> ImageLimits:
    denoiser, factor = family.denoiser(pipeline).config, pipeline.vae_scale_factor
    consistency = bool(denoiser.get("time_cond_proj_dim"))
    unguided = family is FLUX and not denoiser.guidance_embeds
    masks_only = family is not FLUX and denoiser.in_channels > pipeline.vae.config.latent_channels

    encoders = [suffix for suffix in family.encoders if getattr(pipeline, f"text_encoder{suffix}") is not None]
    if missing := set(family.encoders) - {*encoders, "_3"}:
        raise ConfigError(f"This pipeline has no text_encoder{min(missing)}. A refiner cannot be served on its own.")
    # Models that have guidance distilled into them never run the pass that reads a negative prompt.
    stems = ["prompt"] if consistency or family is FLUX else ["prompt", "negative_prompt"]

    sample = pipeline.default_sample_size if family is FLUX else denoiser.sample_size
    height, width = (side * factor for side in ([sample] * 2 if isinstance(sample, int) else sample))
    width, height = settings.width or width, settings.height or height
    multiple = max(8, factor * (denoiser.patch_size if family is SD3 else 2 if family is FLUX else 1))
    positions = denoiser.pos_embed_max_size if family is SD3 else None

    usual_steps = min(_FEW_STEPS if consistency or unguided else family.steps, settings.max_steps)
    usual_guidance = 8.5 if consistency else family.guidance
    guidance = usual_guidance if settings.guidance_scale is None else settings.guidance_scale
    t5_tokens = 512 if family is FLUX and not unguided else 256
    limits = ImageLimits(
        family=family.name,
        modes=["inpainting"] if masks_only else ["text_to_image", "image_to_image", "inpainting"],
        prompts=[stem + suffix for stem in stems for suffix in encoders],
        width=width,
        height=height,
        multiple_of=multiple,
        max_side=min(positions * multiple, MAX_SIDE) if positions else MAX_SIDE,
        max_pixels=settings.max_pixels or max(4 * width * height, 1024**2),
        num_inference_steps=settings.num_inference_steps or usual_steps,
        guidance_scale=None if unguided else guidance,
        max_sequence_length=t5_tokens if family.t5 in encoders else None,
        scheduler=settings.scheduler,
        schedulers=schedulers.most_steps(settings.max_steps),
        adapters=adapters,
    )
    try:
        defaults = {"width": width, "height": height, "guidance_scale": settings.guidance_scale}
        ImageInput.model_validate({"prompt": "", "image_id": "any", "mask_id": "any"} | defaults).check_against(limits)
    except Failure as error:
        raise ConfigError(f"engine.{error.message.removeprefix('input.')}") from None
    return limits


def truncations(pipeline: Any, family: Family, limits: ImageLimits, job_input: ImageInput) -> Iterator[str]:
    """A sentence for each text that an encoder does not read to its end."""
    for option in limits.prompts:
        stem, _, suffix = option.partition("prompt")
        name = option if getattr(job_input, option) else f"{stem}prompt"
        tokenizer = getattr(pipeline, f"tokenizer{suffix}")
        length = len(tokenizer(getattr(job_input, name) or "", verbose=False).input_ids)
        if suffix == family.t5:
            reader, most = "T5 (see max_sequence_length)", job_input.max_sequence_length or limits.max_sequence_length
        else:
            reader, most = "CLIP", tokenizer.model_max_length
        if most and length > most:
            yield f"input.{name} has {length} tokens, and {reader} reads only the first {most}."

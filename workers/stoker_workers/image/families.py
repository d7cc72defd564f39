"""What differs between Stable Diffusion 1.5, SDXL, SD3 and Flux."""

import importlib
from dataclasses import dataclass
from typing import Any

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.image import Mode

_SUFFIXES: dict[Mode, str] = {"text_to_image": "", "image_to_image": "Img2Img", "inpainting": "Inpaint"}


@dataclass(frozen=True)
class Family:
    name: str
    prefix: str
    """Of its pipelines' class names."""
    encoders: tuple[str, ...]
    """The suffixes of its text encoders, which are those of their tokenizers and prompts too."""
    steps: int
    guidance: float
    t5: str | None = None
    """Which of the encoders is a T5."""
    flow: bool = False
    """A transformer trained by flow matching, as opposed to a UNet."""

    def pipeline(self, mode: Mode) -> Any:
        return getattr(importlib.import_module("diffusers"), f"{self.prefix}{_SUFFIXES[mode]}Pipeline")

    @property
    def denoiser_name(self) -> str:
        return "transformer" if self.flow else "unet"

    def denoiser(self, pipeline: Any) -> Any:
        return getattr(pipeline, self.denoiser_name)


SD = Family("sd", "StableDiffusion", ("",), 50, 7.5)
SDXL = Family("sdxl", "StableDiffusionXL", ("", "_2"), 50, 5.0)
SD3 = Family("sd3", "StableDiffusion3", ("", "_2", "_3"), 28, 7.0, t5="_3", flow=True)
FLUX = Family("flux", "Flux", ("", "_2"), 28, 3.5, t5="_2", flow=True)

_BY_CLASS = {
    f"{family.prefix}{suffix}Pipeline": family for family in (SD, SDXL, SD3, FLUX) for suffix in _SUFFIXES.values()
}
# A latent consistency model has SD's parts, and only SD's pipelines can inpaint with them.
_BY_CLASS |= {"LatentConsistencyModelPipeline": SD, "LatentConsistencyModelImg2ImgPipeline": SD}


def family_of(index: dict[str, Any]) -> Family:
    """`index` is a checkpoint's `model_index.json`."""
    name = str(index.get("_class_name"))
    if name not in _BY_CLASS:
        raise ConfigError(f"This is a {name}. Image models are of the Stable Diffusion 1.5, SDXL, SD3 or Flux family.")
    return _BY_CLASS[name]

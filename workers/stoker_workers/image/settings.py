"""The `engine` table of an image model."""

from typing import Any, Literal

from pydantic import Field

from stoker_schemas.base import Closed
from stoker_schemas.config_loader import engine_settings
from stoker_schemas.image import MAX_STEPS, MIN_SIDE, Side
from stoker_workers.engine.devices import DeviceSetting


class ImageSettings(Closed):
    device: DeviceSetting = "auto"
    """`auto` takes the GPU if there is one."""
    dtype: Literal["auto", "float32", "float16", "bfloat16"] = "auto"
    """`auto` is float32 on a CPU. On a GPU it is float16 for SD and SDXL, and bfloat16 for SD3 and Flux."""
    variant: str | None = Field(None, pattern=r"^\w+$")
    """Which of a repository's sets of weights to take, such as `fp16`."""
    offload: Literal["none", "model", "sequential"] = "none"
    """Keep idle parts (`model`) or idle layers (`sequential`) off the GPU."""
    compile: bool = False
    """Run the denoiser through `torch.compile`. A new size or adapter may compile again, within `stall_seconds`."""
    vae_tiling: bool = False
    """Decode large images in tiles, which takes less memory."""
    working_memory_gib: float | None = Field(None, gt=0)
    """The most that drawing may take beside the loaded weights. The default is the rest of the worker's budget."""
    max_batch_pixels: int | None = Field(None, ge=1)
    """Images share a pass while their pixels add up to this. The default is 8 of 1024x1024, or on a CPU one 512x512."""
    step_cache: Literal["first_block", "taylorseer"] | None = None
    """Skips parts of the denoiser, which is faster and changes the images. Both fit Flux, and `taylorseer` SD3."""
    step_cache_threshold: float = Field(0.05, ge=0)
    """With `first_block`, a step is skipped if its first block's output changed by less than this share."""
    step_cache_interval: int = Field(5, ge=1)
    """With `taylorseer`, one step in this many is worked out in full."""
    safety_checker: bool = True
    """Run the checkpoint's safety checker, if it has one."""

    max_pixels: int | None = Field(None, ge=MIN_SIDE**2)
    """The largest width times height. The default is four times the default size, and at least 1024x1024."""
    max_steps: int = Field(150, ge=1, le=MAX_STEPS)
    """The largest `num_inference_steps`."""

    width: Side | None = None
    """For jobs that give none. The default is the model's."""
    height: Side | None = None
    """For jobs that give none. The default is the model's."""
    num_inference_steps: int | None = Field(None, ge=1)
    """For jobs that give none. The default is the model's."""
    guidance_scale: float | None = Field(None, ge=0, le=50)
    """For jobs that give none. The default is the model's."""
    scheduler: str = "default"
    """For jobs that give none. The default is the model's."""


def read_settings(engine: dict[str, Any]) -> ImageSettings:
    return engine_settings(ImageSettings, engine)

"""The `image` kind."""

import secrets
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from stoker_schemas.addresses import FileRef
from stoker_schemas.base import Answer, Label, quoted, refuse, suggestion
from stoker_schemas.codec import Json, well_formed
from stoker_schemas.declarations import Kind, TaskSpec
from stoker_schemas.errors import Code, Failure, refused_option
from stoker_schemas.facts import ModelLimits
from stoker_schemas.gen_ai import GenAI
from stoker_schemas.inputs import JobInput
from stoker_schemas.outputs import OutputFile
from stoker_schemas.progress import Replace, Update

EXAMPLE: Json = {"prompt": "A lighthouse at dusk, oil on canvas", "width": 512, "height": 512}

PROMPTS = ("prompt", "prompt_2", "prompt_3", "negative_prompt", "negative_prompt_2", "negative_prompt_3")
MIN_SIDE, MAX_SIDE, MAX_STEPS = 64, 8192, 500
_NEEDS = {"mask_id": "image_id", "mask_by_alpha": "mask_id", "strength": "image_id", "adapter_scale": "adapter"}

Mode = Literal["text_to_image", "image_to_image", "inpainting"]
Format = Literal["png", "jpeg", "webp"]
Side = Annotated[int, Field(ge=MIN_SIDE, le=MAX_SIDE)]
Prompt = Annotated[
    str, Field(max_length=10_000), BeforeValidator(lambda text: well_formed(text) if isinstance(text, str) else text)
]


class ImageLimits(Answer):
    """What an image model takes, and its defaults. It stands under `image` in the model's limits."""

    family: str
    """`sd`, `sdxl`, `sd3` or `flux`."""
    modes: list[str]
    """Among `text_to_image`, `image_to_image` and `inpainting`."""
    prompts: list[str]
    """The prompt options that the model reads."""
    width: int
    """The default width."""
    height: int
    """The default height."""
    multiple_of: int
    """Width and height are multiples of this."""
    max_side: int
    """The largest width or height."""
    max_pixels: int
    """The largest width times height."""
    num_inference_steps: int
    """The default number of steps."""
    guidance_scale: float | None
    """The default guidance, or null if the model has none."""
    max_sequence_length: int | None
    """The default length for the T5 encoder, or null if the model has none."""
    scheduler: str
    """The default scheduler."""
    schedulers: dict[str, int]
    """Each scheduler's name, and the most steps that it takes."""
    adapters: list[str]
    """The names of the LoRA adapters."""


class ImageInput(JobInput):
    prompt: Prompt
    """What to draw."""
    prompt_2: Prompt | None = None
    """For the second text encoder of SDXL, SD3 and Flux, which otherwise reads `prompt`."""
    prompt_3: Prompt | None = None
    """For the third text encoder of SD3, which otherwise reads `prompt`."""
    negative_prompt: Prompt | None = None
    """What to steer away from. Needs a `guidance_scale` above 1."""
    negative_prompt_2: Prompt | None = None
    """For the second text encoder, which otherwise reads `negative_prompt`."""
    negative_prompt_3: Prompt | None = None
    """For the third text encoder, which otherwise reads `negative_prompt`."""
    max_sequence_length: int | None = Field(None, ge=2, le=512)
    """Tokens that the T5 encoder of SD3 and Flux reads."""

    width: Side | None = None
    """In pixels. The default is the model's, or follows the picture in `image_id`."""
    height: Side | None = None
    """In pixels. The default is the model's, or follows the picture in `image_id`."""
    num_inference_steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    """The default is the model's."""
    guidance_scale: float | None = Field(None, ge=0, le=50)
    """How closely to follow the prompt. The default is the model's."""
    num_images_per_prompt: int = Field(1, ge=1, le=64)
    """How many images to make, one after the other."""
    seed: int | None = Field(None, ge=0, lt=2**64)
    """Drawn at submit if there is none. Image i uses seed + i."""
    scheduler: Label | None = None
    """One of the model's schedulers, such as `euler` or `dpmpp_2m_karras`."""
    adapter: Label | None = None
    """One of the LoRA adapters in the model's config."""
    adapter_scale: float = Field(1.0, ge=-4, le=4)
    """How strongly `adapter` acts."""

    image_id: FileRef | None = None
    """An uploaded picture to start from."""
    mask_id: FileRef | None = None
    """An uploaded mask for `image_id`. White is repainted, and the rest comes back unchanged."""
    mask_by_alpha: bool = False
    """Read a mask that has transparency as OpenAI does: the transparent part is repainted, whatever its colours."""
    strength: float | None = Field(None, gt=0, le=1)
    """How far to leave the picture behind: this share of the steps is run. The default is 0.8, or 1 with a mask."""

    preview_every: int = Field(1, ge=0, le=MAX_STEPS)
    """Steps between previews; 0 for none."""
    format: Format = "png"
    """The type of the files."""

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        for name, needed in _NEEDS.items():
            if name in self.model_fields_set and getattr(self, needed) is None:
                raise refuse(name, f"Has no effect without {needed}.")
        return self

    @property
    def mode(self) -> Mode:
        return "inpainting" if self.mask_id else "image_to_image" if self.image_id else "text_to_image"

    @property
    def share(self) -> float:
        """`strength`, or what stands for it."""
        return self.strength or (0.8 if self.mode == "image_to_image" else 1.0)

    def steps_to_run(self, model: ImageLimits) -> int:
        """For each image. The families round differently, and this must agree with their pipelines."""
        steps = self.num_inference_steps or model.num_inference_steps
        return steps - int(steps - steps * self.share) if model.family in ("sd3", "flux") else int(steps * self.share)

    def stored(self) -> Json:
        return super().stored() | ({"seed": secrets.randbits(32)} if self.seed is None else {})

    def files(self) -> dict[str, str]:
        return {name: file_id for name in ("image_id", "mask_id") if (file_id := getattr(self, name))}

    def cost(self, file_bytes: int) -> float:
        """In steps of a megapixel. The model's defaults are not known here, so common ones stand in."""
        steps = (self.num_inference_steps or 30) * self.share * self.num_images_per_prompt
        return max(steps, 1) * (self.width or self.height or 1024) * (self.height or self.width or 1024) / 2**20

    def check(self, limits: ModelLimits) -> None:
        limits.check_adapter(self.adapter)
        if known := getattr(limits, "image", None):
            # These are the newer, after a change at run time.
            adapters = {} if limits.adapters is None else {"adapters": limits.adapters}
            self.check_against(ImageLimits.model_validate(known | adapters))

    def check_against(self, model: ImageLimits) -> None:
        if self.mode not in model.modes:
            raise _unsupported("mask_id", "This model only inpaints, so it needs image_id and mask_id.")
        if self.adapter:
            _check_choice("adapter", self.adapter, model.adapters)
        self._check_prompts(model)
        self._check_size(model)
        self._check_steps(model)

    def _check_prompts(self, model: ImageLimits) -> None:
        guidance = model.guidance_scale if self.guidance_scale is None else self.guidance_scale
        for name in filter(lambda name: getattr(self, name), PROMPTS):
            if name not in model.prompts:
                raise _unsupported(name, f"This model reads only {', '.join(model.prompts)}.")
            if name.startswith("negative") and (guidance or 0) <= 1:
                raise refused_option(name, f"Has no effect unless guidance_scale is above 1 (it is {guidance:g}).")
        if model.guidance_scale is None and (guidance or 0) > 1:
            raise _unsupported("guidance_scale", f"This model runs without guidance (got {guidance:g}).")
        if self.max_sequence_length and not model.max_sequence_length:
            raise _unsupported("max_sequence_length", "This model has no T5 encoder.")

    def _check_size(self, model: ImageLimits) -> None:
        for name, side in [("width", self.width), ("height", self.height)]:
            if side and side > model.max_side:
                raise _unsupported(name, f"This model takes at most {model.max_side} (got {side}).")
            if side and (over := side % model.multiple_of):
                near = f"{side - over} or {side - over + model.multiple_of}"
                raise _unsupported(name, f"Must be a multiple of {model.multiple_of}, such as {near} (got {side}).")
        # A side that follows a picture is not known yet.
        width = self.width or (MIN_SIDE if self.image_id else model.width)
        height = self.height or (MIN_SIDE if self.image_id else model.height)
        if width * height > model.max_pixels:
            reason = f"This model draws at most {model.max_pixels:,} pixels (got {width}x{height})."
            raise _unsupported("width" if self.width else "height", reason)

    def _check_steps(self, model: ImageLimits) -> None:
        scheduler, steps = self.scheduler or model.scheduler, self.num_inference_steps or model.num_inference_steps
        _check_choice("scheduler", scheduler, list(model.schedulers))
        if steps > (most := model.schedulers[scheduler]):
            raise _unsupported("num_inference_steps", f"Scheduler {scheduler!r} takes at most {most} (got {steps}).")
        if not self.steps_to_run(model):
            reason = f"{self.share:g} of {steps} steps leaves none to run. Raise strength or num_inference_steps."
            raise refused_option("strength", reason)


def _unsupported(name: str, reason: str) -> Failure:
    return refused_option(name, reason, Code.UNSUPPORTED)


def _check_choice(name: str, choice: str, known: list[str]) -> None:
    if choice not in known:
        choices = f"It has: {', '.join(known) or 'none'}.{suggestion(choice, known)}"
        raise _unsupported(name, f"This model has no {name} {quoted(choice)}. {choices}")


class OutputImage(OutputFile):
    seed: int
    """A job with this seed makes this image alone."""
    width: int
    """In pixels."""
    height: int
    """In pixels."""
    flagged: bool = False
    """The model's safety checker replaced what was drawn with black."""


class ImageResult(Answer):
    images: list[OutputImage] = Field(default_factory=list)
    """The finished images, in order."""
    preview: str | None = None
    """The last preview, a small JPEG as a data URL. A job that has succeeded has none."""


class ImageUpdate(Update):
    preview: Annotated[str | None, Replace()] = None
    """The image that is being drawn."""


def _images_drawn(result: Json, _progress: Json) -> float:
    return len(images) if isinstance(images := result.get("images"), list) else 0


KIND = Kind(
    name="image",
    task="image",
    input=ImageInput,
    result=ImageResult,
    update=ImageUpdate,
    example=EXAMPLE,
    units={"images": _images_drawn},
    gen_ai=GenAI(
        operation="generate_content",
        output_type="image",
        options={"num_images_per_prompt": "choice.count", "seed": "seed"},
    ),
)


def _batches(engine: Json) -> bool:
    return engine.get("offload", "none") == "none" and not (engine.get("compile") or engine.get("step_cache"))


TASK = TaskSpec(
    name="image",
    runner="stoker_workers.image.runner:ImageRunner",
    estimate="stoker_workers.image.estimate:estimate",
    preload="stoker_workers.image.preload:preload",
    settings=("adapters",),
    slots=4,
    batches=_batches,
    # A step cache's state is not saved.
    resumes=lambda engine: not engine.get("step_cache"),
    core_weight=4,
)

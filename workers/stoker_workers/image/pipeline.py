"""One loaded model. It blocks and is not thread-safe, so one thread makes every call."""

import contextlib
import copy
import hashlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import diffusers
import torch
import transformers
from PIL import Image

from stoker_schemas.codec import Json, dumps
from stoker_schemas.errors import Code, Failure
from stoker_schemas.image import MIN_SIDE, ImageInput, ImageLimits, Mode
from stoker_workers.image import loading, memory, sources
from stoker_workers.image.adapters import Adapters
from stoker_workers.image.drawing import Denoiser, Drawing
from stoker_workers.image.families import family_of
from stoker_workers.image.limits import limits_of, truncations
from stoker_workers.image.passes import Call, run_together
from stoker_workers.image.preprocess import Preprocessed
from stoker_workers.image.previews import Palette, Previewer
from stoker_workers.image.schedulers import Schedulers
from stoker_workers.image.settings import ImageSettings
from stoker_workers.image.snapshots import Snapshot
from stoker_workers.image.step_cache import CachedDenoiser
from stoker_workers.runner import RestartNeeded, Setup
from stoker_workers.weights import Weights

_LEAST_WORKING_GIB = 0.25

# Beyond this, a CPU gains nothing from a larger batch. A GPU's is bounded by its memory too.
_BATCH_PIXELS = {"cpu": 512**2, "cuda": 8 * 1024**2}


class Step(NamedTuple):
    done: int
    """Steps. Some schedulers make more passes than that."""
    preview: Callable[[], str]
    snapshot: Snapshot | None


class Order(NamedTuple):
    input: ImageInput
    preprocessed: Preprocessed
    seed: int
    on_step: Callable[[Step], None]
    """Called after each pass of the denoiser. It may raise."""
    checkpoint: Json | None = None
    """A snapshot from an earlier attempt. It is used if it is of this very image."""


class Drawn(NamedTuple):
    picture: Image.Image
    flagged: bool


class ImagePipeline:
    limits: ImageLimits

    def __init__(self, setup: Setup, settings: ImageSettings, weights: Weights) -> None:
        config, say = setup.config, setup.say
        self._settings, self._device = settings, loading.choose_device(settings)
        if not setup.debug:
            # Their warnings quote users' prompts, and what matters in them is said on the job.
            for library in (diffusers, transformers):
                library.utils.logging.set_verbosity_error()
                library.utils.logging.disable_progress_bar()
        folder, self.revision = weights
        index = sources.read_index(folder, config.source)
        family = self._family = family_of(index)

        say("loading the pipeline")
        base = self._base = loading.load(folder, index, family, settings, self._device)
        self._schedulers = Schedulers(family, base.scheduler)
        self.limits = limits_of(base, family, settings, self._schedulers, [])
        self.adapters = Adapters(base, config.adapters, say)
        self.limits.adapters = [name for name in config.adapters if name in self.adapters]
        self._palette, self._vae_dtype = Palette(base.vae), base.vae.dtype
        self.pipelines: dict[Mode, Any] = {"text_to_image": base}
        for mode in ("image_to_image", "inpainting"):
            self.pipelines[mode] = loading.sibling(base, family, mode)
        for pipeline in self.pipelines.values():
            pipeline.set_progress_bar_config(disable=True)
        loading.place(base, family, settings, self._device, setup.memory_gib)
        self._cached = CachedDenoiser(family.denoiser(base), family, settings) if settings.step_cache else None
        self.denoiser = self._cached or family.denoiser(base)
        self.on_gpu = self._device == "cuda"
        # Each of these wraps the modules in a way that holds one image's state, or one batch size.
        self.draws_alone = bool(settings.step_cache or settings.compile or settings.offload != "none")
        self._working_gib = settings.working_memory_gib
        if setup.memory_gib and not self._working_gib:
            self._working_gib = max(_LEAST_WORKING_GIB, setup.memory_gib - sum(memory.part_sizes_gib(base)))
        say("warming up")
        self._warm_up()
        # Not `release_cached`, since it is this worker that is loading.
        torch.cuda.empty_cache()

    def add_adapter(self, name: str, source: str) -> None:
        """Raises `RestartNeeded` where the pipeline has been wrapped since its adapters were loaded."""
        if self._settings.compile or self._settings.offload != "none" or self._cached:
            raise RestartNeeded
        self.adapters.add(name, source)
        self.limits.adapters.append(name)

    def truncations(self, job_input: ImageInput) -> list[str]:
        return list(truncations(self._base, self._family, self.limits, job_input))

    def options(self, job_input: ImageInput) -> Json:
        """The job's options for the pipeline, with the model's defaults filled in."""
        limits = self.limits
        options = {name: text for name in limits.prompts if (text := getattr(job_input, name)) is not None}
        options["num_inference_steps"] = job_input.num_inference_steps or limits.num_inference_steps
        guidance = limits.guidance_scale if job_input.guidance_scale is None else job_input.guidance_scale
        options["guidance_scale"] = guidance or 0.0
        if limits.max_sequence_length:
            options["max_sequence_length"] = job_input.max_sequence_length or limits.max_sequence_length
        return options | ({"strength": job_input.share} if job_input.image_id else {})

    def most_in_a_pass(self, size: tuple[int, int]) -> int:
        return max(1, (self._settings.max_batch_pixels or _BATCH_PIXELS[self._device]) // math.prod(size))

    def memory_cap(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self.on_gpu else memory.cpu_capped(self._working_gib)

    def begin(self, order: Order) -> Drawing:
        """The order's adapter must be in use whenever the drawing is advanced."""
        return Drawing(lambda: self._draw(order), order.seed, self.on_gpu)

    def _draw(self, order: Order) -> Drawn:
        job_input, preprocessed = order.input, order.preprocessed
        pipeline, denoiser = self._own_pipeline(job_input)
        steps, recipe = job_input.steps_to_run(self.limits), self._recipe(order)
        previewer = Previewer(self._palette, self._family, pipeline, preprocessed.size)
        earlier = None
        if order.checkpoint and order.checkpoint["recipe"] == recipe:
            earlier = Snapshot.from_json(order.checkpoint)
            denoiser.skips, denoiser.output_shape = earlier.passes, earlier.output_shape

        def after_pass(_: Any, index: int, __: Any, tensors: Json) -> Json:
            passes, latents = index + 1, tensors["latents"]
            if earlier and passes <= earlier.passes:
                return {"latents": earlier.restore(latents, pipeline.scheduler)} if passes == earlier.passes else {}
            done = passes * steps // pipeline.num_timesteps
            if done == steps and not latents.isfinite().all():
                reason = f"The model's numbers overflowed in {latents.dtype}, which would give a black image."
                raise Failure(Code.RUNNER_FAILED, f"{reason} Try another scheduler, or a wider engine.dtype.")
            snapshot = None
            if not self._cached:
                snapshot = Snapshot.take(recipe, passes, denoiser.output_shape, latents, pipeline.scheduler)
            order.on_step(Step(done, previewer.data_url, snapshot))
            return {}

        options = self.options(job_input)
        if self._family.flow or job_input.mode != "image_to_image":
            options["width"], options["height"] = preprocessed.size
        if preprocessed.picture:
            options["image"] = preprocessed.picture
        if preprocessed.mask:
            options["mask_image"] = preprocessed.mask
        # Noise drawn on the CPU is the same on every device.
        generator = torch.Generator().manual_seed(order.seed)
        try:
            output = pipeline(**options, generator=generator, callback_on_step_end=after_pass)
        finally:
            self._tidy()
        return Drawn(output.images[0], any(getattr(output, "nsfw_content_detected", None) or ()))

    def _own_pipeline(self, job_input: ImageInput) -> tuple[Any, Denoiser]:
        """A pipeline keeps a call's options on itself, so each image gets a copy, over the same modules."""
        pipeline = copy.copy(self.pipelines[job_input.mode])
        pipeline.scheduler = self._schedulers.fresh(job_input.scheduler or self.limits.scheduler)
        denoiser = Denoiser(self._family.denoiser(pipeline))
        vars(pipeline)[self._family.denoiser_name] = denoiser
        # Only the original may hook the modules up again for offloading.
        pipeline._all_hooks = []
        return pipeline, denoiser

    def _recipe(self, order: Order) -> str:
        job_input = order.input
        job = [self.options(job_input), job_input.scheduler or self.limits.scheduler, order.preprocessed.size]
        model = [self.adapters.source_of(job_input.adapter), str(self._vae_dtype), self._device, diffusers.__version__]
        return hashlib.sha256(dumps([order.seed, job, model]).encode()).hexdigest()

    def _tidy(self) -> None:
        """What a pipeline does at its end, if it gets there and is the one that owns the offloading hooks."""
        if self._base.vae.dtype != self._vae_dtype:
            self._base.vae.to(dtype=self._vae_dtype)
        self._base.maybe_free_model_hooks()
        if self._cached:
            self._cached.forget()

    def _warm_up(self) -> None:
        """At full size where kernels are chosen or compiled for it. On a CPU that would only take minutes."""
        limits, job_input = self.limits, {"prompt": "", "num_inference_steps": 2}
        full = self._device == "cuda" or self._settings.compile
        size = (limits.width, limits.height) if full else (MIN_SIDE, MIN_SIDE)
        preprocessed = Preprocessed(size, size)
        if "text_to_image" not in limits.modes:
            job_input |= {"image_id": "blank", "mask_id": "blank"}
            preprocessed.picture, preprocessed.mask = Image.new("RGB", size), Image.new("L", size, 255)
        self.adapters.use(None, 1)
        drawing = self.begin(Order(ImageInput.model_validate(job_input), preprocessed, 0, lambda _: None))
        answer = drawing.advance()
        while isinstance(answer, Call):
            answer = drawing.advance(*run_together(self.denoiser, [answer]))

"""One loaded model. It blocks and is not thread-safe, so one thread makes every call."""

import contextlib
import gc
from collections.abc import Callable
from typing import Any, NamedTuple

import diffusers
import torch
import transformers
from PIL import Image

from stoker_schemas.codec import Json
from stoker_schemas.errors import Code, Failure
from stoker_schemas.image import MIN_SIDE, ImageInput, ImageLimits, Mode
from stoker_workers.engine.memory import release_cached
from stoker_workers.image import loading, memory, sources
from stoker_workers.image.adapters import Adapters
from stoker_workers.image.families import family_of
from stoker_workers.image.limits import limits_of, truncations
from stoker_workers.image.preprocess import Preprocessed
from stoker_workers.image.previews import Palette, Previewer
from stoker_workers.image.schedulers import Schedulers
from stoker_workers.image.settings import ImageSettings
from stoker_workers.runner import EngineDead, RestartNeeded, Setup
from stoker_workers.weights import Weights

_LEAST_WORKING_GIB = 0.25

OnStep = Callable[[int, Callable[[], str]], None]
"""Told after each pass of the denoiser how many steps are done, and given a way to get a preview. It may raise."""


class Drawn(NamedTuple):
    picture: Image.Image
    flagged: bool


class ImagePipeline:
    limits: ImageLimits

    def __init__(self, setup: Setup, settings: ImageSettings, weights: Weights) -> None:
        config, say = setup.config, setup.say
        self._settings, self._device = settings, loading.choose_device(settings)
        for library in () if setup.debug else (diffusers, transformers):
            # Their warnings quote users' prompts, and what matters in them is said on the job.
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
        self._working_gib = settings.working_memory_gib
        if setup.memory_gib and not self._working_gib:
            self._working_gib = max(_LEAST_WORKING_GIB, setup.memory_gib - sum(memory.part_sizes_gib(base)))
        say("warming up")
        self._warm_up()
        # Not `release_cached`, since it is this worker that is loading.
        torch.cuda.empty_cache()

    def add_adapter(self, name: str, source: str) -> None:
        """Raises `RestartNeeded` where the pipeline has been wrapped since its adapters were loaded."""
        if self._settings.compile or self._settings.offload != "none":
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

    def draw(self, job_input: ImageInput, preprocessed: Preprocessed, seed: int, on_step: OnStep) -> Drawn:
        try:
            return self._draw_within_memory(job_input, preprocessed, seed, on_step)
        finally:
            release_cached()

    def _draw_within_memory(
        self, job_input: ImageInput, preprocessed: Preprocessed, seed: int, on_step: OnStep
    ) -> Drawn:
        cap = memory.cpu_capped(self._working_gib) if self._device == "cpu" else None
        try:
            with cap or contextlib.nullcontext():
                return self._draw(job_input, preprocessed, seed, on_step)
        except Exception as error:
            if not memory.is_exhaustion(error):
                if isinstance(error, torch.AcceleratorError):
                    raise EngineDead(f"The GPU failed: {error}") from error
                self._tidy()
                raise
        # Only past the handler does the traceback let go of the tensors.
        gc.collect()
        self._tidy()
        where, (width, height) = "GPU" if self._device == "cuda" else "worker", preprocessed.size
        raise Failure(Code.OUT_OF_MEMORY, f"The {where} has too little memory for {width}x{height}. Ask for less.")

    def _draw(self, job_input: ImageInput, preprocessed: Preprocessed, seed: int, on_step: OnStep) -> Drawn:
        pipeline, steps = self.pipelines[job_input.mode], job_input.steps_to_run(self.limits)
        self.adapters.use(job_input.adapter, job_input.adapter_scale)
        pipeline.scheduler = self._schedulers.fresh(job_input.scheduler or self.limits.scheduler)
        previewer = Previewer(self._palette, self._family, pipeline, preprocessed.size)

        def after_pass(_: Any, index: int, __: Any, tensors: Json) -> Json:
            # Some schedulers make more passes than steps.
            done = (index + 1) * steps // pipeline.num_timesteps
            if done == steps and not tensors["latents"].isfinite().all():
                reason = (
                    f"The model's numbers overflowed in {tensors['latents'].dtype}, which would give a black image."
                )
                raise Failure(Code.RUNNER_FAILED, f"{reason} Try another scheduler, or a wider engine.dtype.")
            on_step(done, previewer.data_url)
            return {}

        options = self.options(job_input)
        if self._family.flow or job_input.mode != "image_to_image":
            options["width"], options["height"] = preprocessed.size
        options |= {
            name: one for name, one in [("image", preprocessed.picture), ("mask_image", preprocessed.mask)] if one
        }
        # Noise drawn on the CPU is the same on every device. SD3 and Flux give their schedulers no generator.
        torch.manual_seed(seed)
        output = pipeline(**options, generator=torch.Generator().manual_seed(seed), callback_on_step_end=after_pass)
        if pipeline is not self._base:
            self._tidy()
        return Drawn(output.images[0], any(getattr(output, "nsfw_content_detected", None) or ()))

    def _tidy(self) -> None:
        """What a pipeline does at its end, if it gets there and is the one that owns the offloading hooks."""
        if self._base.vae.dtype != self._vae_dtype:
            self._base.vae.to(dtype=self._vae_dtype)
        self._base.maybe_free_model_hooks()

    def _warm_up(self) -> None:
        """At full size where kernels are chosen or compiled for it. On a CPU that would only take minutes."""
        limits, job_input = self.limits, {"prompt": "", "num_inference_steps": 2}
        full = self._device == "cuda" or self._settings.compile
        size = (limits.width, limits.height) if full else (MIN_SIDE, MIN_SIDE)
        preprocessed = Preprocessed(size, size)
        if "text_to_image" not in limits.modes:
            job_input |= {"image_id": "blank", "mask_id": "blank"}
            preprocessed.picture, preprocessed.mask = Image.new("RGB", size), Image.new("L", size, 255)
        self._draw(ImageInput.model_validate(job_input), preprocessed, 0, lambda *_: None)

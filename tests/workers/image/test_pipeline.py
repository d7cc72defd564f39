"""A loaded model in this process, for what would take a worker each: variants, schedulers, settings, previews."""

import asyncio
import functools
import gc
import weakref

import numpy as np
import pytest

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.errors import Failure
from stoker_schemas.image import ImageInput
from stoker_schemas.model_config import ModelConfig
from stoker_workers.image.runner import ImageRunner
from stoker_workers.runner import Setup
from tests.workers.image.drawing import FAMILIES, directly, patch, reference, scene
from tests.workers.image.in_process import MODES, draw

pytestmark = pytest.mark.model


@pytest.mark.parametrize("family", FAMILIES)
def test_every_scheduler_works_in_every_mode_and_counts_each_step_once(load, family):
    image_pipeline, seen = load(family), {}
    for scheduler in image_pipeline.limits.schedulers:
        for mode in MODES:
            steps = []
            options = {"scheduler": scheduler, "num_inference_steps": 4} | mode
            drawn = draw(image_pipeline, lambda step, steps=steps: steps.append((step.done, step.preview())), **options)
            planned = ImageInput(prompt="", **options).steps_to_run(image_pipeline.limits)
            counts = [done for done, _ in steps]
            assert sorted(set(counts) - {0}) == list(range(1, planned + 1)), options
            assert counts.count(planned) == 1, options
        assert np.array_equal(drawn, draw(image_pipeline, **options)), options
        seen[scheduler] = drawn.tobytes()
    del seen["default"]
    if seen.pop("ddim", None):
        # It takes the same steps as Euler's method, so the two differ only by a processor's rounding.
        assert type(image_pipeline._schedulers.fresh("ddim")).__name__ == "DDIMScheduler"
    assert len(set(seen.values())) == len(seen)


def test_the_modes_share_one_copy_of_the_weights_and_keep_their_precision(load):
    import torch

    image_pipeline = load("sdxl", dtype="bfloat16")
    for mode in MODES:
        assert draw(image_pipeline, num_inference_steps=2, **mode).std() > 1
    first, *others = (
        [weight for part in pipeline.components.values() if hasattr(part, "parameters") for weight in part.parameters()]
        for pipeline in image_pipeline.pipelines.values()
    )
    assert [set(map(id, weights)) for weights in others] == [set(map(id, first))] * 2
    assert {weight.dtype for weight in first} == {torch.bfloat16}


def test_a_failure_while_the_vae_is_upcast_does_not_change_later_images(load):
    import torch

    image_pipeline = load("sdxl", dtype="float16")
    before = draw(image_pipeline, num_inference_steps=2)

    def too_much(*_):
        torch.empty(2**50)

    hook = image_pipeline.pipelines["text_to_image"].vae.decoder.register_forward_pre_hook(too_much)
    with pytest.raises(Failure, match="too little memory"):
        draw(image_pipeline, num_inference_steps=2)
    hook.remove()
    assert np.array_equal(draw(image_pipeline, num_inference_steps=2), before)


@pytest.mark.parametrize("offload", ["model", "sequential"])
def test_offloading_hooks_serve_every_mode_and_adapter(load, monkeypatch, offload):
    """The CPU plays the GPU."""
    import accelerate
    import diffusers

    def drawings(image_pipeline):
        return [draw(image_pipeline, num_inference_steps=2, **options) for options in [*MODES, {"adapter": "oil v1.0"}]]

    expected, method = drawings(load("sd", loras=["oil"], device="cpu")), f"enable_{offload}_cpu_offload"
    enable = functools.partialmethod(getattr(diffusers.DiffusionPipeline, method), device="cpu")
    monkeypatch.setattr(diffusers.DiffusionPipeline, method, enable)
    # diffusers would say "cpu:0", and moving a parameter there makes a plain tensor of it.
    hook_up = accelerate.cpu_offload
    monkeypatch.setattr(accelerate, "cpu_offload", lambda model, _, **options: hook_up(model, "cpu", **options))
    monkeypatch.setattr("stoker_workers.image.loading.choose_device", lambda _: "cpu")
    image_pipeline = load("sd", loras=["oil"], offload=offload)
    assert np.array_equal(drawings(image_pipeline), expected)
    assert hasattr(image_pipeline.pipelines["inpainting"].unet, "_hf_hook")


def test_a_compiled_denoiser_serves_every_mode(load):
    """The graphs are traced and then run as they are, since building kernels takes minutes."""
    import torch

    runs = []

    def backend(graph, _):
        return lambda *inputs: runs.append(1) or graph(*inputs)

    plain = load("sd")
    with torch.compiler.set_stance(force_backend=backend):
        compiled = load("sd", compile=True)
        for mode in MODES:
            runs.clear()
            assert np.array_equal(*(draw(one, num_inference_steps=2, **mode) for one in (plain, compiled)))
            assert runs


def test_an_overflow_is_an_error_and_not_a_black_image(load):
    image_pipeline = load("sd")
    image_pipeline.pipelines["text_to_image"].unet.conv_out.bias.data.fill_(float("inf"))
    with pytest.raises(Failure, match="overflowed"):
        draw(image_pipeline, lambda step: step.preview(), num_inference_steps=2)


def test_a_consistency_model_draws_what_its_own_pipeline_draws(load, checkpoint):
    import diffusers

    pipeline = diffusers.LatentConsistencyModelPipeline.from_pretrained(checkpoint("lcm"), safety_checker=None)
    image_pipeline = load("lcm", safety_checker=False)
    assert np.array_equal(draw(image_pipeline), directly(pipeline, 1, prompt="a lighthouse"))
    assert all(draw(image_pipeline, **mode).std() > 1 for mode in MODES)


def test_an_inpainting_checkpoint_only_inpaints(load, checkpoint):
    image_pipeline, pipeline = load("sd_inpainting"), reference(checkpoint("sd_inpainting"), "sd", "Inpaint")
    options = {"prompt": "a lighthouse", "image": scene(64, 64), "mask_image": patch(64, 64), "num_inference_steps": 3}
    assert np.array_equal(draw(image_pipeline, num_inference_steps=3, **MODES[2]), directly(pipeline, 1, **options))
    with pytest.raises(Failure, match="only inpaints"):
        draw(image_pipeline)


@pytest.mark.parametrize(
    ("name", "option"), [("flux_schnell", {"guidance_scale": 3.5}), ("sd3_without_t5", {"prompt_3": "x"})]
)
def test_a_lighter_variant_draws_and_refuses_what_it_lacks(load, name, option):
    image_pipeline = load(name)
    assert all(draw(image_pipeline, num_inference_steps=2, **mode).std() > 1 for mode in MODES)
    with pytest.raises(Failure) as refused:
        draw(image_pipeline, **option)
    assert refused.value.param == f"input.{min(option)}"


def test_the_engine_table_sets_defaults_and_tiling(load):
    defaults = {"num_inference_steps": 3, "guidance_scale": 2.0, "scheduler": "euler"}
    expected = draw(load("sd"), **defaults)
    assert np.array_equal(draw(load("sd", **defaults)), expected)
    assert not np.array_equal(draw(load("sd", vae_tiling=True, **defaults)), expected)


@pytest.mark.parametrize(
    ("engine", "message"),
    [
        ({"ofload": "model"}, r"engine\.ofload: Unknown field\. Did you mean 'offload'\?"),
        ({"dtype": "half"}, r"engine\.dtype: .*float16"),
        ({"offload": "model", "device": "cpu"}, r"engine\.offload: Only a model on a GPU"),
        ({"width": 100}, r"engine\.width: Must be a multiple of 8"),
        ({"scheduler": "eular"}, r"engine\.scheduler: .*Did you mean 'euler'\?"),
    ],
)
def test_a_bad_setting_is_refused_by_name(load, engine, message):
    with pytest.raises(ConfigError, match=message):
        load("sd", **engine)


def test_a_wrong_folder_or_adapter_is_explained(load, checkpoint, tmp_path):
    with pytest.raises(ConfigError, match="not a diffusers pipeline"):
        load("sd", {"source": str(tmp_path)})
    (tmp_path / "model_index.json").write_text('{"_class_name": "KandinskyPipeline"}')
    with pytest.raises(ConfigError, match="This is a KandinskyPipeline"):
        load("sd", {"source": str(tmp_path)})
    (tmp_path / "model_index.json").write_text('{"_class_name": "StableDiffusionPipeline", "unet": ["own_unet", "U"]}')
    with pytest.raises(ConfigError, match="needs the code of 'own_unet'"):
        load("sd", {"source": str(tmp_path)})
    adapters = {"none": str(tmp_path), "flux": checkpoint("flux", "ink"), "sdxl": checkpoint("sdxl", "ink")}
    loaded = load("sd", {"adapters": adapters | {"fine": checkpoint("sd", "ink")}})
    assert (list(loaded.adapters.errors), loaded.limits.adapters) == (list(adapters), ["fine"])
    assert "There is no .safetensors file" in str(loaded.adapters.errors["none"])
    assert np.array_equal(draw(loaded, num_inference_steps=2), draw(load("sd"), num_inference_steps=2))


def test_previews_are_small_and_never_run_the_vae(load):
    image_pipeline, decodes, previews = load("sd", max_pixels=2048 * 64), [], []
    image_pipeline.pipelines["text_to_image"].vae.decoder.register_forward_hook(lambda *_: decodes.append(1))
    draw(
        image_pipeline,
        lambda step: previews.append(step.preview()),
        (2048, 64),
        num_inference_steps=3,
        scheduler="euler",
    )
    assert (len(decodes), len(previews)) == (1, 3)
    assert max(map(len, previews)) < 4000


async def test_a_closed_runner_lets_go_of_its_weights(image_model):
    runner = ImageRunner(Setup("sd", ModelConfig(**image_model("sd")), lambda _: None))
    await runner.load()
    denoiser = weakref.ref(runner._image_pipeline.pipelines["text_to_image"].unet)
    # Until this task yields, the loop holds the future that delivered the weights.
    await asyncio.sleep(0)
    gc.freeze()
    await runner.close()
    assert denoiser() is None

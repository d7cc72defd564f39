"""Through a real worker, each family draws exactly what diffusers draws."""

import numpy as np
import pytest

from tests.workers.image.drawing import FAMILIES, directly, made, patch, pixels, reference, saved, scene

pytestmark = pytest.mark.model
each_family = pytest.mark.parametrize("family", FAMILIES)

COMMON = {"prompt": "a lighthouse", "num_inference_steps": 5, "guidance_scale": 4.0}
OWN = {
    "sd": {"negative_prompt": "fog"},
    "sdxl": {"prompt_2": "in oil", "negative_prompt": "fog", "negative_prompt_2": "rain"},
    "sd3": {
        "prompt_2": "in oil",
        "prompt_3": "at dusk",
        "negative_prompt": "fog",
        "negative_prompt_2": "rain",
        "negative_prompt_3": "gulls",
        "max_sequence_length": 24,
    },
    "flux": {"prompt_2": "in oil", "max_sequence_length": 24},
}
SIZE = {"width": 96, "height": 64}


@each_family
def test_text_to_image_with_every_prompt_and_a_seed_for_each_image(client, checkpoint, family):
    options = COMMON | OWN[family] | SIZE
    job = client.run("image", options | {"seed": 7, "num_images_per_prompt": 2}, model=family)
    first, second = made(client, job)
    pipeline = reference(checkpoint(family), family)
    assert np.array_equal(first, directly(pipeline, 7, **options))
    assert np.array_equal(second, directly(pipeline, 8, **options))
    assert not np.array_equal(first, second)
    assert [(image.seed, image.width, image.height) for image in job.result.images] == [(7, 96, 64), (8, 96, 64)]
    assert (job.progress.done, job.progress.total, job.progress.unit, job.warnings) == (10, 10, "steps", [])


@each_family
def test_a_bare_prompt_gets_the_defaults_of_diffusers_and_a_seed_that_repeats_it(client, checkpoint, family):
    job = client.run("image", {"prompt": "a lighthouse"}, model=family)
    size = {"width": 64, "height": 64} if family == "flux" else {}
    expected = directly(reference(checkpoint(family), family), job.input["seed"], prompt="a lighthouse", **size)
    assert np.array_equal(made(client, job)[0], expected)


@each_family
def test_image_to_image(client, checkpoint, family):
    options = COMMON | OWN[family] | {"strength": 0.7}
    job = client.run("image", options | {"seed": 3, "image_id": client.upload(saved(scene())).id}, model=family)
    pipeline = reference(checkpoint(family), family, "Img2Img")
    size = SIZE if family in ("sd3", "flux") else {}
    assert np.array_equal(made(client, job)[0], directly(pipeline, 3, image=scene(), **options, **size))
    assert job.progress.done == job.progress.total == (4 if size else 3)


@each_family
def test_inpainting_is_that_of_diffusers_inside_the_mask_and_the_original_outside(client, checkpoint, family, tmp_path):
    scene().save(tmp_path / "scene.png")
    patch().save(tmp_path / "mask.png")
    files = {"image_id": tmp_path / "scene.png", "mask_id": tmp_path / "mask.png"}
    [drawn] = made(client, client.run("image", COMMON | OWN[family] | files | {"seed": 3}, model=family))
    pipeline = reference(checkpoint(family), family, "Inpaint")
    expected = directly(pipeline, 3, image=scene(), mask_image=patch(), strength=1.0, **COMMON, **OWN[family], **SIZE)
    inside = pixels(patch()) > 0
    assert np.array_equal(drawn[inside], expected[inside])
    assert np.array_equal(drawn[~inside], pixels(scene())[~inside])


@each_family
def test_adapters_act_on_their_own_job_only(client, checkpoint, family):
    options, seen = COMMON | SIZE, []
    for lora, scale in [("oil", 1.0), ("ink", 0.5), (None, None), ("ink", 1.0)]:
        pipeline = reference(checkpoint(family), family)
        if lora:
            pipeline.load_lora_weights(checkpoint(family, lora), adapter_name=lora)
            pipeline.set_adapters([lora], [scale])
        chosen = {"adapter": lora and f"{lora} v1.0", "adapter_scale": scale, "seed": 1}
        [drawn] = made(client, client.run("image", options | chosen, model=family))
        assert np.array_equal(drawn, directly(pipeline, 1, **options)), (lora, scale)
        seen.append(drawn.tobytes())
    assert len(set(seen)) == 4


def test_jobs_that_share_a_worker_keep_their_own_scheduler_and_adapter(client, checkpoint):
    import diffusers

    options = COMMON | {"seed": 1, "num_images_per_prompt": 3}
    choices = [{"scheduler": "dpmpp_2m_sde_karras"}, {"adapter": "ink v1.0"}, {}]
    jobs = [client.submit("image", options | choice, model="sdxl") for choice in choices]
    scheduled, adapted, plain = (reference(checkpoint("sdxl"), "sdxl") for _ in choices)
    scheduled.scheduler = diffusers.DPMSolverMultistepScheduler.from_config(
        plain.scheduler.config, algorithm_type="sde-dpmsolver++", use_karras_sigmas=True
    )
    adapted.load_lora_weights(checkpoint("sdxl", "ink"))
    for job, pipeline in zip(jobs, (scheduled, adapted, plain), strict=True):
        expected = [directly(pipeline, seed, **COMMON) for seed in (1, 2, 3)]
        # Two of the jobs may share a pass, which rounds differently.
        assert np.abs(np.subtract(made(client, client.wait(job)), expected)).max() <= 1


def test_an_adapter_that_is_added_at_run_time_acts_as_one_from_the_file(client, checkpoint):
    def picture(adapter):
        job = client.run(
            "image", {"prompt": "a", "num_inference_steps": 2, "seed": 1, "adapter": adapter}, model="flux"
        )
        return pixels(client.download(job.result.images[0])).tobytes(), job.worker

    before = picture(None)
    client.update_model("flux", adapters={"later": checkpoint("flux", "ink")})
    assert picture("later") == picture("ink v1.0") != picture(None) == before

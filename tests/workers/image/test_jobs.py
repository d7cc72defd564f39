"""What happens around the drawing: previews, stopping, failing, warnings, and files in and out."""

import base64
import io
import json

import httpx
import numpy as np
import pytest
from PIL import ExifTags, Image

from stoker import ApiError
from stoker_schemas.default_models import default_models
from tests.support.cluster import kill, scripted_model
from tests.support.events import check_stream
from tests.support.waiting import until
from tests.workers.image.drawing import directly, made, patch, pixels, reference, saved, scene

pytestmark = pytest.mark.model

QUICK = {"prompt": "a lighthouse", "num_inference_steps": 3, "seed": 5}


def opened(data_url):
    kind, _, content = data_url.partition(",")
    assert kind == "data:image/jpeg;base64"
    return Image.open(io.BytesIO(base64.b64decode(content)))


def progress_of(client, job):
    return [event.data for event in client.stream(job) if event.type == "progress"]


def test_events_carry_steps_and_small_previews_and_fold_to_the_result(client):
    job = client.submit("image", QUICK | {"width": 384, "height": 256, "num_inference_steps": 12})
    events = list(client.stream(job))
    assert check_stream(events).result.preview is None
    previews = [event.data for event in events[:-1] if "preview" in event.data]
    steps = [data["progress"]["done"] for data in previews]
    # Steps that come within 40 ms of each other share an event.
    assert len(steps) > 2
    assert steps == sorted(set(steps))
    assert {data["progress"]["total"] for data in previews} == {12}
    assert {opened(data["preview"]).size for data in previews} == {(48, 32)}
    assert len({data["preview"] for data in previews}) > 1


def test_previews_can_be_thinned_or_turned_off_and_change_nothing(client):
    options = QUICK | {"width": 128, "height": 128, "num_inference_steps": 20}
    none, one = (client.run("image", options | {"preview_every": every}) for every in (0, 11))
    assert [sum("preview" in data for data in progress_of(client, job)) for job in (none, one)] == [0, 1]
    assert np.array_equal(made(client, none), made(client, one))


def test_a_cancelled_job_keeps_its_finished_images_and_last_preview(client, checkpoint):
    options = {"prompt": "a lighthouse", "num_inference_steps": 10}
    job = client.submit("image", options | {"seed": 5, "num_images_per_prompt": 64})
    until(lambda: (result := client.get(job).result) and result.images)
    job = client.cancel(job)
    assert job.status == "cancelled"
    assert 1 <= len(job.result.images) < 64
    assert opened(job.result.preview).size == (8, 8)
    pipeline, last = reference(checkpoint("sd")), job.result.images[-1]
    assert np.array_equal(pixels(httpx.get(last.url).content), directly(pipeline, last.seed, **options))
    after = client.run("image", options | {"seed": 1})
    assert np.array_equal(made(client, after)[0], directly(pipeline, 1, **options))


def test_a_job_whose_worker_is_killed_ends_with_the_same_images(client, studio, checkpoint):
    options = {"prompt": "a lighthouse", "num_inference_steps": 15}
    job = client.submit("image", options | {"num_images_per_prompt": 8}, model="sdxl")
    worker = studio.worker_of(job)
    first = next(event.data["result"]["images"] for event in client.stream(job) if event.data.get("result"))
    kill(worker)
    studio.start_worker("sdxl", wait=False)
    pipeline = reference(checkpoint("sdxl"), "sdxl")
    expected = [directly(pipeline, job.input["seed"] + n, **options) for n in range(8)]
    job = client.wait(job)
    assert job.attempt == 2
    assert job.result.images[0].file_id == first[0]["file_id"]
    assert np.array_equal(made(client, job), expected)


def steps_reported(client, job):
    """By each attempt."""
    attempts = []
    for event in client.stream(job):
        if event.type == "started":
            attempts.append([])
        elif event.type == "progress":
            attempts[-1].append(event.data["progress"]["done"])
    return attempts


def await_step(client, job, step):
    until(lambda: (progress := client.get(job).progress) and progress.done >= step)


@pytest.mark.parametrize("how", ["lost", "preempted"])
def test_an_image_goes_on_from_its_last_step(client, studio, how):
    options = QUICK | {"num_inference_steps": 150, "width": 128, "height": 128, "scheduler": "dpmpp_2m"}
    job = client.submit("image", options)
    worker = studio.worker_of(job)
    await_step(client, job, 20)
    if how == "lost":
        kill(worker)
        studio.start_worker("sd")
    else:
        urgent = client.run("image", QUICK, priority=1)
        assert urgent.finished_at < client.wait(job).finished_at
    job = client.wait(job)
    assert ([attempt.reason for attempt in job.attempts], job.warnings) == ([how, "succeeded"], [])
    assert min(steps_reported(client, job)[-1]) > 20
    assert np.abs(made(client, job)[0] - made(client, client.run("image", options))[0]).max() <= 2


def test_jobs_in_one_worker_share_its_passes(client):
    inputs = [QUICK | {"seed": seed, "num_inference_steps": 40} for seed in range(3)]
    jobs = [client.submit("image", options, model="sdxl") for options in inputs]
    together = [made(client, client.wait(job)) for job in jobs]
    until(lambda: any(worker.engine.get("peak_batch") == 3 for worker in client.workers()))
    alone = [made(client, client.run("image", options, model="sdxl")) for options in inputs]
    assert np.abs(np.array(together) - alone).max() <= 2


def test_the_worker_refuses_what_was_accepted_before_the_model_was_known(client, studio):
    error = client.wait(studio.early_job).error
    assert (error.code, error.param) == ("unsupported_option", "input.prompt_2")


def test_running_out_of_memory_fails_that_job_alone(client):
    earlier = client.run("image", QUICK)
    huge = {"image_id": client.upload(saved(scene(64, 64))).id, "width": 2048, "height": 2048}
    job, behind = client.submit("image", QUICK | huge), client.submit("image", QUICK)
    job = client.wait(job)
    assert (job.status, job.error.code, job.attempt) == ("failed", "out_of_memory", 1)
    assert "2048x2048" in job.error.message
    behind = client.wait(behind)
    assert np.array_equal(made(client, behind), made(client, earlier))
    assert behind.attempts[0].worker == earlier.attempts[0].worker


def test_with_the_default_model_out_of_reach_image_jobs_say_so_and_others_run(deploy, tmp_path):
    default = default_models(0)["image"]
    cluster = deploy(models={"scripted": scripted_model(), "image": default.model_dump()}, load_failure_seconds=1)
    client = cluster.start().client
    job = client.submit("image", QUICK)
    cluster.start_worker("image", wait=False, env={"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)})
    error = client.wait(job).error
    assert error.code == "model_unavailable"
    assert default.source in error.message
    assert "could not be downloaded" in error.message
    assert client.run("generation", {"prompt": "{}"}).status == "succeeded"


@pytest.mark.parametrize(
    ("model", "option", "value"),
    [
        ("sd", "prompt_2", "x"),
        ("sd", "width", 100),
        ("sd", "max_sequence_length", 100),
        ("sd", "adapter", "ink"),
        ("sdxl", "negative_prompt_3", "x"),
        ("sdxl", "num_inference_steps", 151),
        ("sd3", "height", 272),
        ("flux", "width", 72),
        ("flux", "negative_prompt", "x"),
        ("flux", "scheduler", "ddim"),
        ("lcm", "negative_prompt", "x"),
        ("lcm", "num_inference_steps", 51),
    ],
)
def test_what_a_model_cannot_take_is_refused_at_submit(client, model, option, value):
    until(lambda: all(known.limits for known in client.models()))
    with pytest.raises(ApiError) as refused:
        client.submit("image", QUICK | {option: value}, model=model)
    assert (refused.value.code, refused.value.param) == ("unsupported_option", f"input.{option}")


def test_a_truncated_prompt_is_a_warning(client):
    def warnings(model, **options):
        job = client.run("image", QUICK | options, model=model)
        assert job.status == "succeeded"
        assert {warning.code for warning in job.warnings} <= {"prompt_truncated"}
        return [warning.message for warning in job.warnings]

    assert warnings("sd", prompt="a" * 75) == []
    assert warnings("sdxl", prompt="a" * 76) == ["input.prompt has 78 tokens, and CLIP reads only the first 77."]
    assert warnings("flux", prompt_2="a" * 100) == []
    assert warnings("sd3", negative_prompt_3="a" * 40, max_sequence_length=20) == [
        "input.negative_prompt_3 has 42 tokens, and T5 (see max_sequence_length) reads only the first 20."
    ]


def test_a_safety_checker_hit_is_a_warning(client):
    job = client.run("image", {"prompt": "a lighthouse", "seed": 5}, model="lcm")
    assert not made(client, job)[0].any()
    assert job.result.images[0].flagged
    assert [warning.code for warning in job.warnings] == ["safety_checker"]
    assert job.progress.total == 4


@pytest.mark.parametrize("format", ["png", "jpeg", "webp"])
def test_a_signed_url_gives_a_file_that_says_how_to_make_it_again(client, format):
    prompt = 'Leuchtturm 灯台 🌊 "<b>\n\0\ud800'
    job = client.run("image", QUICK | {"prompt": prompt, "format": format, "num_images_per_prompt": 2})
    answer = httpx.get(job.result.images[1].url)
    assert answer.headers["content-type"] == f"image/{format}"
    picture = Image.open(io.BytesIO(answer.content))
    assert picture.format == format.upper()
    recipe = json.loads(picture.info.get("stoker") or picture.getexif()[ExifTags.Base.ImageDescription])
    assert (recipe["prompt"], recipe["seed"]) == (prompt.replace("\ud800", "\ufffd"), 6)
    assert recipe.pop("model_revision") == job.model_revision
    model = recipe.pop("model")
    again = client.run("image", recipe | {"format": format}, model=model)
    assert np.array_equal(made(client, again)[0], pixels(picture))
    assert httpx.get(job.result.images[1].url.partition("?")[0] + "?expires=9999999999&signature=0").is_client_error


def test_an_output_can_be_the_next_input(client):
    first = client.run("image", QUICK)
    file_id = first.result.images[0].file_id
    direct, copied = (
        client.run("image", QUICK | {"image_id": one}) for one in (file_id, client.upload(client.download(file_id)).id)
    )
    assert np.array_equal(made(client, direct), made(client, copied))


@pytest.mark.parametrize("family", ["sd", "flux"])
def test_a_sideways_photo_of_an_odd_size_is_inpainted_like_its_clean_twin(client, family):
    clean, mask, exif = scene(101, 67), patch(101, 67), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sideways = saved(clean.rotate(90, expand=True), "WEBP", lossless=True, exif=exif)
    options = QUICK | {"mask_id": client.upload(saved(mask)).id}
    jobs = [
        client.run("image", options | {"image_id": client.upload(file).id}, model=family)
        for file in (saved(clean), sideways)
    ]
    [expected], [drawn] = (made(client, job) for job in jobs)
    inside = pixels(mask) > 0
    assert np.array_equal(drawn, expected)
    assert np.array_equal(drawn[~inside], pixels(clean)[~inside])
    assert not np.array_equal(drawn[inside], pixels(clean)[inside])
    assert jobs[1].warnings == []


def test_a_large_photo_is_scaled_down_with_a_warning(client):
    photo = client.upload(saved(scene(2000, 1000), "JPEG")).id
    job = client.run("image", QUICK | {"image_id": photo}, model="sdxl")
    assert made(client, job)[0].shape == (45, 91, 3)
    assert [warning.code for warning in job.warnings] == ["image_resized"]


def test_a_file_that_is_no_picture_fails_at_once(client):
    job = client.run("image", QUICK | {"image_id": client.upload(b"%PDF-1.7", "scan.png").id})
    assert (job.status, job.attempt, job.error.param) == ("failed", 1, "input.image_id")
    assert (job.error.code, job.error.type) == ("unreadable_file", "invalid_request_error")

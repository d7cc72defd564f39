"""The parts that need no model: options, sizes, metadata, and which files are downloaded."""

import io
import json

import numpy as np
import pytest
from huggingface_hub.utils import filter_repo_objects
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image
from pydantic import ValidationError

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.default_models import default_models
from stoker_schemas.errors import Failure, describe
from stoker_schemas.image import PROMPTS, ImageInput, ImageLimits
from stoker_schemas.model_config import ModelConfig
from stoker_workers.image import sources
from stoker_workers.image.encoding import encode
from stoker_workers.image.preprocess import preprocess
from stoker_workers.image.settings import read_settings
from tests.workers.image.drawing import patch, pixels, scene

MODEL = ImageLimits(
    family="sd",
    modes=["text_to_image", "image_to_image", "inpainting"],
    prompts=["prompt", "negative_prompt"],
    width=128,
    height=128,
    multiple_of=16,
    max_side=320,
    max_pixels=256**2,
    num_inference_steps=4,
    guidance_scale=7.5,
    max_sequence_length=None,
    scheduler="default",
    schedulers={"default": 50},
    adapters=[],
)


@pytest.mark.parametrize(
    "option",
    [{"mask_id": "a"}, {"strength": 0.5}, {"adapter_scale": 0.5}, {"width": 8}, {"format": "gif"}, {"steps": 4}],
    ids=min,
)
def test_an_option_that_no_model_could_honour_is_refused_by_name(option):
    with pytest.raises(ValidationError) as refused:
        ImageInput.model_validate({"prompt": "a"} | option)
    assert describe(refused.value.errors()[0])[0] == min(option)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strength": 0.2, "image_id": "a"}, r"input\.strength: 0\.2 of 4 steps leaves none"),
        ({"negative_prompt": "fog", "guidance_scale": 1}, r"input\.negative_prompt: Has no effect unless"),
        ({"height": 100}, r"input\.height: Must be a multiple of 16, such as 96 or 112 \(got 100\)"),
        ({"width": 320, "height": 320}, r"input\.width: .* at most 65,536 pixels \(got 320x320\)"),
    ],
)
def test_a_refusal_says_what_would_work(options, message):
    with pytest.raises(Failure, match=message):
        ImageInput(prompt="a", **options).check_against(MODEL)


def test_cost_grows_with_steps_images_and_pixels():
    def cost(**options):
        return ImageInput(**{"prompt": "a", "width": 64, "height": 64, "num_inference_steps": 4} | options).cost(0)

    assert cost(num_inference_steps=8) == cost(num_images_per_prompt=2) == cost(width=128) == 2 * cost() > 0


def canvas_for(folder, picture, mask=None, **options):
    files = {name: folder / f"{name}.png" for name in ["image_id", "mask_id"][: 2 if mask else 1]}
    for one, path in zip((picture, mask), files.values(), strict=False):
        one.save(path, compress_level=0)
    return preprocess(ImageInput(prompt="a", **dict.fromkeys(files, "id"), **options), MODEL, files)


@settings(max_examples=40)
@given(st.integers(2, 700), st.integers(2, 700))
def test_any_size_is_inpainted_on_a_canvas_that_fits_and_comes_back_whole(tmp_path_factory, width, height):
    picture, mask = scene(width, height), patch(width, height)
    preprocessed = canvas_for(tmp_path_factory.getbasetemp(), picture, mask)
    ImageInput(prompt="a", width=preprocessed.size[0], height=preprocessed.size[1]).check_against(MODEL)
    assert preprocessed.picture.size == preprocessed.mask.size == preprocessed.size
    assert preprocessed.mask.getbbox()
    assert bool(preprocessed.warnings) == (preprocessed.content != picture.size)
    result, inside = pixels(preprocessed.finish(Image.new("RGB", preprocessed.size, "white"))), pixels(mask) > 0
    assert (result[inside] == 255).all()
    assert np.array_equal(result[~inside], pixels(picture)[~inside])


def test_a_size_that_is_given_scales_the_picture(tmp_path):
    one_side = canvas_for(tmp_path, scene(300, 200), width=160)
    assert (one_side.content, one_side.size, one_side.warnings) == ((160, 107), (160, 112), [])
    assert canvas_for(tmp_path, scene(300, 200), width=96, height=96).warnings == [
        "The picture was stretched from 300x200 to 96x96."
    ]
    with pytest.raises(Failure, match=r"input\.width: .*got 160x480"):
        canvas_for(tmp_path, scene(100, 300), width=160)


def test_a_mask_may_have_another_size_but_not_another_shape(tmp_path):
    assert canvas_for(tmp_path, scene(150, 100), patch(75, 50)).mask.getbbox() == (30, 20, 90, 80)
    with pytest.raises(Failure, match=r"input\.mask_id: .*150x100 \(got 100x150\)"):
        canvas_for(tmp_path, scene(150, 100), patch(100, 150))
    with pytest.raises(Failure, match="nothing to repaint"):
        canvas_for(tmp_path, scene(), Image.new("L", scene().size))


def test_the_longest_prompts_are_whole_in_a_png_and_shortened_in_a_jpeg():
    recipe = dict.fromkeys(PROMPTS, "🌊" * 10_000) | {"seed": 2**64 - 1}
    png, jpeg = (Image.open(io.BytesIO(encode(scene(), format, recipe))) for format in ("png", "jpeg"))
    assert (png.info["prompt"], png.info["seed"]) == (recipe["prompt"], str(recipe["seed"]))
    assert json.loads(png.info["stoker"]) == recipe
    assert json.loads(jpeg.getexif()[ExifTags.Base.ImageDescription]) == recipe | dict.fromkeys(PROMPTS, "🌊" * 800)


@pytest.mark.parametrize("gpu_gib", [0, 8, 24, 40, 80])
def test_the_default_model_starts_on_demand_with_settings_that_are_valid(gpu_gib):
    model = default_models(gpu_gib)["image"]
    assert (model.task, model.min_workers) == ("image", 0)
    assert read_settings(model.engine).model_dump(exclude_unset=True) == model.engine


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Stands in for the download alone, and picks files with the hub client's own filter."""

    def publish(files):
        def download(config, allow, ignore, say):
            for name in filter_repo_objects(files, allow_patterns=allow, ignore_patterns=list(ignore)):
                (tmp_path / name).parent.mkdir(exist_ok=True)
                (tmp_path / name).write_text(files[name])
            return tmp_path

        monkeypatch.setattr(sources, "download", download)

    return publish


@pytest.mark.parametrize("variant", [None, "fp16"])
def test_one_set_of_weights_is_downloaded(hub, tmp_path, variant):
    parts = {name: ["diffusers", "Class"] for name in ("unet", "vae", "text_encoder", "tokenizer")}
    small = ["unet/config.json", "vae/config.json", "text_encoder/config.json", "tokenizer/merges.txt"]
    always = [*small, "vae/model.safetensors", "text_encoder/model.bin"]
    unet = {None: "unet/model.safetensors", "fp16": "unet/model.fp16.safetensors"}
    never = ["all.safetensors", "unet/model.bin", "unet/model.non_ema.safetensors", "vae_1_0/model.safetensors"]
    index = {"model_index.json": json.dumps(parts | {"_class_name": "StableDiffusionPipeline"})}
    hub(dict.fromkeys([*always, *unet.values(), *never], "") | index)
    sources.fetch_pipeline(ModelConfig(source="some/model"), read_settings({"variant": variant}), print)
    fetched = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert fetched == {*index, *always, unet[variant]}


def test_an_adapter_is_named_by_its_file_where_a_repository_has_several(hub, tmp_path):
    hub(dict.fromkeys(["ink.safetensors", "oil.safetensors"], ""))
    assert sources.fetch_adapter("some/styles/oil.safetensors", print) == tmp_path / "oil.safetensors"
    with pytest.raises(ConfigError, match=r"Name one, as in some/styles/ink\.safetensors"):
        sources.fetch_adapter("some/styles", print)

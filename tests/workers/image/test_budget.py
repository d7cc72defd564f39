"""An image worker stays within its budget, and keeps no peak."""

from unittest import mock

import pytest

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.errors import Failure
from stoker_schemas.model_config import ModelConfig
from stoker_workers.engine import devices
from stoker_workers.image import loading
from stoker_workers.image.families import SD
from stoker_workers.image.runner import load_pipeline
from stoker_workers.image.settings import ImageSettings
from stoker_workers.runner import Setup
from tests.workers.image.in_process import draw

pytestmark = pytest.mark.model


def test_a_picture_beyond_the_budget_fails_alone_and_each_gives_its_memory_back(image_model):
    pipeline = load_pipeline(Setup("sd", ModelConfig(**image_model("sd")), lambda _: None, memory_gib=0.25))
    with mock.patch("torch.cuda.empty_cache") as empty_cache:
        with pytest.raises(Failure, match="too little memory for 8192x8192"):
            draw(pipeline, size=(8192, 8192), num_inference_steps=1)
        assert draw(pipeline, num_inference_steps=1).shape == (64, 64, 3)
    assert empty_cache.call_count == 2


def test_on_a_gpu_the_allocator_is_capped_before_the_weights_move_there():
    calls = mock.Mock()
    with (
        mock.patch("torch.cuda.mem_get_info", return_value=(0, 24 * 2**30)),
        mock.patch("torch.cuda.set_per_process_memory_fraction", calls.cap),
    ):
        loading.place(calls.pipeline, SD, ImageSettings(), "cuda", most_gib=6)
    assert calls.mock_calls == [mock.call.cap(0.25), mock.call.pipeline.to("cuda")]


def test_a_card_that_pytorch_cannot_use_is_an_error():
    with mock.patch.object(devices, "gpus", return_value=["0"]), mock.patch("torch.cuda.is_available", bool):
        with pytest.raises(ConfigError, match="cannot use this machine's GPU"):
            loading.choose_device(ImageSettings())
        assert loading.choose_device(ImageSettings(device="cpu")) == "cpu"

import functools

import pytest

from stoker_schemas.model_config import ModelConfig
from stoker_workers.image.runner import load_pipeline
from stoker_workers.runner import Setup
from tests.support.cluster import Cluster, answers
from tests.workers.image.drawing import FAMILIES


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The folder of a pipeline from `pipelines`, by its name there. `ink` is a LoRA for it, and so is `oil`."""
    import torch

    from tests.workers.image import pipelines

    root = tmp_path_factory.mktemp("checkpoints")

    @functools.cache
    def folder(name, lora=None):
        build, place = getattr(pipelines, name), root / f"{name}-{lora}"
        if lora:
            pipelines.save_lora(build, place, seed=ord(lora[0]), with_text_encoder=lora == "oil")
        else:
            torch.manual_seed(0)
            build().save_pretrained(place)
        return str(place)

    return folder


@pytest.fixture(scope="session")
def image_model(checkpoint):
    def config(name, loras=(), slots=1, **engine):
        adapters = {f"{lora} v1.0": checkpoint(name, lora) for lora in loras}
        # Flux has no size of its own to read.
        engine = ({"width": 64, "height": 64} if name.startswith("flux") else {}) | engine
        return {"task": "image", "source": checkpoint(name), "slots": slots, "adapters": adapters, "engine": engine}

    return config


@pytest.fixture
def load(image_model):
    """Loads a model into this process."""

    def image_pipeline(name, changes=None, **engine):
        return load_pipeline(Setup(name, ModelConfig(**image_model(name, **engine) | (changes or {})), lambda _: None))

    return image_pipeline


@pytest.fixture(scope="package")
def studio(servers, image_model, tmp_path_factory):
    """An API, and a worker for each family and for `lcm`. `sd` is the default."""
    models = {name: image_model(name, ["ink", "oil"]) for name in FAMILIES}
    models["sd"] = image_model("sd", ["ink", "oil"], working_memory_gib=0.25, max_pixels=2048**2)
    models["sdxl"]["slots"] = 3
    models["lcm"] = image_model("lcm")
    with Cluster(servers, tmp_path_factory.mktemp("studio"), models=models) as cluster:
        cluster.start_api()
        cluster.early_job = cluster.client.submit("image", {"prompt": "a", "prompt_2": "b"})
        for name in models:
            cluster.start_worker(name, wait=False)
        for part in cluster.workers:
            part.await_ready(functools.partial(answers, f"{part.url}/readyz"), 900)
        cluster.client.wait(cluster.early_job)
        yield cluster
        assert " ERROR " not in cluster.logs()


@pytest.fixture
def client(studio):
    yield studio.client
    studio.client.cancel_many(all=True)

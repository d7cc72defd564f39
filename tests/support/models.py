"""The real text model. Its engine takes a gigabyte or more, so every test that can, shares `text_cluster`."""

import contextlib
import functools

import pytest

from stoker_schemas.config import Settings
from stoker_schemas.model_config import ModelConfig
from stoker_workers.core.preload import preload_for
from tests.support.cluster import ONE_THREAD, Cluster, warm
from tests.support.groups import for_this_group

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def text_model(**engine):
    # In float32, results can be held against transformers'.
    return {"source": SMOLLM, "slots": 32, "engine": {"dtype": "float32", "max_model_len": 1024} | engine}


@functools.cache
def reference_model():
    """transformers' own."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    # Stored by column, the same weights multiply a single token a third sooner.
    for weights in model.parameters():
        weights.data = weights.data.t().contiguous().t()
    return model


@functools.cache
def reference_tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOLLM)


@pytest.fixture(scope="session")
def forks():
    """For a `Cluster` of tiny text models: one thread and one process each. It imports while they are written."""
    preload = preload_for(ModelConfig(**text_model()), Settings())
    preload = preload._replace(variables=preload.variables | ONE_THREAD | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"})
    warm(preload)
    return preload


@pytest.fixture(scope="module")
def text_cluster(servers, tmp_path_factory):
    """One API and one worker for the model `chat`. Leave both running."""

    @contextlib.contextmanager
    def start():
        models = {"chat": text_model() | {"inspect": True, "max_tensor_bytes": 2**24}}
        with Cluster(servers, tmp_path_factory.mktemp("text"), models=models) as cluster:
            yield cluster.start()

    return for_this_group("text", start)

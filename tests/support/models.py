"""The real text model. Its engine takes a minute to start, so every test that can, shares `text_cluster`."""

import contextlib
import functools

import pytest

from stoker_schemas.hardware import gpus
from tests.support.cluster import Cluster
from tests.support.forking import ForkServer
from tests.support.groups import for_this_group

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def text_model(**engine):
    # In float32, results can be held against transformers'.
    return {"source": SMOLLM, "slots": 32, "engine": {"dtype": "float32", "max_model_len": 1024} | engine}


@functools.cache
def reference_model():
    """transformers' own model and tokenizer."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_num_threads(1)
    return AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32), AutoTokenizer.from_pretrained(SMOLLM)


@pytest.fixture(scope="session")
def forks():
    """For a `Cluster` of text models in local folders, whose workers then start in seconds. CUDA survives no fork."""
    with contextlib.nullcontext() if gpus() else ForkServer("tests.support.preload") as server:
        yield server


@pytest.fixture(scope="module")
def text_cluster(servers, tmp_path_factory):
    """One API and one worker for the model `chat`. Leave both running."""

    @contextlib.contextmanager
    def start():
        with Cluster(servers, tmp_path_factory.mktemp("text"), models={"chat": text_model()}) as cluster:
            yield cluster.start()

    return for_this_group("text", start)

"""Downloads from the real hub, into a cache of the test's own."""

import gc
import socket

import huggingface_hub.constants
import pytest

from stoker_schemas.model_config import ModelConfig
from stoker_workers import weights
from stoker_workers.memory.checkpoint import Checkpoint
from tests.support.models import SMOLLM

pytestmark = pytest.mark.model


def test_a_finished_download_says_no_more_and_is_not_asked_for_again(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    config, said, connections = ModelConfig(source=SMOLLM), [], []
    gc.disable()
    try:
        folder = weights.download(config, ["config.json", "vocab.json"], (), said.append)
    finally:
        gc.enable()
    said.clear()
    gc.collect()
    assert said == []

    huggingface_hub.close_session()
    connect = socket.socket.connect
    monkeypatch.setattr(socket.socket, "connect", lambda own, to: (connections.append(to), connect(own, to))[1])
    assert weights.download(config, ["config.json"], (), said.append) == folder
    checkpoint = Checkpoint(SMOLLM)
    assert ("model.safetensors" in checkpoint.files, checkpoint.read_json("config.json")["model_type"]) == (
        True,
        "llama",
    )
    assert connections == []

    assert (weights.download(config, ["merges.txt"], (), said.append) / "merges.txt").exists()
    assert connections

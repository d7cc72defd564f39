"""The arithmetic, held against a real engine."""

import pytest

from stoker_workers.engine.settings import CPU_CACHE_BYTES
from stoker_workers.memory.need import GIB, Device
from stoker_workers.memory.survey import survey

CARDS = [Device("0", 24, 22.8)]


@pytest.mark.model
def test_the_cache_arithmetic_agrees_with_vllm(text_cluster):
    config = text_cluster.settings.models["chat"]
    per_token = survey(config, CARDS).need.cache_at(1) * GIB
    tokens = text_cluster.client.models()[0].limits.kv_cache_tokens
    assert tokens == pytest.approx(CPU_CACHE_BYTES / per_token, rel=0.01)

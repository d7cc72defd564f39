"""What vLLM is told on a GPU host."""

import json
import os
import subprocess
import sys

import pytest

from stoker_schemas.errors import Failure
from stoker_workers.engine import settings
from stoker_workers.runner import EngineDead
from tests.support.cluster import ROOT


def test_nothing_is_left_to_compile_with_an_nvcc_that_is_not_there(machine, monkeypatch, tmp_path):
    machine(80)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    variables = settings.environment({})
    assert (variables["VLLM_USE_FLASHINFER_SAMPLER"], variables["VLLM_USE_DEEP_GEMM"]) == ("0", "0")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").touch(0o755)
    assert "VLLM_USE_DEEP_GEMM" not in settings.environment({})


@pytest.fixture(scope="module")
def probed():
    """In a process of its own, since it changes vLLM's registries and logging."""
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, "-m", "tests.workers.hosts.engine_probe"], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]), done.stderr


@pytest.mark.slow
def test_attention_that_cannot_be_compiled_is_passed_over(probed):
    assert probed[0]["with_toolkit"].endswith(".FlashInferBackend")
    assert "needs nvcc" in probed[0]["without_toolkit"][0]
    assert probed[0]["other_backend"].endswith(".TritonAttentionBackend")


@pytest.mark.slow
def test_an_h100_gets_the_batch_that_vllm_serve_would(probed):
    assert probed[0]["batched_tokens"] == 8192


@pytest.mark.slow
def test_warnings_from_the_start_are_shown_once_and_later_ones_never(probed):
    assert probed[1].count("vLLM: Falling back to a slower kernel.") == 1
    assert "a prompt" not in probed[1]


@pytest.mark.slow
def test_memory_that_a_neighbour_frees_neither_grows_the_cache_nor_stops_the_load(probed):
    assert probed[0]["caches"] == [100 - 55 - 10, 100 - 50 - 10, 100 - 50 - 10]


@pytest.mark.slow
def test_an_adapter_is_not_written_to_a_sleeping_engine(probed):
    assert probed[0]["adapters"] == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(("error", "raised"), [("OutOfMemoryError", Failure), ("AcceleratorError", EngineDead)])
async def test_a_side_model_outlives_a_full_card_but_not_a_faulty_one(error, raised, tmp_path):
    import torch

    from stoker_workers.whisper.side_model import SideModel

    def step():
        raise getattr(torch, error)("CUDA error")

    with pytest.raises(raised):
        await SideModel(tmp_path, torch.float32, "cpu").run(step)

"""What vLLM is told on a GPU host."""

import json
import os
import subprocess
import sys

import pytest

from stoker_workers.engine import settings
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
def test_memory_that_a_neighbour_frees_does_not_grow_the_cache(probed):
    assert probed[0]["cache"] == 100 - 50 - 10

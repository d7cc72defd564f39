"""Threads, and `quantization = "int8"`, on a CPU."""

import pytest
import torch

from stoker_schemas.config_loader import ConfigError
from stoker_workers.engine import settings
from stoker_workers.engine.cpu_int8 import Int8Linear
from tests.workers.text.tiny import tiny_config, tiny_model


@pytest.mark.slow
def test_a_layer_is_close_to_floats_and_a_row_does_not_depend_on_its_batch():
    torch.manual_seed(0)
    weight, bias, inputs = torch.randn(48, 64), torch.randn(48), torch.randn(4, 64)
    inputs[1] *= 1000
    inputs[2] = 0
    layer, exact = Int8Linear(weight), inputs @ weight.T + bias
    together = layer(inputs, None, bias)
    assert ((together - exact).norm(dim=1) / exact.norm(dim=1)).max() < 0.02
    assert torch.equal(together, torch.cat([layer(row[None], None, bias) for row in inputs]))


@pytest.mark.model
def test_an_engine_gives_nearly_the_log_probabilities_of_floats(deploy, forks, tmp_path):
    model, prompt = tiny_model(tmp_path / "tiny"), list(range(100, 120))
    cluster = deploy(models={"tiny": tiny_config(tmp_path / "tiny", {"quantization": "int8"})}, forks=forks).start()
    given = {"token_ids": prompt, "max_new_tokens": 1, "do_sample": False, "logprobs": 0}
    [token] = cluster.client.run("generation", given).result.outputs[0].tokens
    exact = model(torch.tensor([prompt])).logits[0, -1].log_softmax(-1)[token.id].item()
    assert 1e-4 < abs(token.logprob - exact) < 0.5


@pytest.mark.parametrize(("gpu_gib", "engine", "words"), [(80, {}, "x86 CPUs"), (0, {"enforce_eager": False}, "eager")])
def test_it_is_refused_where_it_cannot_run(monkeypatch, gpu_gib, engine, words):
    monkeypatch.setattr(settings, "gpu_memory_gib", lambda: gpu_gib)
    with pytest.raises(ConfigError, match=words):
        settings.with_int8({"quantization": "int8"} | engine)
    assert settings.with_int8({"quantization": "fp8"}) == {"quantization": "fp8"}


@pytest.mark.parametrize(("cores", "gpu_gib", "threads"), [(1, 0, "1"), (2, 0, "2"), (8, 0, None), (2, 80, None)])
def test_an_engine_on_a_small_cpu_gets_every_core_and_a_short_spin(monkeypatch, cores, gpu_gib, threads):
    monkeypatch.setattr(settings, "gpu_memory_gib", lambda: gpu_gib)
    monkeypatch.setattr(settings, "cpu_cores", lambda: cores)
    variables = settings.environment({})
    assert (variables.get("OMP_NUM_THREADS"), "GOMP_SPINCOUNT" in variables) == (threads, bool(threads))

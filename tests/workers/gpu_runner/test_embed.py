"""Embeddings, through the pooling of V2."""

import pytest
import torch

from tests.workers.gpu_runner.pool import Pool

pytestmark = pytest.mark.model

TEXTS = ["The keeper lit the lamp.", "a", "Ships saw it from far out at sea, and turned."]


@pytest.fixture(scope="module")
def embed_pool(service, embedding_model):
    with Pool(service, "embed") as pool:
        yield pool


def test_embeddings_equal_transformers(embed_pool, embedding_model, folder):
    from transformers import AutoTokenizer

    jobs = embed_pool.run_together({unit: {"texts": TEXTS, "normalize": unit} for unit in (True, False)})
    assert any(len(step.requests) > 1 for step in embed_pool.steps_with(jobs[False]))

    tokenizer = AutoTokenizer.from_pretrained(folder / "embedding")
    with torch.no_grad():
        states = [embedding_model(torch.tensor([tokenizer.encode(text)])).last_hidden_state[0, 0] for text in TEXTS]
    expected = {False: torch.stack(states), True: torch.nn.functional.normalize(torch.stack(states))}
    for unit, job in jobs.items():
        torch.testing.assert_close(torch.tensor(job.result.embeddings), expected[unit], atol=1e-3, rtol=0)

"""An embedding job, beside transformers on the CPU."""

import torch
import transformers

from bench.beam import PASSAGE
from bench.gpu_check.service import run_job

_TEXTS = PASSAGE.split(". ")
_LEAST_COSINE = 0.999


def run(results, client, model):
    target = f"Cosine of at least {_LEAST_COSINE}"
    results.check("Embeddings beside transformers'", target, _beside_transformers, client, model["source"])


def heavy_jobs(results, client, model):
    return [("embed", {"texts": _TEXTS * 16})]


def _beside_transformers(client, source):
    embeddings = torch.tensor(run_job(client, "embed", {"texts": _TEXTS}).embeddings)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModel.from_pretrained(source, dtype=torch.float32)
    with torch.no_grad():
        means = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state.mean(1) for text in _TEXTS]
    worst = torch.cosine_similarity(embeddings, torch.cat(means)).min().item()
    return f"{worst:.5f} at worst, of {len(_TEXTS)} texts", worst >= _LEAST_COSINE

"""The part `others`: inspection, an encoder-decoder model and reranking, each beside transformers on the CPU."""

import safetensors.torch
import torch
import transformers

from bench.beam import PASSAGE
from bench.gpu_check import models, service

# As for the text model in 16 bits.
_TOLERANCE = 0.15
_RERANK_TOLERANCE = 0.05
_SENTENCES = PASSAGE.split(". ")
_QUERY = "Who brought the oil?"


def run(results):
    pools = {
        "chat": models.small_text(results) | {"inspect": True},
        "t5": models.encoder_decoder(results),
        "rerank": models.reranker(results),
    }
    near = f"At most {_TOLERANCE} a token"
    checks = [
        ("chat", "Inspection", f"{near}, and attention adds up to 1", _inspect),
        ("t5", "An encoder-decoder model's greedy and beam scores", near, _translate),
        ("rerank", "Reranking scores", f"Off by at most {_RERANK_TOLERANCE}", _rerank),
    ]
    with service.running(results.folder, pools) as (client, _):
        for name, title, target, measure in checks:
            results.check(f"{title} beside transformers'", target, measure, client, pools[name]["source"])


def _inspect(client, source):
    service.await_pool(client, "chat")
    prompt = client.tokenize(prompt=_SENTENCES[0], model="chat").token_ids
    job = client.submit("inspect", {"token_ids": prompt, "attention": True, "lens": 2}, model="chat")
    result = service.result_of(client, job)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    expected = _scores(model, prompt[1:], input_ids=torch.tensor([prompt[:-1]]))
    error = (torch.tensor([token.logprob for token in result.tokens[1:]]) - expected).abs().mean().item()
    attention = safetensors.torch.load(client.download(result.tensors.file_id))["attention"]
    stray = (attention.sum(-1) - 1).abs().max().item()
    return f"Off by {error:.4f}, and attention by {stray:.4f}", error <= _TOLERANCE and stray <= 0.02


def _translate(client, source):
    service.await_pool(client, "t5")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(source, dtype=torch.float32)
    prompts = [client.tokenize(prompt=sentence, model="t5").token_ids for sentence in _SENTENCES]
    kinds = [("generation", {"logprobs": 0}), ("beam", {"num_beams": 4})]
    common = {"max_new_tokens": 24, "ignore_eos": True}
    # Together, so that jobs of different lengths share the batch.
    jobs = [
        (prompt, client.submit(kind, {"token_ids": prompt} | common | options, model="t5"))
        for prompt in prompts
        for kind, options in kinds
    ]
    errors = []
    for prompt, job in jobs:
        output = service.result_of(client, job).outputs[0]
        tokens = output.token_ids
        expected = _scores(model, tokens, input_ids=torch.tensor([prompt]), labels=torch.tensor([tokens]))
        reported = output.logprob if job.kind == "beam" else sum(token.logprob for token in output.tokens)
        errors.append(abs(reported - expected.sum().item()) / len(tokens))
    return f"Off by {max(errors):.4f} at worst, of {len(jobs)} jobs", all(error <= _TOLERANCE for error in errors)


def _rerank(client, source):
    service.await_pool(client, "rerank")
    ranked = service.run_job(client, "rerank", {"query": _QUERY, "documents": _SENTENCES}).results
    scores = torch.tensor([each.score for each in sorted(ranked, key=lambda each: each.index)])
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(source, dtype=torch.float32)
    pairs = tokenizer([_QUERY] * len(_SENTENCES), _SENTENCES, padding=True, return_tensors="pt")
    with torch.no_grad():
        expected = model(**pairs).logits[:, 0]
    error = (scores - expected).abs().max().item()
    figure = f"Off by {error:.4f} at worst, of scores from {scores.min():.2f} to {scores.max():.2f}"
    return figure, error <= _RERANK_TOLERANCE


def _scores(model, tokens, **inputs):
    """The log-probability of each token, from the model's logits in its place."""
    with torch.no_grad():
        return model(**inputs).logits[0].log_softmax(1)[range(len(tokens)), tokens]

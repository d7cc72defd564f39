"""Generation and beam jobs: scores beside transformers', each sampling rule, and structured output."""

import functools
import itertools
import json
import re

import torch
import transformers

from bench.beam import PASSAGE
from bench.gpu_check.machine import card
from bench.gpu_check.service import limits_of, result_of, run_job
from stoker_schemas.model_config import WATERMARK_KEY
from stoker_workers.text.rules.watermark import THRESHOLD, detect
from tests.support.events import check_stream

_TOKENS = 32
_SAMPLED = {"temperature": 1.5, "seed": 1}
_CUTS = {
    "typical_p": {"typical_p": 0.2},
    "tfs_z": {"tfs_z": 0.3},
    "Mirostat 1": {"mirostat": 1, "mirostat_tau": 2},
    "Mirostat 2": {"mirostat": 2, "mirostat_tau": 2},
}
_PATTERN = r"[A-Z]{3}-[0-9]{4}"
_SCHEMA = {
    "type": "object",
    "properties": {"lit": {"type": "boolean"}, "colour": {"enum": ["red", "white"]}},
    "required": ["lit", "colour"],
    "additionalProperties": False,
}


def run(results, client, model):
    checks = _Checks(client, model["source"])
    near = f"At most {checks.tolerance} a token"
    results.check("Greedy scores beside transformers'", near, checks.greedy)
    results.check("Beam scores beside transformers'", near, checks.beam)
    results.check("Token rules", "Each takes effect", checks.token_rules)
    results.check("Sampling rules", "A seed repeats, and each rule changes the draw", checks.sampling_rules)
    results.check("Watermark", f"z above {THRESHOLD:g} only with it", checks.watermark)
    results.check("Structured output", "Both fit", checks.structured)


def heavy_jobs(results, client, model):
    """A job in every slot, each with a rule that sorts the whole vocabulary."""
    # On a GPU, short jobs would end before the last one is submitted.
    common = {"token_ids": _prompt(client), "max_new_tokens": 256 if card() else 16, "ignore_eos": True}
    jobs = [("beam", common | {"num_beams": 8})]
    for seed, cut in zip(range(model.get("slots", 32) - 1), itertools.cycle(_CUTS.values())):
        rules = {"seed": seed, "watermark": seed % 8 == 0, "no_repeat_ngram_size": 3}
        jobs.append(("generation", common | cut | rules))
    return jobs


def _prompt(client):
    """It ends inside a KV block, and the output crosses into the next."""
    return client.tokenize(prompt=PASSAGE).token_ids[:12]


class _Checks:
    def __init__(self, client, source):
        self._client, self._source = client, source
        self._limits = limits_of(client, "chat")
        self._dtype = getattr(torch, self._limits.dtype.removeprefix("torch."))
        self.tolerance = 0.001 if self._dtype == torch.float32 else 0.15
        self._common = {"token_ids": _prompt(client), "max_new_tokens": _TOKENS, "ignore_eos": True}

    def greedy(self):
        job = self._client.submit("generation", self._common | {"logprobs": 0})
        check_stream(list(self._client.stream(job)))
        [output] = result_of(self._client, job).outputs
        chosen, best = self._reference_scores(output.token_ids)
        reported = torch.tensor([token.logprob for token in output.tokens])
        error = (reported - chosen).abs().mean().item()
        shortfall = (best - chosen).mean().item()
        figure = f"Off by {error:.4f}, and {shortfall:.4f} below its best token, in {self._limits.dtype}"
        return figure, error <= self.tolerance and shortfall <= self.tolerance

    def beam(self):
        outputs = run_job(self._client, "beam", self._common | {"num_beams": 4, "num_return_sequences": 4}).outputs
        errors = []
        for output in outputs:
            chosen, _ = self._reference_scores(output.token_ids)
            errors.append(abs(output.logprob - chosen.sum().item()) / _TOKENS)
        distinct = len({tuple(output.token_ids) for output in outputs})
        passed = distinct == 4 and all(error <= self.tolerance for error in errors)
        return f"Off by {max(errors):.4f} at worst, of {distinct} distinct beams", passed

    def token_rules(self):
        plain = self._generate()
        # Four tokens make 16 pairs, so with this bias alone an output has to repeat one.
        favoured = range(1000, 1004)
        bias = {str(token): 100 for token in favoured}
        pairs = list(itertools.pairwise(self._generate(logit_bias=bias, no_repeat_ngram_size=2)))
        forced = next(token for token in favoured if token != plain[0])
        penalized = self._generate(logit_bias=bias, repetition_penalty=100, repeat_last_n=8)
        effects = {
            "logit_bias": set(self._generate(logit_bias=bias)) <= set(favoured),
            "no_repeat_ngram_size": len(set(pairs)) == len(pairs),
            "repetition_penalty in a window": not set(penalized) <= set(favoured),
            "suppress_tokens": set(self._generate(suppress_tokens=plain)).isdisjoint(plain),
            "bad_words_ids": self._generate(bad_words_ids=[plain[:2]])[:2] != plain[:2],
            "forced_bos_token_id": self._generate(forced_bos_token_id=forced)[0] == forced,
        }
        return _summary(effects)

    def sampling_rules(self):
        # Each job runs alone, so that no batch effect passes for a rule's.
        plain = self._generate(**_SAMPLED)
        effects = {"seed": self._generate(**_SAMPLED) == plain != self._generate(**_SAMPLED | {"seed": 2})}
        for name, cut in _CUTS.items():
            effects[name] = self._generate(**_SAMPLED, **cut) != plain
        return _summary(effects)

    def watermark(self):
        marked, plain = (
            detect(self._generate(**_SAMPLED, max_new_tokens=160, watermark=on), WATERMARK_KEY, self._limits.vocab_size)
            for on in (True, False)
        )
        figure = f"z is {marked.z_score:.1f} with it and {plain.z_score:.1f} without"
        return figure, marked.watermarked and not plain.watermarked

    def structured(self):
        code = self._structured_text({"regex": _PATTERN})
        text = self._structured_text({"json_schema": _SCHEMA})
        value = json.loads(text)
        fits = value.keys() == {"lit", "colour"} and isinstance(value["lit"], bool)
        fits = fits and value["colour"] in _SCHEMA["properties"]["colour"]["enum"]
        return f"`{code}` for a regex, `{text}` for a schema", fits and re.fullmatch(_PATTERN, code)

    def _generate(self, **options):
        return run_job(self._client, "generation", self._common | options).outputs[0].token_ids

    def _structured_text(self, structure):
        options = {"messages": [{"role": "user", "content": "Describe a lighthouse."}], "structured": structure}
        return run_job(self._client, "generation", options | {"seed": 1}).outputs[0].text

    @functools.cached_property
    def _reference(self):
        """On the CPU, which leaves the card to the workers."""
        return transformers.AutoModelForCausalLM.from_pretrained(self._source, dtype=self._dtype)

    def _reference_scores(self, tokens):
        """transformers' log-probability of each token after the prompt, and of the best token in its place."""
        prompt = self._common["token_ids"]
        with torch.no_grad():
            logits = self._reference(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
        scores = logits.float().log_softmax(1)
        return scores[range(len(tokens)), tokens], scores.amax(1)


def _summary(effects):
    if failed := [name for name, took_effect in effects.items() if not took_effect]:
        return f"No effect, or a wrong one: {', '.join(failed)}", False
    return ", ".join(effects), True

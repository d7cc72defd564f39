"""Beam jobs through the whole service, beside vLLM's own beam search, transformers', and sampling with n = width.

All are loaded at once and take turns, since a shared machine's speed drifts.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import time
from statistics import median

from bench.common import SMOLLM, deployment, peer_environment, verdict
from stoker_workers.engine import settings

PASSAGE = (
    "The lighthouse stood at the end of a long spit of shingle, and in winter the keeper rarely saw anyone but the "
    "man who brought the oil. He kept a log of the ships that passed, of the birds that struck the glass at night, "
    "and of the weather, which was mostly wind. On the first morning of the new year he found a rowing boat on the "
    "rocks below the tower. It was empty and dry, and its oars had been laid neatly along the seats. He pulled it "
    "above the tide line, wrote to the harbour master, and went back to cleaning the lens. Nobody answered his "
    "letter, and by spring he had begun to think of the boat as his own, and to row it out to the reef for crabs."
)


def through_service(client):
    def run(kind, prompts, tokens, **options):
        options |= {"max_new_tokens": tokens, "ignore_eos": True}
        jobs = [client.submit(kind, {"token_ids": prompt} | options) for prompt in prompts]
        # Only the first is followed live, since the client shares the engine's machine.
        ends = [list(client.stream(jobs[0]))[-1].job, *map(client.wait, jobs[1:])]
        for job in ends:
            assert job.status == "succeeded", job.error
        return [output.token_ids for job in ends for output in job.result.outputs]

    return {
        "Stoker": lambda width, *work: run("beam", *work, num_beams=width, num_return_sequences=width),
        "Stoker sampling": lambda width, *work: run("generation", *work, n=width),
    }


@contextlib.contextmanager
def stoker(options):
    with deployment(models={"chat": {"source": options.model, "engine": options.engine}}) as cluster:
        yield through_service(cluster.start().client)


@contextlib.contextmanager
def vllm(options):
    from vllm import LLM, SamplingParams
    from vllm.sampling_params import BeamSearchParams

    own = {"max_num_seqs": 256, "max_logprobs": 2 * max(options.widths)}
    llm = LLM(options.model, **settings.arguments() | own | options.engine)

    def search(width, prompts, tokens):
        params = BeamSearchParams(width, tokens, ignore_eos=True)
        found = llm.beam_search([{"prompt_token_ids": prompt} for prompt in prompts], params)
        return [beam.tokens[options.prompt :] for output in found for beam in output.sequences]

    def sample(width, prompts, tokens):
        params = SamplingParams(n=width, max_tokens=tokens, ignore_eos=True)
        found = llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], params, use_tqdm=False)
        return [output.token_ids for request in found for output in request.outputs]

    yield {"vLLM": search, "vLLM sampling": sample}


@contextlib.contextmanager
def transformers(options):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=options.engine.get("dtype", "auto"))
    model.to("cuda" if torch.cuda.is_available() else "cpu").generation_config.eos_token_id = None

    def search(width, prompts, tokens):
        ids = torch.tensor(prompts, device=model.device)
        given = {"num_beams": width, "num_return_sequences": width, "max_new_tokens": tokens, "do_sample": False}
        return model.generate(ids, attention_mask=torch.ones_like(ids), **given)[:, options.prompt :].tolist()

    yield {"transformers": search}


def measure(ways, width, jobs, passage, options):
    """Each way's median seconds."""

    def prompts(seed):
        """The same for every side. The first token keeps one run from finding another's in the prefix cache."""
        draw = random.Random(seed)
        starts = draw.sample(range(len(passage) - options.prompt), jobs)
        return [[draw.randrange(1000, 20_000), *passage[start : start + options.prompt - 1]] for start in starts]

    times = {name: [] for name in ways}
    for round_, (name, run) in itertools.product(range(options.rounds), ways.items()):
        if sum(times[name]) < options.seconds:
            batch, began = prompts(f"{width} {jobs} {round_} {'sampling' in name}"), time.perf_counter()
            found = run(width, batch, options.tokens)
            times[name].append(time.perf_counter() - began)
            assert [len(tokens) for tokens in found] == [options.tokens] * width * jobs
    for name, rounds in times.items():
        print(f"  {name}: {median(rounds):.2f} s ({', '.join(f'{took:.2f}' for took in rounds)})")
    return {name: median(rounds) for name, rounds in times.items()}


def report(seconds):
    for name, took in seconds.items():
        ratio = seconds["Stoker"] / took
        if "sampling" in name:
            verdict(f"  Against {name}", f"{ratio:.2f} times as long", "at most 1.15", ratio <= 1.15)
        elif name == "vLLM":
            verdict("  Against vLLM's search", f"{1 / ratio:.1f} times as fast", "at least 4", ratio <= 1 / 4)
        elif name != "Stoker":
            print(f"  Against {name}: {1 / ratio:.1f} times as fast")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOLLM)
    parser.add_argument("--engine", type=json.loads, default={"dtype": "float32", "max_model_len": 1024})
    parser.add_argument("--widths", nargs="+", type=int, default=[4, 16])
    parser.add_argument("--jobs", nargs="+", type=int, default=[1, 8])
    # The prompt fills a block, which sampled outputs then share. The output fills one too, so that vLLM's search
    # recomputes as much of a block as it does on average.
    for name, default in {"prompt": 33, "tokens": 32, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--seconds", type=float, default=40, help="A way that has taken this long gets no more rounds.")
    options = parser.parse_args()
    os.environ.update(peer_environment(options.engine))
    from transformers import AutoTokenizer

    passage, ways = AutoTokenizer.from_pretrained(options.model).encode(PASSAGE), {}
    with contextlib.ExitStack() as stack:
        for side in (stoker, vllm, transformers):
            ways |= stack.enter_context(side(options))
        for run in ways.values():
            run(2, [passage[: options.prompt]], 2)
        for width, jobs in itertools.product(options.widths, options.jobs):
            print(f"Width {width}, {jobs} at once")
            report(measure(ways, width, jobs, passage, options))


if __name__ == "__main__":
    main()

"""A small random model on a tiny KV cache, through the whole service: pressure, failures, adapters and a kill."""

import copy
import random

import pytest
import torch
from peft import LoraConfig, get_peft_model

from tests.support.cluster import Cluster, kill
from tests.support.events import check_stream
from tests.support.waiting import until
from tests.workers.beam.tiny import VOCABULARY, oracle, save, scored, tiny_model

pytestmark = [pytest.mark.model, pytest.mark.timeout(400)]

# One full-length sequence takes 4 of its 11 blocks.
ENGINE = {"dtype": "float32", "max_model_len": 128, "block_size": 32, "num_gpu_blocks_override": 12}


def prompt_of(seed, length=29):
    return random.Random(seed).choices(range(1, VOCABULARY), k=length)


def submit(cluster, prompt, **options):
    return cluster.client.submit("beam", {"token_ids": prompt, "num_return_sequences": options["num_beams"]} | options)


def ended(cluster, job):
    return check_stream(list(cluster.client.stream(job)))


@pytest.fixture(scope="module")
def model():
    return tiny_model()


@pytest.fixture(scope="module")
def adapted(model):
    torch.manual_seed(1)
    settings = LoraConfig(r=8, lora_alpha=32, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    return get_peft_model(copy.deepcopy(model), settings).eval()


@pytest.fixture(scope="module")
def cluster(servers, forks, tmp_path_factory, model, adapted):
    folder = tmp_path_factory.mktemp("pressure")
    adapted.save_pretrained(folder / "adapter")
    tiny = {"source": save(model, folder / "model"), "engine": ENGINE, "adapters": {"other": str(folder / "adapter")}}
    with Cluster(servers, folder, forks=forks, models={"tiny": tiny}) as cluster:
        yield cluster.start()


def test_wide_searches_all_finish_and_every_block_comes_back(cluster, model):
    client, widths = cluster.client, [64, 16, 4, 2]
    doomed = [submit(cluster, prompt_of(seed), num_beams=8, max_new_tokens=99, ignore_eos=True) for seed in (8, 9)]
    # After 5 steps each of the tokens that are left has been used.
    dead_end = {"no_repeat_ngram_size": 1, "suppress_tokens": list(range(VOCABULARY - 5)), "max_new_tokens": 9}
    failing = submit(cluster, [1, 2], num_beams=4, **dead_end)
    jobs = [submit(cluster, prompt_of(width), num_beams=width, max_new_tokens=10) for width in widths]
    plain = client.submit("generation", {"token_ids": prompt_of(0), "max_new_tokens": 40})
    for job in doomed:
        until(lambda job=job: client.get(job).result, 120)
        assert client.cancel(job).status == "cancelled"

    for width, job in zip(widths, jobs, strict=True):
        expected = oracle(model, prompt_of(width), num_beams=width, max_new_tokens=10)
        assert scored(ended(cluster, job).result.outputs) == expected, width
    greedy = model.generate(torch.tensor([prompt_of(0)]), max_new_tokens=40, pad_token_id=0)[0, 29:]
    assert ended(cluster, plain).result.outputs[0].token_ids == greedy.tolist()
    error = ended(cluster, failing).error
    assert (error.code, error.message) == (
        "invalid_input",
        "input: The token rules leave no beam a token to go on with.",
    )
    until(lambda: [(w.engine["kv_usage"], w.engine["peak_batch"] > 1) for w in client.workers()] == [(0, True)])


def test_a_search_with_an_adapter_runs_beside_one_without(cluster, model, adapted):
    prompt, options = prompt_of(1, 35), {"num_beams": 2, "max_new_tokens": 8}
    jobs = [submit(cluster, prompt, adapter=name, **options) for name in (None, "other")]
    without, with_adapter = (scored(ended(cluster, job).result.outputs) for job in jobs)
    assert without == oracle(model, prompt, **options)
    assert with_adapter == oracle(adapted, prompt, **options)
    assert with_adapter[0][0] != without[0][0]


def test_a_dead_workers_search_goes_on_from_its_last_step(cluster, model):
    """The next worker also decodes speculatively, which must make no difference."""
    prompt, options = prompt_of(2, 8), {"num_beams": 8, "max_new_tokens": 120, "min_new_tokens": 120}
    job, events = submit(cluster, prompt, **options), []
    stream = cluster.client.stream(job)
    while not (events and events[-1].data.get("beams")):
        events.append(next(stream))
    kill(cluster.workers[0])
    speculation = {"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_max": 2}
    engine = ENGINE | {"num_gpu_blocks_override": 100, "speculative_config": speculation}
    cluster.start_worker(models={"tiny": {"source": cluster.settings.models["tiny"].source, "engine": engine}})

    job = check_stream(events := [*events, *stream])
    assert (job.status, job.attempt, job.warnings) == ("succeeded", 2, [])
    steps = [event.data["progress"]["done"] for event in events if event.type == "progress"]
    assert steps == sorted(set(steps)), "a step was taken twice"
    assert scored(job.result.outputs) == oracle(model, prompt, **options)

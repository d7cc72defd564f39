"""The part `turns`: two models with room for one, whose engines sleep while the other has its turn."""

import time

from bench.beam import PASSAGE
from bench.gpu_check import memory, models, service
from bench.gpu_check.machine import card
from bench.gpu_check.results import Row

_ROOM_GIB = 7
_EACH_GIB = 4.5
_JOBS = {
    "greedy": ("generation", {}),
    "rules": ("generation", {"seed": 1, "mirostat": 2, "no_repeat_ngram_size": 2, "repetition_penalty": 1.2}),
    "watermark": ("generation", {"seed": 1, "temperature": 1.5, "watermark": True}),
    "beam": ("beam", {"num_beams": 4}),
}


def run(results):
    model = models.small_text(results) | {"memory_gib": _EACH_GIB, "min_workers": 0}
    with service.running(results.folder, {"first": model, "second": model}, memory_gib=_ROOM_GIB) as (client, _):
        before, _ = _run_jobs(client, "first")
        worker = _worker_of(client, "first")
        _run_jobs(client, "second")
        if card():
            results.check("A model that gives way", "Sleeps, and leaves room for the other", _sleeps, client, worker)
        after, seconds = _run_jobs(client, "first")
        woke = _worker_of(client, "first").pid == worker.pid
    results.check("Its next turn", "The same tokens as before", _compare, before, after)
    figure = f"{seconds:.1f} s, on {'the same' if woke else 'a new'} worker"
    target, passed = ("The same worker", woke) if card() else ("", None)
    results.add(Row("From a job to its result, while the other model has the memory", figure, target, passed))


def _run_jobs(client, model):
    """Each job's tokens, and the first one's seconds. They run one by one, since scores shift with the batch."""
    # It is shorter than a KV block, so that no run finds another's in the prefix cache.
    common = {"prompt": PASSAGE[:12], "max_new_tokens": 32, "ignore_eos": True}
    tokens, seconds = {}, []
    for name, (kind, options) in _JOBS.items():
        began = time.monotonic()
        job = client.submit(kind, common | options, model=model)
        tokens[name] = service.result_of(client, job).outputs[0].token_ids
        seconds.append(time.monotonic() - began)
    return tokens, seconds[0]


def _worker_of(client, model):
    return next(worker for worker in client.workers() if worker.model == model)


def _sleeps(client, worker):
    state = _worker_of(client, worker.model).state
    meter = memory.Meter(card().uuid)
    meter.sample(memory.models_by_pid([worker]))
    gib = meter.worker_peaks.get(worker.model, 0) / 2**30
    return f"It is {state}, and holds {gib:.2f} GiB", state == "sleeping" and gib <= _ROOM_GIB - _EACH_GIB


def _compare(before, after):
    if changed := [name for name in before if before[name] != after[name]]:
        return f"Other tokens for: {', '.join(changed)}", False
    return ", ".join(before), True

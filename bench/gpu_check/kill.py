"""The part `kill`: a seeded job and a beam search whose worker gets SIGKILL."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from bench.gpu_check import models, service
from bench.gpu_check.machine import card
from bench.gpu_check.results import Row
from tests.support.events import check_stream, folded, rewinds
from tests.support.waiting import until

_PROMPT = "The lighthouse keeper opened the door and"
_SECONDS = 900


def run(results):
    pools = models.default_pools(results, ["text"])
    # Long enough that neither job ends before the kill, however fast the model is.
    common = {"prompt": _PROMPT, "max_new_tokens": 1024 if card() else 128, "ignore_eos": True}
    inputs = {
        "beam": common | {"num_beams": 4, "num_return_sequences": 4},
        "generation": common | {"temperature": 0.9, "seed": 1},
    }
    with service.running(results.folder, pools) as (client, _):
        service.await_pool(client, "chat")
        # In 16 bits, scores shift with the batch, so the tokens after a kill may differ from those of another run.
        exact = service.limits_of(client, "chat").dtype == "torch.float32"
        undisturbed = {kind: service.run_job(client, kind, options) for kind, options in inputs.items()}
        events, seconds = _run_with_a_kill(client, inputs)
    model = models.display_name(results, "text", pools["chat"])
    results.add(Row(f"From SIGKILL to both results ({model})", f"{seconds:.0f} s", "", passed=None))
    target = "Goes on from what was streamed" + (", to the same result" if exact else "")
    results.check("Seeded job", target, judge_generation, events["generation"], undisturbed["generation"], exact)
    results.check("Beam search", target, judge_beam, events["beam"], undisturbed["beam"], exact)


def _run_with_a_kill(client, inputs):
    """Each job's events, and the seconds from the kill to their end. `stoker up` starts the next worker."""
    [worker] = client.workers()
    events = {kind: [] for kind in inputs}
    threads = ThreadPoolExecutor(len(inputs))

    def follow(job):
        for event in client.stream(job):
            events[job.kind].append(event)

    def is_under_way(kind):
        return any(event.terminal or _steps(event) >= 8 for event in events[kind][:])

    followers = []
    for kind, options in inputs.items():
        followers.append(threads.submit(follow, client.submit(kind, options)))
        until(lambda kind=kind: is_under_way(kind), _SECONDS, f"The {kind} job streamed nothing.")
    os.kill(worker.pid, signal.SIGKILL)
    killed_at = time.monotonic()
    for follower in followers:
        follower.result(_SECONDS)
    return events, time.monotonic() - killed_at


def judge_generation(events, undisturbed, exact):
    job, before_kill = _resumed(events)
    streamed = folded(before_kill)["outputs"][0]["token_ids"]
    tokens = job.result.outputs[0].token_ids
    kept = tokens[: len(streamed)] == streamed and not rewinds(events)
    return _verdict(job, f"token {len(streamed)}", kept, undisturbed, exact)


def judge_beam(events, undisturbed, exact):
    job, before_kill = _resumed(events)
    shown = [beam["token_ids"] for beam in folded(before_kill)["outputs"]]
    step = len(shown[0])
    steps = [_steps(event) for event in events if event.type == "progress"]
    descend = all(output.token_ids[:step] in shown for output in job.result.outputs)
    return _verdict(job, f"step {step}", descend and steps == sorted(steps), undisturbed, exact)


def _resumed(events):
    """The finished job, and the events of its first attempt."""
    job = check_stream(events)
    reasons = [attempt.reason for attempt in job.attempts]
    if reasons != ["lost", "succeeded"]:
        raise RuntimeError(f"Its attempts ended as {reasons}, where one should be lost and the next succeed.")
    if job.warnings:
        raise RuntimeError(job.warnings[0].message)
    second_start = max(index for index, event in enumerate(events) if event.type == "started")
    return job, events[:second_start]


def _verdict(job, killed_at, kept, undisturbed, exact):
    ours, expected = ([output.token_ids for output in result.outputs] for result in (job.result, undisturbed))
    whole = list(map(len, ours)) == list(map(len, expected))
    same = ours == expected
    figure = f"Killed at {killed_at}; {'kept' if kept else 'lost or changed'} what was streamed"
    figure += f"; {len(ours[0])} tokens, {'the same as' if same else 'not those of'} an undisturbed run"
    return figure, kept and whole and (same or not exact)


def _steps(event):
    return event.data["progress"]["done"] if event.type == "progress" else 0

"""The GPU check's verdicts on speed and on a killed worker's jobs."""

from types import SimpleNamespace

import pytest

from bench.gpu_check import beam_speed, kill, throughput
from stoker import Event
from stoker_schemas.beam import BeamResult
from stoker_schemas.generation import GenerationResult
from tests.support.events import folded

NOW = "2026-01-02T00:00:00Z"


@pytest.mark.parametrize(("ours", "least", "passed"), [(97.1, 0.97, True), (96.9, 0.97, False), (50, None, None)])
def test_the_token_rate_is_judged_by_its_ratio(ours, least, passed):
    load = throughput.Load(jobs=256, prompt=128, tokens=128, rounds=2)
    rates = {"Stoker": [ours, 2 * ours], "peer": [100, 200]}
    assert throughput.rate_row("the bare engine", "8B shape", load, rates, least).passed is passed


@pytest.mark.parametrize(
    ("product", "uuid", "model", "seconds", "passed"),
    [
        ("NVIDIA H100 80GB HBM3", "GPU-1", "8B shape", 2.86, True),
        ("NVIDIA H100 80GB HBM3", "GPU-1", "8B shape", 2.87, False),
        ("NVIDIA H100 80GB HBM3", "GPU-1", "Qwen/Qwen3-4B-Instruct-2507", 1, None),
        ("NVIDIA H100 80GB HBM3", "MIG-1", "8B shape", 9, None),
        ("NVIDIA H200", "GPU-1", "8B shape", 1, None),
    ],
)
def test_the_beam_target_holds_for_one_card_and_shape(product, uuid, model, seconds, passed):
    judged = beam_speed.has_target(SimpleNamespace(product=product, uuid=uuid), model)
    times = {"Stoker": seconds, "vLLM": 13, "Stoker sampling": 1, "vLLM sampling": 1}
    assert [row.passed for row in beam_speed.rows("Beams", times, judged)] == [passed, None, None, None]


def stream(kind, before_kill, after_kill, reasons=("lost", "succeeded")):
    """A job's events, from the type and data of those in each attempt."""
    steps = [("queued", {}), ("started", {}), *before_kill, ("started", {}), *after_kill]
    events = [Event(job_id="job", seq=seq, type=name, data=data) for seq, (name, data) in enumerate(steps)]
    attempts = [{"attempt": 1, "worker": "worker", "started_at": NOW, "reason": reason} for reason in reasons]
    job = {"id": "job", "kind": kind, "model": "chat", "status": "succeeded", "input": {}, "created_at": NOW}
    job |= {"attempts": attempts, "result": folded(events)}
    return [*events, Event(job_id="job", seq=len(events), type="done", data=job)]


def output(*tokens):
    return {"text": "".join(map(str, tokens)), "token_ids": list(tokens)}


def delta(*tokens):
    return "progress", {"progress": {"done": tokens[-1]}, "deltas": [{"index": 0} | output(*tokens)]}


def beams(*sequences):
    shown = [output(*tokens) | {"score": 0, "logprob": 0} for tokens in sequences]
    return "progress", {"progress": {"done": len(sequences[0])}, "beams": shown}


START_OVER = ("progress", {"progress": {"done": 0}, "result": {"outputs": []}})


@pytest.mark.parametrize(
    ("after_kill", "in_float32", "in_16_bits"),
    [
        ([delta(3, 4)], True, True),
        ([delta(3, 5)], False, True),
        ([delta(3)], False, False),
        ([START_OVER, delta(1, 2, 3, 4)], False, False),
    ],
)
def test_a_resumed_job_may_differ_only_after_the_kill_and_in_16_bits(after_kill, in_float32, in_16_bits):
    events = stream("generation", [delta(1, 2)], after_kill)
    undisturbed = GenerationResult(outputs=[output(1, 2, 3, 4)])
    assert kill.judge_generation(events, undisturbed, exact=True)[1] is in_float32
    assert kill.judge_generation(events, undisturbed, exact=False)[1] is in_16_bits


@pytest.mark.parametrize(
    ("after_kill", "passed"),
    [
        ([beams([1, 3, 5], [1, 3, 6])], True),
        ([beams([1, 2, 5], [1, 4, 6])], False),
        ([beams([1], [2]), beams([1, 2, 5], [1, 3, 6])], False),
    ],
)
def test_a_resumed_search_goes_on_from_the_beams_that_were_shown(after_kill, passed):
    events = stream("beam", [beams([1, 2], [1, 3])], after_kill)
    undisturbed = BeamResult(outputs=beams([1, 2, 5], [1, 3, 6])[1]["beams"])
    assert kill.judge_beam(events, undisturbed, exact=False)[1] is passed


def test_a_kill_that_missed_the_job_proves_nothing():
    events = stream("generation", [], [delta(1, 2)], reasons=["succeeded"])
    with pytest.raises(RuntimeError, match="one should be lost"):
        kill.judge_generation(events, GenerationResult(outputs=[output(1, 2)]), exact=True)

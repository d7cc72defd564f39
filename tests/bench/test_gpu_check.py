"""The table, and each verdict of the GPU check that a machine with no card never reaches or rarely fails."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from bench.gpu_check import machine, memory
from bench.gpu_check.results import Results, Row
from bench.gpu_check.table import all_passed, render
from tests.support.cluster import ROOT

GIB = 2**30
GOOD = Row("Speed", "0.98", "At least 0.97", passed=True)


@pytest.fixture
def part(tmp_path):
    def make(name, *rows, machine="A card.", seconds=61.2):
        (tmp_path / name).mkdir()
        Results(tmp_path / name, machine, [], "2026-01-02", seconds, list(rows)).save()
        return Results.load(tmp_path / name)

    return make


def test_a_figure_with_no_target_does_not_fail_the_table(part):
    parts = {"engine": part("engine", GOOD), "beam": part("beam", Row("Beams", "3 s", "", passed=None))}
    assert all_passed(parts)
    assert render(parts).splitlines() == [
        "A card.",
        "",
        "| Part | Check | Figure | Target | Result |",
        "|---|---|---|---|---|",
        "| engine | Speed | 0.98 | At least 0.97 | pass |",
        "| beam | Beams | 3 s |  | not judged |",
        "",
        "Parts: engine 61 s on 2026-01-02, beam 61 s on 2026-01-02.",
    ]


def test_an_error_fails_its_own_row_and_names_the_logs(part):
    def broken():
        raise RuntimeError("out of\nmemory | again")

    kinds = part("kinds")
    kinds.check("First", "Works", broken)
    kinds.check("Second", "Works", lambda: ("no match", None))
    kinds.check("Third", "Works", lambda: ("fine", True))
    parts = {"kinds": Results.load(kinds.folder), "engine": part("engine", GOOD)}
    table = render(parts)
    assert not all_passed(parts)
    assert [row.passed for row in parts["kinds"].rows] == [False, False, True]
    assert r"| kinds | First | RuntimeError: out of memory \| again | Works | **FAIL** |" in table
    assert "| engine | Speed | 0.98 | At least 0.97 | pass |" in table
    assert table.endswith(f"\n\n- Part kinds failed. Its logs are in {kinds.folder}")


@pytest.mark.parametrize(
    ("rows", "changes", "reason"),
    [
        ([GOOD], {"seconds": None}, "It was interrupted"),
        ([GOOD], {"machine": "Another card."}, "Another card."),
        ([], {}, "It saved no row"),
    ],
)
def test_a_part_that_cannot_count_fails(part, rows, changes, reason):
    parts = {"engine": part("engine", GOOD), "serve": part("serve", *rows, **changes)}
    assert not all_passed(parts)
    assert f"| {reason} |  | **FAIL** |" in render(parts)


@pytest.mark.slow
def test_the_command_fails_until_every_part_is_saved(part, tmp_path):
    def table():
        command = [sys.executable, "-m", "bench.gpu_check", "--table", "--out", tmp_path]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    for name in ("doctor", "kinds", "others", "kill", "turns", "engine", "serve"):
        part(name, GOOD)
    incomplete = table()
    assert incomplete.returncode == 1
    assert "| beam | Has run | No results are saved |  | **FAIL** |" in incomplete.stdout
    part("beam", GOOD)
    assert table().returncode == 0


def test_parts_get_one_card_and_none_of_the_users_settings(monkeypatch):
    monkeypatch.setattr(machine.hardware, "gpus", lambda: [SimpleNamespace(name="3"), SimpleNamespace(name="4")])
    inherited = {
        "STOKER_DATABASE_URL": "postgresql://in-use",
        "STOKER_CACHE_DIR": "/cache",
        "VLLM_USE_FLASHINFER_SAMPLER": "0",
        "CUDA_VISIBLE_DEVICES": "3,4",
        "PYTHONPATH": "/site",
    }
    assert machine.environment(inherited, offline=True) == {
        "STOKER_CACHE_DIR": "/cache",
        "CUDA_VISIBLE_DEVICES": "3",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "PYTHONPATH": f"{ROOT}:/site",
        "HF_HUB_OFFLINE": "1",
    }


def test_a_workers_peak_counts_its_engine_and_no_stranger(monkeypatch):
    on_card = {}

    def processes(_):
        return [SimpleNamespace(pid=pid, usedGpuMemory=gib * GIB) for pid, gib in on_card.items()]

    monkeypatch.setattr(memory.pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(memory.pynvml, "nvmlDeviceGetHandleByUUID", lambda uuid: uuid)
    monkeypatch.setattr(memory.pynvml, "nvmlDeviceGetComputeRunningProcesses", processes)
    monkeypatch.setattr(
        memory.pynvml, "nvmlDeviceGetMemoryInfo", lambda _: SimpleNamespace(used=sum(on_card.values()) * GIB)
    )
    on_card[os.getppid()] = 5
    meter = memory.Meter("GPU-1")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as engine:
        owners = memory.models_by_pid([SimpleNamespace(pid=os.getpid(), model="whisper")])
    for side_model_gib in (1, 2, 1):
        on_card |= {os.getpid(): side_model_gib, engine.pid: 3}
        meter.sample(owners)
    assert (meter.worker_peaks, meter.card_peak) == ({"whisper": 5 * GIB}, 5 * GIB)


def test_memory_is_held_to_each_budget_and_to_their_sum():
    budgets = [{"model": name, "gpus": ["0"], "need_gib": 2, "budget_gib": 4} for name in ("chat", "whisper", "embed")]
    budgets.append({"model": "image", "gpus": [], "need_gib": 2, "budget_gib": None})
    peaks = {"chat": 4 * GIB, "whisper": 4.1 * GIB}
    assert [row.passed for row in memory.rows(peaks, 12 * GIB, budgets)] == [True, False, None, True]
    assert memory.rows(peaks, 12.1 * GIB, budgets)[-1].passed is False
    assert memory.rows({}, 0, budgets)[-1].passed is False

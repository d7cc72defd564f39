"""`make demo`, the first thing that a new user runs."""

import re
import subprocess
import sys

import pytest

from tests.support.cluster import ROOT


@pytest.mark.model
@pytest.mark.timeout(900)
def test_the_demo_runs_its_jobs_on_the_default_models(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    done = subprocess.run([sys.executable, "-m", "examples.demo"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    jobs = re.findall(r"^job_\w+ +(\w+) +\w+ +(\w+)", done.stdout, re.MULTILINE)
    assert jobs == [
        ("whisper", "succeeded"),
        ("beam", "succeeded"),
        ("generation", "cancelled"),
        ("generation", "succeeded"),
    ]
    assert "safely home" in done.stdout

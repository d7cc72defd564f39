"""A short version of the chaos benchmark."""

import pytest

from bench.chaos.faults import KINDS
from bench.chaos.run import run


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_every_promise_holds_under_random_faults():
    report = run(jobs=1000, faults=len(KINDS), seed=1)
    assert not any(report.violations.values()), str(report)
    assert (report.statuses.total(), report.workflows, report.faults.total()) == (1000, 20, len(KINDS))
    assert report.attempts["lost"] > 0

"""A failed test's report shows each deployment that was running: which of its processes have exited, and their logs."""

import pytest

from tests.support.cluster import Cluster

_LAST_LINES = 12


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        report.sections += [(f"Cluster in {cluster.folder}", _describe(cluster)) for cluster in Cluster.running]
    return report


def _describe(cluster):
    lines = []
    for part in (*cluster.apis, *cluster.workers):
        state = "is running" if part.alive else f"has exited with status {part.process.returncode}"
        log = (cluster.folder / f"{part.name}.log").read_text(errors="replace")
        lines += [f"--- {part.name} {state}", *log.splitlines()[-_LAST_LINES:]]
    return "\n".join(lines)

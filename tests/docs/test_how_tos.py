"""The how-tos' commands run on scripted models, and print what their pages show."""

import inspect
import os
import re
import subprocess
import tomllib

import pytest

from stoker_schemas.jobs import QueuePlace
from tests.support.cluster import ROOT, STOKER, Cluster, scripted_model
from tests.support.examples import blocks, commands, run_command
from tests.support.scripted import RUNNER, expected_text
from tests.support.waiting import until

MANAGED = "docs/how-to/managed-servers.md"
SECOND_MACHINE = "docs/how-to/second-machine.md"
STUCK = "docs/how-to/stuck-queue.md"
TABLE = "docs/how-to/label-a-table.md"
WORKFLOW = "docs/how-to/workflow.md"


def outline(text):
    """Without what differs between runs: ids, versions and the widths of columns."""
    return " ".join(re.sub(r"job_\w+|(?<=PostgreSQL )\d+|(?<=Redis )[\d.]+", "_", text).split())


def assert_shown(page, printed):
    shown = blocks(page, "text")
    assert shown
    for block in shown:
        assert outline(block) in outline(printed)


def config_for(page, cluster):
    """The page's first config, with this cluster's servers, files and model in place of its own."""
    config, settings = blocks(page, "toml")[0], cluster.settings
    for name in tomllib.loads(config).keys() - {"models"}:
        config = re.sub(f"(?m)^{name} = .*", f'{name} = "{getattr(settings, name)}"', config)
    config = re.sub(r"(?ms)^\[models.*", "", config)
    return (
        f'{config}redis_prefix = "{settings.redis_prefix}"\n[models.chat]\nsource = "scripted"\nrunner = "{RUNNER}"\n'
    )


@pytest.fixture(scope="module")
def service(servers, tmp_path_factory):
    with Cluster(servers, tmp_path_factory.mktemp("how-tos"), models={"chat": scripted_model()}) as cluster:
        yield cluster.start()


def test_every_reason_for_waiting_has_its_advice():
    reasons = set(re.findall(r"`(\w+)`", inspect.getsource(QueuePlace)))
    assert set(re.findall(r"(?m)^\| `(\w+)` \|", (ROOT / STUCK).read_text())) - {"reason"} == reasons


@pytest.mark.slow
def test_a_stuck_queue(deploy, tmp_path):
    cluster = deploy(models={"chat": scripted_model()}).start(workers=())
    job = cluster.client.submit("generation", {"prompt": "The sea is"})
    until(lambda: cluster.client.pools()[0].queued and cluster.http.get("/readyz").json()["status"] == "ok")
    printed = [run_command(line.replace("JOB", job.id), cluster, tmp_path) for line in commands(STUCK)]
    assert_shown(STUCK, "\n".join(printed))
    assert cluster.client.get(job).status == "cancelled"


@pytest.mark.slow
def test_a_workflow(service, tmp_path):
    (tmp_path / "places.json").write_text(*blocks(WORKFLOW, "json"))
    start, read = commands(WORKFLOW)
    printed = run_command(start, service, tmp_path)
    assert_shown(WORKFLOW, printed)
    [summary] = re.findall(r"(?m)^summary .*(job_\w+)", printed)
    assert expected_text(20) in run_command(read.replace("JOB", summary), service, tmp_path)
    assert service.client.get(summary).input["prompt"] == f"{expected_text(20)}\n" * 3 + "In short:"


@pytest.mark.slow
def test_labelling_a_table(service, tmp_path):
    """The command with a schema needs a real model, and runs with the other text examples."""
    (tmp_path / "reviews.csv").write_text(*blocks(TABLE, "csv"))
    assert "2 done and 0 failed." in run_command(commands(TABLE)[0], service, tmp_path)
    assert_shown(TABLE, (tmp_path / "labelled.csv").read_text())


@pytest.mark.slow
def test_managed_servers(service, tmp_path):
    """The cluster stands in for `stoker up`."""
    (tmp_path / "stoker.toml").write_text(config_for(MANAGED, service))
    printed = "\n".join(run_command(line, service, tmp_path) for line in commands(MANAGED) if line != "stoker up")
    assert_shown(MANAGED, printed)
    assert "Already at revision" in printed


@pytest.mark.slow
def test_a_second_machine(service, tmp_path):
    """Its worker knows only the config file."""
    (tmp_path / "stoker.toml").write_text(config_for(SECOND_MACHINE, service))
    _, start, check = commands(SECOND_MACHINE)
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen([*STOKER, *start.split()[1:]], cwd=tmp_path, env=env) as worker:
        try:
            until(lambda: [one.state for one in service.client.workers()] == ["ready", "ready"], 60)
            until(lambda: service.client.pools()[0].workers == 2)
            assert "chat ready 0 0 2 1" in outline(run_command(check, service, tmp_path))
        finally:
            worker.terminate()
    assert worker.returncode == 0

"""A program that was written against a release keeps working."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.version import Version

from stoker_migrations import migrate
from stoker_schemas import __version__
from stoker_schemas.model_config import ModelConfig
from stoker_store.fleet import settings_digest
from tests.support.cluster import scripted_model
from tests.support.events import check_stream
from tests.support.scripted import expected_text, script
from tests.support.waiting import until

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
IMPORTED = "(imported) "


def test_every_import_method_flag_route_field_and_setting_is_still_there(release):
    promised = {line for line in release.python(HERE / "surface.py").splitlines() if not line.startswith(IMPORTED)}
    ours = subprocess.check_output([sys.executable, HERE / "surface.py"], text=True)
    assert {"stoker.Stoker", "Stoker.submit(1: kind)", "stoker worker --model", "post /v1/jobs"} < promised
    assert sorted(promised - {line.removeprefix(IMPORTED) for line in ours.splitlines()}) == []


def test_our_version_is_later_or_pip_would_not_upgrade_it(release):
    theirs = tomllib.loads((release.folder / "pyproject.toml").read_text())["project"]["version"]
    assert Version(__version__) > Version(theirs)


def test_its_sdk_and_cli_run_against_this_server(release, deploy):
    models = {"scripted": scripted_model(), "ears": scripted_model(task="whisper"), "art": scripted_model(task="image")}
    cluster = deploy(models=models, admin_key="a-key-for-the-old-sdk").start(workers=["scripted"])
    env = os.environ | {"STOKER_URL": cluster.url, "STOKER_API_KEY": cluster.settings.admin_key}
    assert release.python(HERE / "sdk_program.py", env=env) == "Every method was called.\n"
    assert release.python("-m", "stoker_cli", "generate", "{}", env=env) == expected_text(3) + "\n"


def test_its_runner_runs_on_this_worker(release, deploy):
    cluster = deploy()
    cluster.start(workers=[]).start_worker(env=release.runners)
    job = cluster.client.submit("generation", script(5, then="save", at=2, step=0.01))
    assert check_stream(list(cluster.client.stream(job))).text == expected_text(5)


def test_its_api_and_worker_run_on_this_schema_beside_ours(release, deploy, tmp_path):
    cluster = deploy(models={"scripted": scripted_model(drain_seconds=0)})
    migrate(cluster.settings.database_url)
    old_api, old_worker = cluster.start_api(env=release.env), cluster.start_worker(env=release.env)
    new_api = cluster.start_api()
    old, new = (cluster.client_with(None, api) for api in (old_api, new_api))
    for submitter, follower in [(old, new), (new, old)]:
        job = submitter.submit("generation", script(20, step=0.01))
        assert check_stream(list(follower.stream(job))).text == expected_text(20)

    job = old.submit("generation", script(20, then="pause", at=10, until=str(tmp_path / "go on")))
    until(lambda: new.get(job).text == expected_text(10))
    cluster.start_worker()
    old_worker.stop()
    (tmp_path / "go on").touch()
    for client in (old, new):
        ended = check_stream(list(client.stream(job)))
        assert (ended.text, ended.attempt) == (expected_text(20), 2)
        days = client.usage()
        assert (sum(day.jobs for day in days), sum(day.output_tokens for day in days)) == (3, 60)
    assert "Traceback" not in cluster.logs()


def test_a_model_that_its_worker_loaded_counts_as_loaded(release):
    program = "from stoker_schemas.config import ModelConfig; from stoker_store.fleet import settings_digest; "
    program += "print(settings_digest(ModelConfig(source='a/b')))"
    assert release.python("-c", program).strip() == settings_digest(ModelConfig(source="a/b"))

"""`stoker up`, with its own Postgres and Redis."""

import contextlib
import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from stoker_cli.stack.folder import DataFolder
from stoker_cli.stack.servers import free_port
from stoker_cli.stack.stack import stop_signals_deferred
from stoker_schemas.config_loader import ConfigError
from tests.support.cluster import STOKER
from tests.support.scripted import RUNNER, expected_text, script
from tests.support.up import Up
from tests.support.waiting import until

pytestmark = pytest.mark.slow

CONFIG = f"""
lease_seconds = 2
[models.chat]
source = "scripted"
runner = "{RUNNER}"
drain_seconds = 0
[models.rare]
source = "scripted"
runner = "{RUNNER}"
min_workers = 0
max_workers = 2
slots = 1
idle_seconds = 1
"""


def gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.timeout(240)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_stack_leaves_no_process_and_its_jobs_go_on_at_the_next_start(tmp_path, number):
    up = Up(tmp_path, CONFIG)
    with up.running() as client:
        job, file = client.submit("generation", script(400, step=0.01)), client.upload(b"kept")
        until(lambda: client.get(job).text, 60)
        family = up.family()
        up.process.send_signal(number)
        assert up.process.wait(60) == (0 if number == signal.SIGINT else -number)
        until(lambda: all(map(gone, family)))
    with up.running() as client:
        assert (client.wait(job).text, client.download(file)) == (expected_text(400), b"kept")


@pytest.mark.timeout(240)
def test_a_running_stack(tmp_path):
    up = Up(tmp_path, CONFIG)
    with up.running() as client:
        stack = json.loads((up.data / "stack.json").read_text())
        assert (up.data / "stack.json").stat().st_mode & 0o777 == 0o600
        assert all("@127.0.0.1:" in stack[name] for name in ("database_url", "redis_url"))
        assert f"in use by another `stoker up` (process {up.process.pid})" in up.refusal("--port", str(free_port()))

        burst = [client.submit("generation", script(50_000, step=0.01), model="rare") for _ in range(3)]
        until(lambda: [(pool.workers, pool.running) for pool in client.pools()][1] == (2, 2), 60)
        for job in burst:
            client.cancel(job)
        until(lambda: [worker.model for worker in client.workers()] == ["chat"])

        parts = [part for part in psutil.Process(up.process.pid).children() if not gone(part)]
        for part in parts:
            with contextlib.suppress(psutil.NoSuchProcess):
                if "stoker_workers.core.reaper" not in part.cmdline():
                    part.kill()
        assert len(parts) >= 5
        assert client.run("generation", script()).status == "succeeded"


def test_a_taken_port_is_one_clear_line(tmp_path):
    up = Up(tmp_path, CONFIG)
    with socket.create_server(("127.0.0.1", up.port)):
        assert f"Port {up.port} on 127.0.0.1 is taken" in up.refusal()


def test_a_name_that_is_no_model_is_reported_while_the_other_pools_serve(servers, tmp_path):
    # The flag beats the variable, for the API and the workers too.
    other = {"env": {"STOKER_CONFIG": "missing.toml"}, "flags": ["--config", "stoker.toml"]}
    up = Up(tmp_path, CONFIG + '[models.typo]\nsource = "not/a/model"', servers=servers, **other)
    with up.running() as client:
        assert "not/a/model is neither a folder nor a model" in until(lambda: client.pools()[-1].error, 100)
        assert client.run("generation", script()).status == "succeeded"
    assert (up.log.read_text().count("not/a/model"), "Traceback" in up.log.read_text()) == (1, False)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_lets_the_scalers_statement_finish(number):
    handler, steps = signal.getsignal(number), []

    def interrupted():
        with stop_signals_deferred():
            signal.raise_signal(number)
            steps.append("finished")

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert (steps, signal.getsignal(number)) == (["finished"], handler)


@pytest.mark.parametrize("name", ["lock", "stack.json.new"])
def test_a_data_folder_that_cannot_be_written_is_one_clear_line(tmp_path, name):
    (tmp_path / name).symlink_to("/dev/full")
    folder = DataFolder(tmp_path)
    with pytest.raises(ConfigError, match=f"Cannot write in {tmp_path}: "), folder.claimed():
        folder.write("stack.json", {})


def test_an_open_address_with_no_key_says_how_to_make_one(servers, tmp_path):
    up = Up(tmp_path, CONFIG, servers=servers)
    done = subprocess.run([*up.command, "--host", "0.0.0.0"], capture_output=True, text=True, **up.options)
    assert (done.returncode, f"keys create --tenant NAME --data {up.data}`" in done.stderr) == (1, True)


def test_a_missing_model_folder_is_one_clear_line(tmp_path):
    up = Up(tmp_path, '[models.chat]\nsource = "./no-such-model"')
    assert f"There is no folder {tmp_path}/no-such-model" in up.refusal()


@pytest.mark.timeout(240)
def test_the_stack_runs_as_an_ordinary_user():
    uid, folder = os.geteuid() or pwd.getpwnam("nobody").pw_uid, Path(tempfile.mkdtemp())
    os.chown(folder, uid, -1)
    # The one right that it keeps is to read, since Python itself may be in root's home.
    reading = "+dac_read_search"
    drop = f"setpriv --reuid {uid} --regid {uid} --clear-groups --inh-caps {reading} --ambient-caps {reading}".split()
    up = Up(folder, CONFIG, STOKER if os.geteuid() else drop + STOKER, env={"HOME": str(folder), "XDG_CACHE_HOME": ""})
    try:
        with up.running() as client:
            assert client.run("generation", script()).text == expected_text(3)
            assert {process.uids().real for process in up.family()} == {uid}
    finally:
        shutil.rmtree(folder)

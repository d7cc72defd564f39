"""`stoker doctor`, `up` and `worker` as processes, on a machine with cards."""

import json
import os
import shutil
import subprocess

import pytest

from stoker_cli.stack.servers import free_port
from stoker_workers.checks.downloads import check_disk
from tests.support.cluster import ROOT, STOKER
from tests.support.up import Up
from tests.support.waiting import until
from tests.workers.hosts.shapes import QWEN_1_5B, QWEN_4B

pytestmark = pytest.mark.slow

TELLING = "tests.workers.hosts.runners:Telling"


@pytest.fixture
def gpu_build(tmp_path, monkeypatch):
    """For child processes, vLLM's GPU build seems to be installed."""
    (package := tmp_path / "site/vllm-0.32.0.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: vllm\nVersion: 0.32.0\n")
    env = {"PYTHONPATH": f"{ROOT}{os.pathsep}{package.parent}"}
    monkeypatch.setenv("PYTHONPATH", env["PYTHONPATH"])
    return env


def doctor(folder, *flags, **settings):
    env = os.environ | {f"STOKER_{name.upper()}": value for name, value in settings.items()}
    done = subprocess.run([*STOKER, "doctor", *flags], cwd=folder, env=env, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.returncode, done.stdout


def failed(output):
    return {check["name"]: check for check in json.loads(output)["checks"] if not check["ok"]}


@pytest.mark.usefixtures("real_shapes", "gpu_build")
def test_doctor_passes_a_good_host_and_shows_each_models_share(machine, servers, tmp_path):
    machine(24)
    urls = {"database_url": servers.postgres.url, "redis_url": servers.redis.url}
    status, output = doctor(tmp_path, "--json", **urls)
    report = json.loads(output)
    assert (status, failed(output)) == (0, {})
    assert {tuple(check) for check in report["checks"]} == {("name", "ok", "detail", "fix")}
    of_the_host = ["driver", "card", "engine", "compiler", "shared memory", "disk"]
    of_the_config = ["postgres", "redis", "files", "hub", "model fit"]
    assert [check["name"] for check in report["checks"]] == of_the_host + of_the_config
    assert not (tmp_path / ".stoker/files").exists()
    assert [(model["model"], model["gpus"]) for model in report["models"]] == [
        (name, ["0"]) for name in ("chat", "whisper", "image")
    ]
    assert sum(model["budget_gib"] for model in report["models"]) == pytest.approx(22.8, abs=0.02)


@pytest.mark.usefixtures("real_shapes", "gpu_build")
def test_doctor_gives_every_failure_its_fix_and_no_password(machine, tmp_path):
    machine(8, FAKE_DRIVER="535.1,12020")
    (tmp_path / "stoker.toml").write_text(f'[models.chat]\nsource = "{QWEN_4B}"\n[models.gone]\nsource = "not/cached"')
    urls = {
        "database_url": f"postgresql://stoker:hunter2@127.0.0.1:{free_port()}/stoker",
        "redis_url": f"redis://:hunter2@127.0.0.1:{free_port()}",
        "files_url": "stoker.toml/files",
    }
    status, output = doctor(tmp_path, "--json", **urls)
    assert (status, list(failed(output))) == (1, ["driver", "postgres", "redis", "files", "hub", "model fit"])
    assert "weights 7.49" in failed(output)["model fit"]["detail"]
    status, table = doctor(tmp_path, **urls)
    assert (status, table.count("FAILED"), table.count("Fix: ")) == (1, 6, 6)
    assert "hunter2" not in output + table


def test_downloads_to_one_disk_add_up(tmp_path):
    most = int(shutil.disk_usage(tmp_path).free * 0.7)
    assert check_disk({tmp_path / "not/made/yet": most}).ok
    assert "HF_HOME" in check_disk({tmp_path / "hub": most, tmp_path / "data": most}).fix


@pytest.mark.usefixtures("real_shapes")
def test_up_refuses_a_model_that_does_not_fit_even_alone_before_it_starts_anything(machine, gpu_build, tmp_path):
    machine(8)
    up = Up(tmp_path, f'[models.a]\nsource = "{QWEN_4B}"\n[models.b]\nsource = "{QWEN_1_5B}"', env=gpu_build)
    done = subprocess.run(up.command, capture_output=True, text=True, timeout=60, **up.options)
    assert (done.returncode, [path.name for path in up.data.iterdir()]) == (1, ["lock"])
    assert all(words in done.stderr for words in ("do not fit GPU 0", "a: 10.", "memory_gib"))
    machine(12)
    status, output = doctor(tmp_path, "--json")
    assert (status, "they take turns" in output) == (0, True)


def test_up_never_falls_back_to_the_cpu(machine, tmp_path):
    machine(16, capability=60)
    done = subprocess.run((up := Up(tmp_path, "")).command, capture_output=True, text=True, timeout=60, **up.options)
    assert (done.returncode, "compute capability 6.0" in done.stderr) == (1, True)


def test_up_gives_each_worker_its_card_and_budget_and_a_download_holds_nobody_up(machine, servers, tmp_path):
    machine(24, 24)
    ends = tmp_path / "downloaded"
    models = {
        "large": "memory_gib = 20",
        "slow": f'engine = {{ download_ends = "{ends}" }}',
        "small": "min_workers = 0",
    }
    config = "".join(f'[models.{name}]\nsource = "s"\nrunner = "{TELLING}"\n{more}\n' for name, more in models.items())
    with Up(tmp_path, config, servers=servers).running() as client:

        def told(name):
            return until(lambda: next(model.limits for model in client.models() if model.id == name), 60)

        until(lambda: any(worker.detail == "downloading" for worker in client.workers() if worker.model == "slow"))
        client.submit("generation", {"prompt": "a"}, model="small")
        assert (told("large").cards, told("small").cards) == ("0", "1")
        ends.touch()
        assert told("slow").cards == "1"
        shares = [told(name).engine["gpu_memory_utilization"] for name in models]
        assert shares == pytest.approx([0.93, 0.46, 0.46], abs=0.01)


@pytest.mark.usefixtures("real_shapes")
def test_a_worker_that_cannot_fit_fails_its_jobs_with_the_figures(machine, gpu_build, deploy):
    machine(8)
    cluster = deploy(models={"chat": {"source": QWEN_4B}}, load_failure_seconds=1).start(workers=[])
    job = cluster.client.submit("generation", {"prompt": "a"})
    cluster.start_worker(wait=False, env=gpu_build)
    assert "weights 7.49" in cluster.client.wait(job).error.message


def test_an_api_with_no_card_shows_the_source_that_auto_became(machine, deploy):
    cluster = deploy(models={"chat": {"source": "auto", "runner": TELLING}}).start(workers=[])
    assert cluster.client.models()[0].source == "auto"
    machine(24)
    cluster.start_worker()
    until(lambda: cluster.client.models()[0].source == QWEN_4B)
    assert cluster.client.submit("generation", {"prompt": "a"}, model=QWEN_4B).model == "chat"

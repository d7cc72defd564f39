"""What is in deploy/, checked with its own tools. Commands run natively; `make deploy-check` runs them in images."""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from stoker import Stoker
from stoker_cli.stack.part import Part
from stoker_cli.stack.programs import redis_server
from stoker_cli.stack.servers import Postgres, free_port
from stoker_schemas.config_loader import load_settings
from stoker_workers.conda import installed
from tests.support.cluster import ROOT, STOKER, answers, reaper, revive
from tests.support.scripted import RUNNER, script
from tests.support.waiting import until

pytestmark = pytest.mark.slow

WORKERS = ["chat", "whisper", "image", "embed"]
CPU = ["-f", ROOT / "deploy/compose.cpu.yml"]


def compose(folder, *flags):
    program = next(installed("docker-compose", 5).parent.rglob("docker-compose"))
    command = [program, "--env-file", folder / ".env", "-f", ROOT / "docker-compose.yml", *flags, "config"]
    return subprocess.run([*command, "--format", "json"], capture_output=True, text=True)


@pytest.fixture
def composed(tmp_path):
    subprocess.run([ROOT / "deploy/make-env.sh"], cwd=tmp_path, check=True)
    return lambda *flags: json.loads(compose(tmp_path, *flags).stdout)


def helm(*flags):
    command = [installed("kubernetes-helm", 4) / "helm", *flags, ROOT / "deploy/helm/stoker"]
    return subprocess.run(command, capture_output=True, text=True)


def test_compose_has_no_default_password(tmp_path):
    (tmp_path / ".env").touch()
    assert "Run deploy/make-env.sh" in compose(tmp_path).stderr


@pytest.mark.parametrize(("flags", "engine"), [([], "gpu"), (CPU, "cpu")])
def test_compose_publishes_only_the_api_and_lets_workers_scale(composed, flags, engine):
    project = composed(*flags)
    services = project["services"]
    assert {name: s["ports"][0]["host_ip"] for name, s in services.items() if "ports" in s} == {"api": "127.0.0.1"}
    assert not any("container_name" in service for service in services.values())
    assert list(load_settings(Path(project["configs"]["stoker"]["file"])).models) == WORKERS
    for worker in map(services.get, WORKERS):
        assert (worker["build"]["args"]["ENGINE"], "nvidia" in str(worker.get("deploy"))) == (engine, engine == "gpu")


@pytest.mark.timeout(300)
def test_each_compose_service_runs_with_its_own_command_and_environment(composed, tmp_path):
    project, ports = composed(*CPU), {name: str(free_port()) for name in ("postgres", "redis", "8000")}
    services = project["services"]
    local = {
        "postgres:5432": f"127.0.0.1:{ports['postgres']}",
        "redis:6379": f"127.0.0.1:{ports['redis']}",
        "0.0.0.0": "127.0.0.1",
        "/data/files": str(tmp_path / "files"),
        "/etc/stoker.toml": project["configs"]["stoker"]["file"],
    }
    scripted = {f"STOKER_MODELS__{name}__RUNNER": RUNNER for name in WORKERS} | {"PYTHONPATH": str(ROOT)}

    def start(name):
        changes = local | {"8000": ports["8000"], "8001": str(free_port())}
        pattern = "|".join(rf"(?<!\w){re.escape(old)}(?!\w)" for old in changes)
        service = json.loads(re.sub(pattern, lambda old: changes[old[0]], json.dumps(services[name])))
        env = os.environ | scripted | {key: value for key, value in service["environment"].items() if value}
        part = Part(name, [*STOKER, *service["command"][1:]], reaper(), tmp_path / f"{name}.log", env=env)
        part.start()
        stack.callback(part.stop)
        part.check = service.get("healthcheck", {}).get("test")
        return part

    def healthy(part):
        return subprocess.run([STOKER[0], "-I", *part.check[2:]], env={}, capture_output=True).returncode == 0

    with contextlib.ExitStack() as stack:
        tuning = dict(setting.split("=") for setting in services["postgres"]["command"][2::2])
        password = services["postgres"]["environment"]["POSTGRES_PASSWORD"]
        revive(postgres := Postgres(tmp_path, int(ports["postgres"]), password, reaper(), **tuning))
        stack.callback(postgres.stop)
        where = ["--bind", "127.0.0.1", "--port", ports["redis"]]
        redis = Part(
            "redis", [redis_server(), *services["redis"]["command"][1:], *where], reaper(), tmp_path / "redis.log"
        )
        redis.start()
        stack.callback(redis.stop)
        assert start("migrate").process.wait(100) == 0
        for part in [start(name) for name in ("api", *WORKERS)]:
            part.await_ready(lambda part=part: healthy(part))
        url, key = f"http://127.0.0.1:{ports['8000']}", services["api"]["environment"]["STOKER_ADMIN_KEY"]
        assert (answers(f"{url}/readyz"), answers(f"{url}/v1/jobs")) == (True, False)
        with Stoker(url, key) as client:
            assert client.run("generation", script()).status == "succeeded"
            until(lambda: [pool.state for pool in client.pools()] == ["ready"] * 4)


def test_the_chart_renders_settings_that_load_and_scales_on_desired_workers(tmp_path, monkeypatch):
    ears = {"task": "whisper", "source": "openai/whisper-base", "min_workers": 0, "drain_seconds": 90}
    models = {"My_Ears.v2": ears, "chat": {"source": "a/b", "engine": {"max_model_len": 16_384}}}
    urls = {"files_url": "s3://b", "public_url": "https://stoker.example"}
    values = {"settings": urls | {"retention_seconds": 2_592_000, "models": models}}
    (tmp_path / "values.json").write_text(json.dumps(values | {"keda": {"enabled": True}}))
    assert "settings.files_url" in helm("template", "s").stderr
    assert helm("lint", "--strict", "-f", tmp_path / "values.json").returncode == 0
    rendered = yaml.safe_load_all(helm("template", "s", "-f", tmp_path / "values.json").stdout)
    objects = {(found["kind"], found["metadata"]["name"]): found["spec"] for found in rendered if found}
    pod, scaled = (
        objects["Deployment", "s-worker-my-ears-v2"]["template"]["spec"],
        objects["ScaledObject", "s-worker-my-ears-v2"],
    )
    (container,) = pod["containers"]
    for variable in container["env"]:
        monkeypatch.setenv(variable["name"], variable["value"])
    settings = load_settings()
    model = settings.models[container["command"][3]]
    assert (settings.files_url, settings.retention_seconds, settings.health_host) == ("s3://b", 2_592_000, "0.0.0.0")
    assert settings.models["chat"].engine == {"max_model_len": 16_384}
    assert pod["terminationGracePeriodSeconds"] > model.drain_seconds + 30
    assert (scaled["minReplicaCount"], scaled["maxReplicaCount"]) == (model.min_workers, model.max_workers) == (0, 1)
    assert scaled["triggers"][0]["metadata"]["valueLocation"] == 'data.#(model=="My_Ears.v2").desired_workers'


def test_every_metric_in_the_alerts_and_the_dashboard_exists_and_every_query_parses(client, http, tmp_path):
    panels = json.loads((ROOT / "deploy/dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel["targets"]]
    rules = [{"record": f"panel_{index}", "expr": query} for index, query in enumerate(queries)]
    (tmp_path / "panels.yml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    files = [tmp_path / "panels.yml", ROOT / "deploy/alerts.yml"]
    (tmp_path / "prometheus.yml").write_text(json.dumps({"rule_files": list(map(str, files))}))
    command = [installed("prometheus", 2) / "prometheus", f"--web.listen-address=127.0.0.1:{(port := free_port())}"]
    (prometheus := Part("Prometheus", command, reaper(), tmp_path / "prometheus.log", cwd=tmp_path)).start()
    try:
        # It does not start with a rule that it cannot parse.
        prometheus.await_ready(lambda: answers(f"http://127.0.0.1:{port}/-/ready"))
        assert len(httpx.get(f"http://127.0.0.1:{port}/api/v1/rules").json()["data"]["groups"]) > 1
    finally:
        prometheus.stop()
    named = set(re.findall(r"stoker_\w+", "".join(file.read_text() for file in files)))
    assert len(named) > 10
    client.run("generation", script())
    until(lambda: named <= set(re.findall(r"(?m)^stoker_\w+", http.get("/metrics").text)))

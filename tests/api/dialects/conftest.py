import json
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.cluster import ROOT, Cluster, bearer


def environment_of(name, tmp_path_factory):
    """Installs a requirements file by itself, and returns its Python."""
    python = (folder := tmp_path_factory.mktemp(name)) / "bin/python"
    subprocess.run([find_uv_bin(), "-q", "venv", "--python", sys.executable, folder], check=True)
    pins = ROOT / f"requirements/{name}.txt"
    subprocess.run([find_uv_bin(), "-q", "pip", "install", "--python", python, "--no-deps", "-r", pins], check=True)
    return python


@pytest.fixture(scope="package")
def parrot(servers, forks, tmp_path_factory):
    """Two API replicas, and a real engine whose model reasons, calls tools and says what it is told to."""
    from tests.workers.text.tiny import TEMPLATE, tiny_config, tiny_model

    folder = tmp_path_factory.mktemp("parrot")
    tiny_model(folder / "model")
    config = tiny_config(
        folder / "model",
        chat_template=TEMPLATE,
        tool_parser="hermes",
        reasoning_parser="qwen3",
        logits_processors=["tests.api.dialects.parrot:obey"],
    )
    with Cluster(servers, folder, forks=forks, models={"parrot": config}, admin_key="the-first-admin-key") as cluster:
        yield cluster.start(apis=2)
        assert "Traceback" not in cluster.logs()


@pytest.fixture(scope="package")
def tgi_client(tmp_path_factory):
    """Calls a method of `text_generation.Client`, and gives its answer or its exception as JSON."""
    python = environment_of("tgi-client", tmp_path_factory)
    command = [python, "-W", "ignore", Path(__file__).with_name("tgi_client.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def call(url, method, key=None, **options):
            print(json.dumps([url, bearer(key), method, options]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield call

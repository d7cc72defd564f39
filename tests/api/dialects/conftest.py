import json
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.cluster import ROOT, bearer


@pytest.fixture(scope="package")
def tgi_client(tmp_path_factory):
    """Calls a method of `text_generation.Client`, and gives its answer or its exception as JSON."""
    python = (folder := tmp_path_factory.mktemp("tgi-client")) / "bin/python"
    subprocess.run([find_uv_bin(), "-q", "venv", "--python", sys.executable, folder], check=True)
    pins = ROOT / "requirements/tgi-client.txt"
    subprocess.run([find_uv_bin(), "-q", "pip", "install", "--python", python, "--no-deps", "-r", pins], check=True)
    command = [python, "-W", "ignore", Path(__file__).with_name("tgi_client.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def call(url, method, key=None, **options):
            print(json.dumps([url, bearer(key), method, options]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield call

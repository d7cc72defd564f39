"""The part `doctor`: what `stoker doctor` says of this host, with the models of the part `kinds`."""

import json
import os
import subprocess

from bench.gpu_check import models, service
from bench.gpu_check.results import Row
from stoker_cli.stack.servers import free_port
from tests.support.cluster import STOKER


def report(folder, pools):
    command = [*STOKER, "doctor", "--json", "--config", service.write_config(folder, pools)]
    # The other parts listen on a free port too.
    environment = os.environ | {"STOKER_PORT": str(free_port())}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    print(done.stdout, done.stderr)
    try:
        return json.loads(done.stdout)
    except json.JSONDecodeError:
        raise RuntimeError(f"stoker doctor exited with {done.returncode}. {done.stderr[-300:]}") from None


def run(results):
    checks = report(results.folder, models.default_pools(results))["checks"]
    passed = [check["name"] for check in checks if check["ok"]]
    if passed:
        results.add(Row("`stoker doctor`", ", ".join(passed), "Each is in order", passed=True))
    for check in checks:
        if not check["ok"]:
            results.add(Row(f"`stoker doctor`: {check['name']}", check["detail"], check["fix"] or "", passed=False))

"""Runs the examples on a page of the docs, as they are written."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.cluster import ROOT


def blocks(page, *languages):
    found = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / page).read_text())
    return [code for language, code in found if language in languages]


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [line.removeprefix(".venv/bin/") for line in lines if line.strip()]


def run_examples(page, cluster, folder, setup="", skip=()):
    """Each command, and the Python blocks as one program after `setup`, side by side. Returns all that they print.

    `skip` holds parts of the examples that need something that this cluster lacks.
    """
    shell, python = commands(page), blocks(page, "python")
    assert all(any(part in code for code in shell + python) for part in skip)
    shell, python = ([code for code in codes if not any(part in code for part in skip)] for codes in (shell, python))
    programs = [["bash", "-euc", line] for line in shell]
    programs += [[sys.executable, "-c", "\n".join([setup, *python])]] * bool(python)
    assert programs
    with ThreadPoolExecutor(len(programs)) as pool:
        return "\n".join(pool.map(lambda program: _run(program, cluster, folder), programs))


def run_command(line, cluster, folder):
    """One command, for a page whose steps depend on each other. Returns all that it prints."""
    return _run(["bash", "-euc", line], cluster, folder)


def _run(program, cluster, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "STOKER_URL": cluster.url, "STOKER_API_KEY": cluster.settings.admin_key or ""}
    code = program[-1].replace("localhost:8000", cluster.url.removeprefix("http://"))
    code = code.replace("curl ", "curl --fail-with-body --no-progress-meter ")
    done = subprocess.run([*program[:-1], code], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{code}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr

import os
import subprocess

import pytest

from tests.support.cluster import STOKER


@pytest.fixture
def start(cluster):
    def start(*arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = os.environ | {"STOKER_URL": cluster.url, "COLUMNS": "200"}
        return subprocess.Popen([*STOKER, *arguments], env=env, **pipes)

    return start


@pytest.fixture
def stoker(start):
    def run(*arguments, status=0, stdin=b""):
        process = start(*arguments)
        out, err = process.communicate(stdin, timeout=60)
        assert process.returncode == status, err.decode()
        return (err if status else out).decode()

    return run

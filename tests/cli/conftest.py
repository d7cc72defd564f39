import pytest

from tests.support import command


@pytest.fixture
def start(cluster):
    return lambda *arguments: command.start(cluster.url, *arguments, env={"COLUMNS": "200"})


@pytest.fixture
def stoker(start):
    def run(*arguments, status=0, stdin=b""):
        process = start(*arguments)
        out, err = process.communicate(stdin, timeout=60)
        assert process.returncode == status, err.decode()
        return (err if status else out).decode()

    return run

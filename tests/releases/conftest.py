"""Each released version, from the repository's history, beside the code under test."""

import io
import os
import subprocess
import sys
import tarfile

import pytest

from tests.support.cluster import ROOT

# Add a line for each release that changes a format.
RELEASES = {"format-1": "62a7265"}
_PACKAGE_FOLDERS = ("api", "cli", "client", "migrations", "schemas", "store", "workers")


class Release:
    def __init__(self, commit, folder):
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
        assert archive.returncode == 0, f"These tests need the history: git fetch --unshallow. {archive.stderr}"
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        self.folder = folder
        self.env = {"PYTHONPATH": os.pathsep.join([*(str(folder / name) for name in _PACKAGE_FOLDERS), str(folder)])}
        """With this, a process imports the release's packages, and its scripted runner."""
        self.runners = {"PYTHONPATH": str(folder)}
        """With this, it imports only the release's scripted runner."""
        assert self.python("-c", "import stoker_api; print(stoker_api.__file__)").startswith(str(folder))

    def python(self, *arguments, env=None):
        command = [sys.executable, *map(str, arguments)]
        environment = (env or os.environ) | self.env
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture(scope="package", params=RELEASES)
def release(request, tmp_path_factory):
    return Release(RELEASES[request.param], tmp_path_factory.mktemp(request.param))

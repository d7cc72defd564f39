"""Runs `stoker up` in a folder."""

import contextlib
import os
import subprocess

import psutil

from stoker import Stoker
from stoker_cli.stack.servers import free_port
from tests.support.cluster import ROOT, STOKER, answers
from tests.support.command import Command
from tests.support.waiting import until

_STORES = ("database_url", "redis_url", "redis_prefix")


class Up:
    def __init__(self, folder, config, program=STOKER, env=None, servers=None, flags=(), **options):
        """With `servers`, it uses those and starts no Postgres or Redis of its own, which saves seconds."""
        if servers:
            stores = servers.settings()
            env = {f"STOKER_{name.upper()}": stores[name] for name in _STORES} | (env or {})
        (folder / "stoker.toml").write_text(config)
        self.data, self.port, self.log = folder / "data", free_port(), folder / "up.log"
        self._arguments = ["up", "--yes", "--data", str(self.data), "--port", str(self.port), *flags]
        self.command = [*program, *self._arguments]
        self.options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})} | options

    @contextlib.contextmanager
    def running(self, seconds=100, forked=False):
        url = f"http://127.0.0.1:{self.port}"
        with self.log.open("a") as log:
            options = self.options | {"stdout": log, "stderr": log}
            self.process = Command(*self._arguments, **options) if forked else subprocess.Popen(self.command, **options)
        try:
            until(lambda: answers(f"{url}/readyz") or self.process.poll() is not None, seconds)
            assert self.process.poll() is None
            with Stoker(url) as client:
                yield client
        finally:
            self.process.terminate()
            self.process.wait(60)
            print(self.log.read_text())

    def refusal(self, *flags):
        done = subprocess.run([*self.command, *flags], capture_output=True, text=True, timeout=60, **self.options)
        (line,) = done.stderr.splitlines()
        assert done.returncode == 1
        return line

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

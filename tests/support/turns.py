"""A scripted model that stands for one in memory, and writes down how many others were there when it came."""

import asyncio
import fcntl
import json
import os
from pathlib import Path

from tests.support.scripted import ScriptedRunner


def config(folder, names, more="", **settings):
    """For `Up`: models of 1 GiB that start on demand. `more` is more lines for each."""
    engine = f'engine = {{ journal = "{folder}" }}'
    table = f'source = "s"\nrunner = "{__name__}:Resident"\nmin_workers = 0\n{engine}\n'
    table += more if "memory_gib" in more else f"memory_gib = 1\n{more}"
    top = "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
    return top + "".join(f"[models.{name}]\n{table}\n" for name in names)


def journal(folder):
    """Each is (what, model, how many were then in memory)."""
    return [tuple(json.loads(line)) for line in (folder / "journal").read_text().splitlines()]


class Resident(ScriptedRunner):
    """It is in memory while it holds a lock, which ends with its process."""

    async def load(self):
        self._folder = Path(self.setup.config.engine["journal"])
        self._enter("load")
        return await super().load()

    async def run(self, work):
        """An `embed` job lasts until the file that its text names exists."""
        if work.kind != "embed":
            return await super().run(work)
        while not Path(work.input.texts[0]).exists():
            await asyncio.sleep(0.02)
        return {"embeddings": [[1.0]]}

    async def sleep(self):
        self._fail_if_told("sleep")
        self._lock.close()
        return True

    async def wake(self):
        self._fail_if_told("wake")
        self._enter("wake")

    def _fail_if_told(self, step):
        if (self._folder / f"{step} fails").exists():
            raise RuntimeError(f"scripted failure to {step}")

    def _enter(self, what):
        self._lock = (self._folder / f"{os.getpid()}.lock").open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        present = sum(map(_is_locked, self._folder.glob("*.lock")))
        with (self._folder / "journal").open("a") as file:
            file.write(json.dumps([what, self.setup.name, present]) + "\n")


def _is_locked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False

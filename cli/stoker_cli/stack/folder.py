"""A local stack's data folder."""

import contextlib
import json
import os
import shlex
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from stoker_schemas.codec import Json
from stoker_schemas.config_loader import ConfigError

_STAGING = "restore.new"
_STAGED = "restore.ready"


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.files = self.path / "files"
        self._stack = self.path / "stack.json"

    @contextlib.contextmanager
    def claimed(self, command: str = "up") -> Iterator[None]:
        """Hold the folder against a second stack. The lock goes with the process, however that ends."""
        import fcntl

        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Unbuffered, so that closing it does not try again a write that failed.
            lock = (self.path / "lock").open("a+b", buffering=0)
        except OSError as error:
            raise ConfigError(f"Cannot use {self.path} as the data folder: {error.strerror}.") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.seek(0)
                pid, _, holder = lock.read().decode().partition(" ")
                owner = f"{self.path} is in use by another `stoker {holder or 'up'}` (process {pid})."
                raise ConfigError(f"{owner} Stop that one, or choose another folder with --data.") from None
            with self._writing():
                lock.truncate(0)
                lock.write(f"{os.getpid()} {command}".encode())
            self._stack.unlink(missing_ok=True)
            self.swap_in_staged()
            try:
                yield
            finally:
                self._stack.unlink(missing_ok=True)

    def has_running_stack(self) -> bool:
        """A stack that was killed leaves its `stack.json`, but not its lock."""
        import fcntl

        try:
            with (self.path / "lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return self._stack.exists()
        except FileNotFoundError:
            pass
        except OSError as error:
            raise ConfigError(f"Cannot use {self.path} as the data folder: {error.strerror}.") from None
        return False

    def has_database(self) -> bool:
        return (self.path / "postgres").exists() or (self.path / _STAGED).exists()

    def owner(self) -> int:
        """The user who first claimed the folder."""
        return (self.path / "lock").stat().st_uid

    @contextlib.contextmanager
    def staged(self) -> Iterator["DataFolder"]:
        """An empty folder for a restore to fill. It is erased if the block fails, and otherwise ready to swap in."""
        staging = self.path / _STAGING
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(mode=0o700)
        try:
            yield DataFolder(staging)
            staging.rename(self.path / _STAGED)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def swap_in_staged(self) -> Path | None:
        """Returns where the entries that made way have gone. If this is cut off, the next claim finishes it."""
        if not (staged := self.path / _STAGED).exists():
            return None
        replaced = self.path / time.strftime("replaced-%Y%m%d-%H%M%S", time.gmtime())
        for entry in sorted(staged.iterdir()):
            if (present := self.path / entry.name).exists():
                replaced.mkdir(mode=0o700, exist_ok=True)
                present.rename(replaced / entry.name)
            entry.rename(present)
        staged.rmdir()
        return replaced if replaced.exists() else None

    def running(self) -> Json:
        """How to reach the stack that runs here."""
        try:
            return self.read("stack.json")
        except FileNotFoundError:
            start = f"stoker up --data {shlex.quote(str(self.path))}"
            raise ConfigError(f"No stack is running in {self.path}. Start one with `{start}`.") from None
        except OSError as error:
            raise ConfigError(f"Cannot read {self._stack}: {error.strerror}.") from None

    def read(self, name: str) -> Json:
        found: Json = json.loads((self.path / name).read_bytes())
        return found

    def write(self, name: str, value: Json) -> None:
        """For the owner's eyes only, and whole or not at all."""
        draft = self.path / f"{name}.new"
        with self._writing(), open(draft, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            json.dump(value, file, indent=2)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path / name)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConfigError(f"Cannot write in {self.path}: {error.strerror}.") from None

"""PostgreSQL and Redis, on loopback and behind passwords."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
from pathlib import Path
from typing import Any

import psycopg
import redis

from stoker_cli.stack import programs
from stoker_cli.stack.part import Part
from stoker_schemas.config_loader import ConfigError
from stoker_workers.core.reaper import Reaper


def free_port(wanted: int = 0) -> int:
    """For the next minute, the kernel gives it only to a server that asks for it by number."""
    try:
        with socket.create_server(("127.0.0.1", wanted)) as probe, socket.create_connection(probe.getsockname()):
            # The side that closes first stays in TIME_WAIT, which holds the port while its server is starting.
            probe.accept()[0].close()
            return int(probe.getsockname()[1])
    except OSError:
        return free_port() if wanted else 0


class Postgres(Part):
    # A fast shutdown. On SIGTERM it would wait for its clients.
    stop_signal = signal.SIGINT

    def __init__(self, folder: Path, port: int, password: str, reaper: Reaper, **tuning: object) -> None:
        self.url = f"postgresql://stoker:{password}@127.0.0.1:{port}/stoker"
        data, self._user = folder / "postgres", _unprivileged()
        self._programs = programs.postgres_folder(int((data / "PG_VERSION").read_text()) if data.exists() else None)
        # The other user may be unable to walk down to the folder, but can be started inside it.
        self._here = "/proc/self/cwd" if self._user else "."
        if not data.exists():
            self._create(data, password)
        elif self._user and data.stat().st_uid != self._user["user"]:
            self._user = _unprivileged(data.stat().st_uid)
        tuning = {
            "listen_addresses": "127.0.0.1",
            "port": port,
            "unix_socket_directories": "",
            "max_connections": 300,
            "log_checkpoints": "off",
            # A failed statement's row would put prompts in the log.
            "log_error_verbosity": "terse",
        } | tuning
        command = [str(self._programs / "postgres"), "-D", self._here, *(f"--{k}={v}" for k, v in tuning.items())]
        super().__init__("Postgres", command, reaper, folder / "postgres.log", cwd=data, **self._user)

    def answers(self) -> bool:
        try:
            psycopg.connect(self.url, connect_timeout=2).close()
        except psycopg.OperationalError:
            return False
        return True

    def _create(self, data: Path, password: str) -> None:
        draft = data.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        if self._user:
            os.chown(draft, self._user["user"], self._user["group"])
        auth = ["--auth-local=reject", "--auth-host=scram-sha-256"]
        self._run(draft, "initdb", "-D", self._here, "-U", "stoker", "--encoding=UTF8", "--locale=C", *auth)
        sql = f"ALTER ROLE stoker PASSWORD '{password}';\nCREATE DATABASE stoker;\n"
        self._run(draft, "postgres", "--single", "-D", self._here, "--exit_on_error=on", "postgres", sql=sql)
        draft.rename(data)

    def _run(self, folder: Path, program: str, *arguments: str, sql: str = "") -> None:
        command = [str(self._programs / program), *arguments]
        try:
            done = subprocess.run(command, input=sql, cwd=folder, capture_output=True, text=True, **self._user)
        except PermissionError:
            raise ConfigError(f"Postgres's user cannot run {command[0]}. Point STOKER_CACHE_DIR elsewhere.") from None
        if done.returncode:
            raise ConfigError(f"Could not create the database: {done.stderr.strip()}")


class Redis(Part):
    def __init__(self, folder: Path, port: int, password: str, reaper: Reaper) -> None:
        self.url = f"redis://:{password}@127.0.0.1:{port}/0"
        # Nothing is saved: Postgres holds all that matters.
        self._config = f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\nloglevel warning\n'
        command = [programs.redis_server(), Path("-")]
        super().__init__("Redis", command, reaper, folder / "redis.log", cwd="/", **_unprivileged())

    def input(self) -> bytes:
        """The config goes in on stdin, which keeps the password out of `ps`."""
        return self._config.encode()

    def answers(self) -> bool:
        try:
            with redis.Redis.from_url(self.url, socket_timeout=2, retry=None) as client:
                return bool(client.ping())
        except redis.RedisError:
            return False


def _unprivileged(uid: int | None = None) -> dict[str, Any]:
    """`Popen` options that drop root, which Postgres refuses to run as."""
    if os.geteuid() != 0:
        return {}
    users = {user.pw_name: user for user in pwd.getpwall()}
    user = pwd.getpwuid(uid) if uid else users.get("postgres") or users.get("nobody")
    if user is None:
        raise ConfigError("Postgres does not run as root, and there is no user postgres or nobody to run it as.")
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}

"""Real Postgres, Redis, API and worker processes, which a test may kill, freeze and restart."""

import asyncio
import contextlib
import functools
import json
import os
import secrets
import signal
import sys
from pathlib import Path

import httpx
import psutil
import psycopg
import redis

from stoker import Stoker
from stoker_cli.stack.part import ForkedPart
from stoker_cli.stack.servers import Postgres, Redis, free_port
from stoker_migrations import migrate
from stoker_schemas.access import Role
from stoker_schemas.config import Settings
from stoker_store.keys import Keys
from stoker_store.postgres.database import Database
from stoker_workers.core.preload import preload_for
from stoker_workers.core.reaper import Reaper
from stoker_workers.forking.client import ForkServer
from stoker_workers.forking.preload import Preload
from tests.support.scripted import RUNNER
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
STOKER = [sys.executable, "-m", "stoker_cli"]
# For an engine. On a busy machine threads mostly wait for each other, and sums round differently when they are split.
ONE_THREAD = {"OMP_NUM_THREADS": "1"}

# A process with one of these variables must be a new program: they are read as Python starts, or on import.
_READ_EARLY = ("PYTHON", "LD_", "HF_")
# Where a test has changed one of these for all its children, it has set up another machine.
_MACHINE = {name: os.environ.get(name) for name in ("XDG_CACHE_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_ENDPOINT")}
WITHOUT_AN_ENGINE = Preload(("stoker_api.server", "stoker_workers.core.worker", "celery.apps.worker"))

reaper = functools.cache(Reaper)


def warm(preload):
    """A warm process, for as long as this one runs. It imports in the background."""
    return _warm(preload.modules, **dict(sorted(preload.variables.items())))


@functools.cache
def _warm(modules, **variables):
    # It inherits the reaper's mark.
    reaper()
    return ForkServer.start(("stoker_cli.main", *modules), os.environ | {"PYTHONPATH": str(ROOT)} | variables)


def scripted_model(**config):
    return {"source": "scripted", "runner": RUNNER, "slots": 8} | config


def bearer(key):
    return {"Authorization": f"Bearer {key}"} if key else {}


def family(part):
    parent = psutil.Process(part.process.pid)
    return [parent, *parent.children(recursive=True)]


def kill(part):
    part.process.kill()
    part.process.wait()


def send(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@contextlib.contextmanager
def frozen(part):
    send(family(part)[:1], signal.SIGSTOP)
    send(stopped := family(part), signal.SIGSTOP)
    try:
        yield
    finally:
        send(stopped, signal.SIGCONT)


def revive(server):
    """Start a killed server again. Postgres refuses until its old backends have gone."""

    def answers():
        if not server.alive:
            server.start()
        return server.answers()

    until(answers, 120)


class Servers:
    def __init__(self, folder, **tuning):
        folder.mkdir(parents=True, exist_ok=True)
        # Copying files is the quicker way to make a database, unless they must be synced.
        self._strategy = "FILE_COPY" if tuning.get("fsync") == "off" else "WAL_LOG"
        self.postgres = Postgres(folder, free_port(), "secret", reaper(), **tuning)
        revive(self.postgres)
        self.redis = Redis(folder, free_port(), "secret", reaper())
        revive(self.redis)
        migrate(self.new_database("template0", name="migrated"))

    def make_signing_in_cheap(self):
        """Hashing the password 4,096 times is a third of a connection's cost. Postgres has had the setting since 16."""
        with psycopg.connect(self.postgres.url, autocommit=True) as connection:
            connection.execute("SELECT set_config(name, '1', false) FROM pg_settings WHERE name = 'scram_iterations'")
            connection.execute("ALTER ROLE stoker PASSWORD 'secret'")

    def new_database(self, template="migrated", name=None):
        name = name or f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.postgres.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY {self._strategy}")
        return f"{self.postgres.url.rpartition('/')[0]}/{name}"

    def settings(self, **settings):
        """A database and a Redis prefix that nothing else uses."""
        own = {"redis_url": self.redis.url, "redis_prefix": secrets.token_hex(4)}
        own["database_url"] = settings.get("database_url") or self.new_database()
        return own | {"models": {"scripted": scripted_model()}} | settings

    def stop(self):
        self.redis.stop()
        self.postgres.stop()


class Cluster:
    """One deployment. Use as a context manager."""

    running = []

    def __init__(self, servers, folder, program=STOKER, forks=None, **settings):
        """In a test, its processes start as forks. `forks`, a `Preload`, replaces what its engines would choose."""
        folder.mkdir(parents=True, exist_ok=True)
        self.servers, self.folder, self._program = servers, folder, program
        self._forks = forks
        self._given = servers.settings(**{"files_url": str(folder / "files")} | settings)
        self.settings = Settings(**self._given)
        self.apis, self.workers = [], []

    def __enter__(self):
        Cluster.running.append(self)
        return self

    def __exit__(self, *_):
        Cluster.running = [other for other in Cluster.running if other is not self]
        for name in ("client", "http", "redis"):
            if name in vars(self):
                getattr(self, name).close()
        for part in (*self.workers, *self.apis):
            kill(part)

    @property
    def url(self):
        return self.apis[0].url

    @functools.cached_property
    def client(self):
        return self.client_with(self.settings.admin_key)

    @functools.cached_property
    def http(self):
        # It speaks plain HTTP, and reading the certificates takes 50 ms.
        return httpx.Client(base_url=self.url, timeout=70, headers=bearer(self.settings.admin_key), verify=False)

    @functools.cached_property
    def redis(self):
        return redis.Redis.from_url(self.settings.redis_url, decode_responses=True)

    def client_with(self, key, *apis):
        return Stoker([api.url for api in apis or self.apis], key)

    def new_key(self, tenant, role=Role.TENANT):
        async def create():
            async with contextlib.aclosing(Database(self.settings.database_url)) as database:
                return await Keys(database).create(tenant, role)

        return asyncio.run(create())

    def environment(self, **changes):
        given = self._given | changes
        values = {f"STOKER_{k.upper()}": v if isinstance(v, str) else json.dumps(v) for k, v in given.items()}
        return os.environ | values | {"PYTHONPATH": str(ROOT)}

    def start_api(self, wait=True, env=None, **changes):
        port = free_port()
        api = self._start(f"api-{len(self.apis)}", ["api", "--port", str(port)], env or {}, changes, WITHOUT_AN_ENGINE)
        api.url = f"http://127.0.0.1:{port}"
        self.apis.append(api)
        if wait:
            api.await_ready(lambda: answers(f"{api.url}/healthz"))
        return api

    def start_worker(self, model=None, wait=True, env=None, **changes):
        port, model = free_port(), model or next(iter(self.settings.models))
        flags = ["worker", "--model", model, "--health-port", str(port)]
        worker = self._start(
            f"worker-{len(self.workers)}", flags, env or {}, changes, self._preload(model, env or {}, changes)
        )
        worker.url = f"http://127.0.0.1:{port}"
        self.workers.append(worker)
        if wait:
            worker.await_ready(lambda: answers(f"{worker.url}/readyz"), 900)
        return worker

    def start(self, apis=1, workers=(None,)):
        """Start several processes side by side. `workers` names each one's model."""
        for _ in range(apis):
            self.start_api(wait=False)
        for model in workers:
            self.start_worker(model, wait=False)
        for part in (*self.apis, *self.workers):
            part.await_ready(functools.partial(answers, f"{part.url}/readyz"), 900)
        # A replica would learn the workers' limits only at its next tick.
        for api in self.apis if workers else ():
            self.http.get(f"{api.url}/v1/models")
        return self

    def worker_of(self, job):
        """The process that is running a job, once one is."""
        worker_id = until(lambda: self.client.get(job).worker)
        pid = until(lambda: {w.id: w.pid for w in self.client.workers()}.get(worker_id))
        return next(worker for worker in self.workers if worker.process.pid == pid)

    def sql(self, statement, *parameters):
        with psycopg.connect(self.settings.database_url, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description is not None else None

    def logs(self):
        return "\n".join(f"--- {path.name}\n{path.read_text()}" for path in sorted(self.folder.glob("*.log")))

    def _preload(self, model, env, changes):
        settings = Settings(**self._given | changes) if "models" in changes else self.settings
        if model not in settings.models or settings.models[model].runs_own_code:
            return WITHOUT_AN_ENGINE
        modules, variables = self._forks or preload_for(settings.models[model], settings)
        # No import reads a bucket's variables, so they need no warm process of their own.
        early = {name: value for name, value in env.items() if not name.startswith("AWS_")}
        return Preload(modules, {name: os.environ.get(name, value) for name, value in variables.items()} | early)

    def _start(self, name, arguments, env, changes, preload):
        # A benchmark's processes are new programs, as are those of a test that sets up another machine or release.
        on_this_machine = all(os.environ.get(name) == value for name, value in _MACHINE.items())
        is_ordinary = on_this_machine and self._program == STOKER and not any(n.startswith(_READ_EARLY) for n in env)
        forks = warm(preload) if is_ordinary and (self._forks or "PYTEST_CURRENT_TEST" in os.environ) else None
        environment = (dict(preload.variables) if forks else {}) | self.environment(**changes) | env
        log_file = self.folder / f"{name}.log"
        part = ForkedPart(name, [*self._program, *arguments], reaper(), log_file, env=environment, cwd=self.folder)
        part.forks = forks
        part.start()
        return part


_probe = httpx.Client(timeout=2, headers={"Connection": "close"})


def answers(url):
    try:
        return _probe.get(url).status_code == 200
    except httpx.TransportError:
        return False

"""A real PgBouncer in transaction mode, on loopback, in front of a test's Postgres."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict

from stoker_cli.stack.part import Part
from stoker_cli.stack.servers import _unprivileged, free_port
from tests.support.cluster import reaper


class PgBouncer(Part):
    def __init__(self, folder, postgres_url, pool_size):
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "These tests need PgBouncer: make pgbouncer"
        server, self.port = conninfo_to_dict(postgres_url), free_port()
        self._url, self._server_port = postgres_url, server["port"]
        (folder / "users.txt").write_text(f'"{server["user"]}" "{server["password"]}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server['port']}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = users.txt\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\n"
            # Each statement then goes to another server session than the last.
            "server_round_robin = 1\n"
        )
        command = [program, "pgbouncer.ini"]
        super().__init__("PgBouncer", command, reaper(), folder / "pgbouncer.log", cwd=folder, **_unprivileged())

    def url_for(self, database_url):
        return database_url.replace(f":{self._server_port}/", f":{self.port}/")

    def answers(self):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url_for(self._url)):
            return True
        return False


@contextlib.contextmanager
def running_pgbouncer(postgres_url, pool_size=4):
    # PgBouncer refuses to run as root, and its user cannot enter pytest's folders.
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        pooler = PgBouncer(folder, postgres_url, pool_size)
        pooler.start()
        try:
            pooler.await_ready(pooler.answers)
            yield pooler
        finally:
            pooler.stop()

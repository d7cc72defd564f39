"""Counts statements where they run, in Postgres's own log."""

import re
from pathlib import Path

import psutil
import psycopg


def data_folder(servers):
    return Path(psutil.Process(servers.postgres.process.pid).cwd())


class StatementLog:
    """For the connections to this database that are opened from now on."""

    def __init__(self, servers, database_url):
        self._path = data_folder(servers).with_suffix(".log")
        with psycopg.connect(servers.postgres.url, autocommit=True) as connection:
            connection.execute(f"ALTER DATABASE {database_url.rpartition('/')[2]} SET log_statement = 'all'")

    def count(self):
        return len(re.findall(rb"LOG:  (?:statement|execute)", self._path.read_bytes()))

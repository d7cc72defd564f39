"""Whether Postgres and Redis answer, or can be had for `stoker up`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import psycopg
import redis

from stoker_cli.stack import programs
from stoker_schemas.config import Settings
from stoker_schemas.config_loader import ConfigError
from stoker_store.redis.url import RedisUrl
from stoker_workers.checks.check import Check

_TIMEOUT_SECONDS = 5


def check_servers(settings: Settings) -> list[Check]:
    database_url, redis_url = settings.database_url, settings.redis_url
    return [
        _postgres(database_url) if database_url else _own("postgres", programs.postgres_folder),
        _redis(redis_url) if redis_url else _own("redis", programs.redis_server),
    ]


def _own(name: str, find: Callable[[], Path]) -> Check:
    try:
        return Check(name, f"`stoker up` runs its own, from {find()}.")
    except ConfigError as error:
        return Check(name, "`stoker up` has none to run.", str(error))


def _postgres(url: str) -> Check:
    try:
        with psycopg.connect(url.replace("+psycopg", "", 1), connect_timeout=_TIMEOUT_SECONDS) as connection:
            major = connection.info.server_version // 10_000
    except psycopg.OperationalError as error:
        cause = str(error).strip().partition("\n")[0]
        return Check("postgres", f"It does not answer: {cause}.", "Start it, or correct database_url.")
    except psycopg.Error:
        # The library's message would quote the URL, password and all.
        return Check("postgres", "Its URL cannot be read.", "Correct database_url, and escape its password.")
    too_old = major < programs.OLDEST_POSTGRES
    return Check(
        "postgres", f"PostgreSQL {major} answers.", f"Use {programs.OLDEST_POSTGRES} or later." if too_old else None
    )


def _redis(url: str) -> Check:
    one_try: dict[str, Any] = {
        "socket_timeout": _TIMEOUT_SECONDS,
        "socket_connect_timeout": _TIMEOUT_SECONDS,
        "retry": None,
    }
    try:
        parsed = RedisUrl.parse(url)
        with redis.Redis(ssl=bool(parsed.tls), protocol=2, **parsed.arguments | one_try) as client:
            info = client.info()
    except redis.RedisError as error:
        return Check("redis", f"It does not answer: {parsed.explain(error)}.", "Start it, or correct redis_url.")
    except ConfigError as error:
        return Check("redis", str(error), "Correct redis_url.")
    if info.get("cluster_enabled"):
        return Check("redis", "It is a cluster.", "Use a single Redis server.")
    return Check("redis", f"Redis {info.get('redis_version')} answers.")

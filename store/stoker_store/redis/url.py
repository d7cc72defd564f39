"""Reads `redis_url`, once, for Stoker's own client and for Celery's."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from redis.connection import parse_url

from stoker_schemas.base import suggestion
from stoker_schemas.config_loader import ConfigError

_TUNING = (
    "client_name",
    "health_check_interval",
    "max_connections",
    "retry_on_timeout",
    "socket_connect_timeout",
    "socket_keepalive",
    "socket_timeout",
)
_TLS_FILES = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
_TLS = (
    *_TLS_FILES,
    "ssl_ca_data",
    "ssl_cert_reqs",
    "ssl_check_hostname",
    "ssl_ciphers",
    "ssl_exclude_verify_flags",
    "ssl_include_verify_flags",
    "ssl_min_version",
    "ssl_password",
)
_KNOWN = ("db", "username", "password", "protocol", *_TUNING, *_TLS)


@dataclass(frozen=True, repr=False)
class RedisUrl:
    host: str
    port: int
    db: int
    username: str | None
    password: str | None
    tuning: dict[str, Any]
    """Options that redis-py and Celery's transport know by the same names."""
    tls: dict[str, Any]
    """Empty for a plain connection."""

    @classmethod
    def parse(cls, url: str) -> "RedisUrl":
        options = _options(url)
        tls = {name: options[name] for name in _TLS if name in options}
        if url.startswith("rediss://"):
            tls = _verifying(tls)
        elif tls:
            raise ConfigError(f"redis_url: {next(iter(tls))} needs TLS. Start the URL with rediss://.")
        if options.get("protocol", 2) != 2:
            raise ConfigError("redis_url: protocol must be 2, which every Redis speaks.")
        return cls(
            host=options.get("host", "localhost"),
            port=options.get("port", 6379),
            db=options.get("db", 0),
            username=options.get("username"),
            password=options.get("password"),
            tuning={"socket_keepalive": True} | {name: options[name] for name in _TUNING if name in options},
            tls=tls,
        )

    @property
    def arguments(self) -> dict[str, Any]:
        """For one of redis-py's connection pools."""
        server = {"host": self.host, "port": self.port, "db": self.db}
        return server | {"username": self.username, "password": self.password} | self.tuning | self.tls

    def explain(self, error: BaseException) -> str:
        """An error's own message. Redis quotes the arguments of a command that it does not know, AUTH included."""
        message = str(error).rstrip(".") or ("No answer in time" if isinstance(error, TimeoutError) else repr(error))
        if code := getattr(error, "status_code", None):
            message = message if message.startswith(code) else f"{code} {message}"
        return message.replace(self.password, "...") if self.password else message


def _options(url: str) -> dict[str, Any]:
    # No message quotes a value: with a password that is not escaped, any of them could be a part of it.
    unreadable = "redis_url cannot be read. Check its port and its options' values, and escape its password."
    try:
        parts = urlsplit(url)
        options: dict[str, Any] = parse_url(url)
    except ValueError as error:
        cause = str(error)
        raise ConfigError(f"redis_url: {cause}" if cause.startswith("Invalid value for") else unreadable) from None
    if "@" in parts.path + parts.fragment or ("@" in parts.query and "@" not in parts.netloc):
        raise ConfigError(unreadable)
    if parts.path.strip("/") and not parts.path.strip("/").isdecimal():
        raise ConfigError("redis_url: Its path must be the number of a database, such as /0.")
    for pair in filter(None, parts.query.split("&")):
        if (name := pair.partition("=")[0]) not in _KNOWN:
            raise ConfigError(f"redis_url: Unknown option {name!r}.{suggestion(name, _KNOWN)}")
    return options


def _verifying(tls: dict[str, Any]) -> dict[str, Any]:
    """Spell out the checks, since Celery's own default is to make none."""
    for name in _TLS_FILES:
        if name in tls and not Path(tls[name]).exists():
            raise ConfigError(f"redis_url: {name} names {tls[name]}, which does not exist.")
    # Celery's documents write CERT_REQUIRED, and redis-py's write required.
    required = tls.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if required not in ("required", "optional", "none"):
        raise ConfigError("redis_url: ssl_cert_reqs must be required, optional or none.")
    check_hostname = required != "none" and tls.get("ssl_check_hostname", True)
    return tls | {"ssl_cert_reqs": required, "ssl_check_hostname": check_hostname}

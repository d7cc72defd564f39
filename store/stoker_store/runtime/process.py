"""What every server process sets up for itself."""

import contextlib
import errno
import resource
import socket

from stoker_schemas.config_loader import ConfigError


def raise_file_limit() -> None:
    """The usual soft limit of 1,024 open files is far below `limits.max_sockets`."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def listen(host: str, port: int, flag: str = "--port") -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ConfigError(f"Port {port} on {host} is taken. Free it, or choose another with {flag}.") from None
        raise ConfigError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None

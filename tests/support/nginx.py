"""A real nginx on loopback, in front of a test's own servers."""

import contextlib
import os
import socket
from typing import NamedTuple

from stoker_cli.stack.part import Part
from stoker_cli.stack.servers import free_port
from stoker_workers.conda import installed
from tests.support.cluster import reaper
from tests.support.examples import blocks

_TEMPORARY = ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")


class Served(NamedTuple):
    status: int
    upstream: str


class Nginx:
    """Use as a context manager. `http` is the inside of the `http` block, where `listen 80` stands for its port."""

    def __init__(self, folder, http, port=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._access_log = folder / "access.log"
        temporary = "".join(f"{name}_temp_path {folder / name};" for name in _TEMPORARY)
        # One process, which stays this user. Root's nginx would still look for a group `nobody`, which Debian lacks.
        user = "user root;" if os.geteuid() == 0 else ""
        (config := folder / "nginx.conf").write_text(f"""
            {user} daemon off; master_process off; pid {folder / "nginx.pid"}; error_log stderr;
            events {{ worker_connections 1024; }}
            http {{
                {temporary}
                log_format served "$status $upstream_addr";
                access_log {self._access_log} served;
                {http.replace("listen 80;", f"listen 127.0.0.1:{self.port};")}
            }}
        """)
        command = [installed("nginx", 1) / "nginx", "-e", "stderr", "-c", config]
        self._part = Part("nginx", command, reaper(), folder / "nginx.log")

    def __enter__(self):
        self._part.start()
        self._part.await_ready(self._listens)
        return self

    def __exit__(self, *_):
        self._part.stop()

    def served(self):
        """Each request that has ended."""
        lines = [line.split(" ", 1) for line in self._access_log.read_text().splitlines()]
        return [Served(int(status), upstream) for status, upstream in lines]

    def _listens(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False


def plain(*apis, directives=""):
    """A bare `proxy_pass`, which takes these replicas in turn."""
    servers = "".join(f"server {_address(api)} max_fails=0;" for api in apis)
    # nginx sends this name as `Host`, so it must be one that a keyless API takes for loopback.
    location = f"location / {{ proxy_pass http://localhost; {directives} }}"
    return f"upstream localhost {{ {servers} }} server {{ listen 80; {location} }}"


def as_documented(first, second):
    """The config of docs/proxy.md, which serves two replicas under `/stoker`."""
    (config,) = blocks("docs/proxy.md", "nginx")
    return config.replace("127.0.0.1:8000;", f"{_address(first)};").replace("127.0.0.1:8001;", f"{_address(second)};")


def _address(api):
    return api.url.removeprefix("http://")

"""Serves the app."""

import gc
import logging
import socket
import sys

import uvicorn
from fastapi import FastAPI

from stoker_api.app import create_app
from stoker_api.auth.listening import require_keys_beyond_loopback
from stoker_api.http.connections import protocols
from stoker_api.state import PING_SECONDS, AppState
from stoker_schemas.config import Settings
from stoker_store.redis.url import RedisUrl
from stoker_store.runtime.process import listen, raise_file_limit
from stoker_store.store import required_url

log = logging.getLogger(__name__)

_MAX_OP_BYTES = 4096


def serve(settings: Settings) -> None:
    require_keys_beyond_loopback(settings)
    required_url(settings, "database_url")
    RedisUrl.parse(required_url(settings, "redis_url"))
    raise_file_limit()
    app = create_app(settings)
    http, websocket = protocols(settings.limits.max_stall_seconds)
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=4096,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
        http=http,
        ws=websocket,
        ws_max_size=_MAX_OP_BYTES,
        ws_ping_interval=2 * PING_SECONDS,
        ws_ping_timeout=60,
        # Compression would cost each socket 300 KB.
        ws_per_message_deflate=False,
    )
    with listen(settings.host, settings.port) as listener:
        log.info("The API listens on %s, port %d", settings.host, settings.port)
        # Start-up objects live for ever, so the collector need not look at them again.
        gc.freeze()
        # Beside a thread that validates, the event loop waits this long for the GIL after each system call.
        sys.setswitchinterval(0.0005)
        _Server(config, app).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, app: FastAPI) -> None:
        super().__init__(config)
        self._app = app

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Streams would never end by themselves.
        state: AppState = self._app.state.stoker
        state.close_streams()
        await super().shutdown(sockets)

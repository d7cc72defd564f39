"""A worker's probes: `/healthz` while it runs, and any other path once its model is warm."""

import contextlib
import socket
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from stoker_schemas.codec import dumps
from stoker_store.fleet import WorkerRow


@contextlib.contextmanager
def serving_health(listener: socket.socket, me: WorkerRow) -> Iterator[None]:
    """It leaves no thread behind, and the listener open, so that the process can fork and serve again."""

    class Probe(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            self.send_response(200 if self.path == "/healthz" or me.state == "ready" else 503)
            self.send_header("Content-Type", "application/json")
            # A probe that has timed out is gone.
            with contextlib.suppress(ConnectionError):
                self.end_headers()
                self.wfile.write(dumps({"status": me.state}).encode())

        def log_message(self, *_: object) -> None:
            return

    server = ThreadingHTTPServer(listener.getsockname()[:2], Probe, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    thread = threading.Thread(target=server.serve_forever, name="health", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.shutdown()
        thread.join()

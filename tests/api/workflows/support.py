"""A web server on loopback for jobs to fetch from, and short ways to write steps."""

import contextlib
import gzip
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from pydantic import BaseModel

from stoker import result_of
from stoker_workers.custom import CustomModel
from tests.support.scripted import script

SECRET = "whsec_" + "c2VjcmV0" * 4
TEXT = "/outputs/0/text"


def step(job_input=None, **options):
    return {"kind": "generation", "input": job_input or script(), **options}


def held(gate, **plan):
    """An input whose job runs until the file exists."""
    return script(after=str(gate), **plan)


def echo(parent, path=TEXT):
    return {"prompt": result_of(parent, path), "max_new_tokens": 1}


class Files(BaseModel):
    files: list[Path]


class Texts(BaseModel):
    texts: list[str]


class Reader(CustomModel):
    def run(self, input: Files, context) -> Texts:
        return Texts(texts=[file.read_text() for file in input.files])


class Site(ThreadingHTTPServer):
    """The query chooses the answer: `status` for the first `times`, `to`, `size`, `unsized`, `gzip`, `stall`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.asked, self.closing = f"http://127.0.0.1:{self.server_port}", Counter(), threading.Event()
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.05}).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        query = {name: value for name, [value] in parse_qs(address.query).items()}
        self.server.asked[address.path] += 1
        count = self.server.asked[address.path]
        body = b"x" * int(query["size"]) if "size" in query else f"{address.path} {count}".encode()
        self.send_response(int(query.get("status", 200)) if count <= int(query.get("times", count)) else 200)
        if "to" in query:
            self.send_header("Location", query["to"])
        if "gzip" in query:
            body = gzip.compress(body)
            self.send_header("Content-Encoding", "gzip")
        if "unsized" not in query:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if "stall" in query:
            self.server.closing.wait(30)
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body)

    def log_message(self, *_):
        return

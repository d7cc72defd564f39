"""What the fault tests share."""

import contextlib
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.cluster import family, revive, send
from tests.support.events import check_stream, folded, rewinds, text_of
from tests.support.scripted import script
from tests.support.waiting import until

QUICK = {"lease_seconds": 2, "checkpoint_seconds": 0.3}


def long_script(tokens=300, **plan):
    return script(tokens, step=0.01, signed=True, **plan)


def reasons(job):
    return [attempt.reason for attempt in job.attempts]


def numbers(job):
    """The tokens of a signed text, without their signatures."""
    return [int(token.partition("@")[0]) for token in job.text.split()]


class Subscriber:
    """Follows a job in the background, as a client would."""

    def __init__(self, client, job):
        self.events = []
        pool = ThreadPoolExecutor(1)
        self._done = pool.submit(lambda: [self.events.append(event) for event in client.stream(job)])
        pool.shutdown(wait=False)

    @property
    def text(self):
        return text_of(folded(self.events[:]))

    def await_more(self, characters=40):
        wanted = len(self.text) + characters
        until(lambda: len(self.text) >= wanted)
        return self.text

    def finish(self, taken_back=0, seconds=90):
        """The job, once its stream has ended and kept its contract."""
        self._done.result(seconds)
        assert rewinds(self.events) == taken_back
        return check_stream(self.events)


@contextlib.contextmanager
def slowed(process):
    """It runs for a tenth of the time, so that a test can act in the middle of its work."""
    over = threading.Event()

    def throttle():
        while not over.wait(0.01):
            send([process], signal.SIGSTOP)
            over.wait(0.09)
            send([process], signal.SIGCONT)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(throttle)
        try:
            yield
        finally:
            over.set()


@contextlib.contextmanager
def down(server):
    """SIGKILL a server, and start it again afterwards."""
    send(family(server), 9)
    server.process.wait()
    try:
        yield
    finally:
        revive(server)


class Direction:
    """One way along a cable, which all of its connections share."""

    def __init__(self):
        self.open = threading.Event()
        self.open.set()
        self.bytes_per_second = None
        self.carried = 0
        self._turn = threading.Lock()

    def carry(self, size):
        self.open.wait()
        if rate := self.bytes_per_second:
            with self._turn:
                time.sleep(size / rate)
        self.carried += size


class Cable:
    """A TCP relay to one of our servers. Once cut it holds back all traffic, as a broken network does.

    Clear `whole` to cut it, or the `open` of `to_server` or `from_server` to cut one way.
    """

    def __init__(self, url):
        head, _, tail = url.rpartition(":")
        port, _, path = tail.partition("/")
        self._listener, self._port = socket.create_server(("127.0.0.1", 0)), int(port)
        self.url = f"{head}:{self._listener.getsockname()[1]}/{path}"
        self.whole = threading.Event()
        self.whole.set()
        self.to_server, self.from_server = Direction(), Direction()
        threading.Thread(target=self._accept, daemon=True).start()

    def limit(self, bytes_per_second):
        self.to_server.bytes_per_second = self.from_server.bytes_per_second = bytes_per_second

    def close(self):
        """Take no more connections."""
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self._connect(self._listener.accept()[0])

    def _connect(self, near):
        try:
            far = socket.create_connection(("127.0.0.1", self._port))
        except OSError:
            near.close()
            return
        for source, target, direction in ((near, far, self.to_server), (far, near, self.from_server)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._carry, args=(source, target, direction), daemon=True).start()

    def _carry(self, source, target, direction):
        with contextlib.suppress(OSError):
            while (data := source.recv(65_536)) and self.whole.wait():
                direction.carry(len(data))
                target.sendall(data)
        # Also after a reset, or the other end would never learn of it.
        with contextlib.suppress(OSError), source:
            target.shutdown(socket.SHUT_RDWR)

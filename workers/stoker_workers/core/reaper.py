"""Ends a process's descendants once it is gone, even if SIGKILL took it.

The reaper waits on a pipe that only its parent holds. Descendants are known by a variable that they inherit.
"""

import contextlib
import os
import secrets
import signal
import subprocess
import sys

import psutil


class Reaper:
    def __init__(self) -> None:
        mark = f"STOKER_CHILD_OF_{secrets.token_hex(8).upper()}"
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, mark], stdin=subprocess.PIPE, start_new_session=True, text=True
        )
        # Without SPT_NOENV, vLLM's process titles overwrite the environment that others can see.
        os.environ.update({mark: "1", "SPT_NOENV": "1"})

    def adopt(self, pid: int, stop_signal: int) -> None:
        """For a child that hides its environment, or should get to stop in good order."""
        assert self._process.stdin
        with contextlib.suppress(psutil.Error, OSError):
            print(pid, psutil.Process(pid).create_time(), int(stop_signal), file=self._process.stdin, flush=True)


def _reap(mark: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    adopted = []
    for pid, created, stop_signal in [line.split() for line in sys.stdin]:
        with contextlib.suppress(psutil.Error):
            if abs((process := psutil.Process(int(pid))).create_time() - float(created)) < 2:
                adopted.append(process)
                process.send_signal(int(stop_signal))
                process.resume()
    _kill(psutil.wait_procs(adopted, timeout=3)[1])
    # A second look finds what was being started during the first.
    for _ in range(2):
        _kill([p for p in psutil.process_iter(["environ"]) if mark in (p.info["environ"] or ())])


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    _reap(sys.argv[1])

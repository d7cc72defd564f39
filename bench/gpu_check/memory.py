"""Each worker's peak memory on the card, as NVML sees it, beside its budget."""

import contextlib
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pynvml

from bench.gpu_check.results import Row

_GIB = 2**30
_SAMPLE_SECONDS = 0.05
_LIST_WORKERS_SECONDS = 1


class Meter:
    """Make it before the workers start: what the card holds then is not theirs."""

    def __init__(self, uuid):
        pynvml.nvmlInit()
        self._card = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        self._used_before = pynvml.nvmlDeviceGetMemoryInfo(self._card).used
        self._stopped = threading.Event()
        self.worker_peaks = {}
        """Bytes, by model."""
        self.card_peak = 0

    def start(self, client):
        self._watching = ThreadPoolExecutor(1).submit(self._watch, client)

    def stop(self):
        """Raises whatever cut the sampling short."""
        self._stopped.set()
        self._watching.result()

    def sample(self, models_by_pid):
        used = pynvml.nvmlDeviceGetMemoryInfo(self._card).used
        self.card_peak = max(self.card_peak, used - self._used_before)
        totals = Counter()
        # Some drivers and containers list no processes, or list them without their memory.
        with contextlib.suppress(pynvml.NVMLError):
            for process in pynvml.nvmlDeviceGetComputeRunningProcesses(self._card):
                if process.pid in models_by_pid and process.usedGpuMemory:
                    totals[models_by_pid[process.pid]] += process.usedGpuMemory
        for model, total in totals.items():
            self.worker_peaks[model] = max(total, self.worker_peaks.get(model, 0))

    def _watch(self, client):
        while not self._stopped.is_set():
            owners = models_by_pid(client.workers())
            list_again_at = time.monotonic() + _LIST_WORKERS_SECONDS
            while time.monotonic() < list_again_at:
                self.sample(owners)
                time.sleep(_SAMPLE_SECONDS)


def models_by_pid(workers):
    """A worker's memory is in its own process, as Whisper's side model is, and in its engine's."""
    owners = {}
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            parent = psutil.Process(worker.pid)
            owners |= {process.pid: worker.model for process in (parent, *parent.children(recursive=True))}
    return owners


def rows(worker_peaks, card_peak, budgets):
    """`budgets` is the `models` of doctor's report."""
    # On a small card, the image model runs on the CPU.
    budgets = [budget for budget in budgets if budget["gpus"]]
    found = []
    for budget in budgets:
        name = f"Peak memory of `{budget['model']}`"
        target = f"At most {budget['budget_gib']:.2f} GiB"
        if peak := worker_peaks.get(budget["model"]):
            figure = f"{peak / _GIB:.2f} GiB, for an estimated need of {budget['need_gib']:.2f}"
            found.append(Row(name, figure, target, passed=peak / _GIB <= budget["budget_gib"]))
        else:
            # In a container, NVML gives the host's process ids.
            found.append(Row(name, "NVML lists none of its processes", target, passed=None))
    total = sum(budget["budget_gib"] for budget in budgets)
    within = 0 < card_peak / _GIB <= total
    found.append(Row("Peak memory of all pools", f"{card_peak / _GIB:.2f} GiB", f"At most {total:.2f} GiB", within))
    return found

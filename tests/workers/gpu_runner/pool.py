"""One model's worker, with the journal of its engine."""

from concurrent.futures import ThreadPoolExecutor

from stoker_schemas.config import Settings
from stoker_schemas.hardware import gpus
from stoker_schemas.model_config import ModelConfig
from stoker_workers.core.preload import preload_for
from stoker_workers.forking.preload import Preload
from tests.support.cluster import kill, warm
from tests.support.events import check_stream, rewinds
from tests.support.waiting import until
from tests.workers.gpu_runner.journal import Journal, includes

# On a card, Triton would multiply float32 matrices with ten bits of mantissa.
FULL_PRECISION = {"TRITON_F32_DEFAULT": "ieee"}
# A card also runs the model in the engine's own process.
_ONE_PROCESS = {"OMP_NUM_THREADS": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}


def interpreter_preload():
    """What workers are to be forked from, unless there is a real card."""
    if gpus():
        return None
    modules, variables = preload_for(ModelConfig(source="/text"), Settings())
    preload = Preload(("tests.workers.gpu_runner.preload", *modules), variables | _ONE_PROCESS | FULL_PRECISION)
    warm(preload)
    return preload


def probed(journal_folder):
    """An `engine` table for a tiny model, with the probe in it."""
    journal_folder.mkdir(parents=True)
    return {
        "dtype": "float32",
        "block_size": 32,
        "kv_cache_memory_bytes": 2**26,
        "worker_extension_cls": "tests.workers.gpu_runner.probe.Probe",
        "additional_config": {"journal": str(journal_folder)},
    }


class Pool:
    """Use as a context manager."""

    def __init__(self, cluster, model):
        self.cluster, self.client, self.model = cluster, cluster.client, model
        self._task = cluster.settings.models[model].task
        self.settings = cluster.settings.models[model].engine
        self.journal = Journal(self.settings["additional_config"]["journal"])

    def __enter__(self):
        self.start_worker()
        return self

    def __exit__(self, *_):
        self.client.cancel_many(all=True)
        self.kill_worker()

    def kill_worker(self):
        kill(self._worker)

    def start_worker(self):
        self._worker = self.cluster.start_worker(self.model, env=FULL_PRECISION)

    def submit(self, inputs):
        """In order, each once the one before has reached the engine."""
        return {name: self._submit(options) for name, options in inputs.items()}

    def run_together(self, inputs):
        """The finished jobs. The engine waits for all of them, so that they share its steps on any hardware."""
        with self.journal.held():
            jobs = self.submit(inputs)
        return {name: self.finished(job) for name, job in jobs.items()}

    def finished(self, job):
        with ThreadPoolExecutor(1) as thread:
            reading = thread.submit(list, self.client.stream(job))
            try:
                until(lambda: reading.done() or not self._worker.alive, 300)
                assert self._worker.alive, self.cluster.logs()[-6000:]
            except BaseException:
                # Or the stream would never end.
                self.client.cancel_many(all=True)
                raise
        events = reading.result()
        job = check_stream(events)
        assert job.status == "succeeded", job.error
        assert job.kind != "generation" or not rewinds(events)
        return job

    def steps_with(self, job):
        return [step for step in self.journal.steps() if includes(step.requests, job)]

    def gauges(self):
        return [worker for worker in self.client.workers() if worker.model == self.model][-1].engine

    def _submit(self, options):
        kind = self._task if self._task != "text" else "beam" if "num_beams" in options else "generation"
        arrived = len(self.journal.arrivals())
        job = self.client.submit(kind, options, model=self.model)
        expected = arrived + options.get("n", 1)
        until(lambda: len(self.journal.arrivals()) >= expected, message=f"not in the engine: {options}")
        return job

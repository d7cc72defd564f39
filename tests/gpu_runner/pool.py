"""One model's worker, with the journal of its engine."""

from concurrent.futures import ThreadPoolExecutor

from tests.gpu_runner.journal import Journal, includes
from tests.support.cluster import kill
from tests.support.events import check_stream, rewinds
from tests.support.waiting import until

BLOCK_TOKENS = 32


def probed(journal_folder, **engine):
    """An `engine` table for a tiny model, with the probe in it."""
    journal_folder.mkdir(parents=True)
    return {
        "dtype": "float32",
        "block_size": BLOCK_TOKENS,
        "kv_cache_memory_bytes": 2**26,
        "worker_extension_cls": "tests.gpu_runner.probe.Probe",
        "additional_config": {"journal": str(journal_folder)},
    } | engine


class Pool:
    """Use as a context manager."""

    def __init__(self, cluster, model):
        self.cluster, self.client, self.model = cluster, cluster.client, model
        self.settings = cluster.settings.models[model].engine
        self.journal = Journal(self.settings["additional_config"]["journal"])

    def __enter__(self):
        self._worker = self.cluster.start_worker(self.model)
        return self

    def __exit__(self, *_):
        self.client.cancel_many(all=True)
        kill(self._worker)

    def kill_worker(self):
        kill(self._worker)

    def start_worker(self):
        self._worker = self.cluster.start_worker(self.model)

    def submit(self, inputs):
        """In order, each once the one before has reached the engine. An input with `num_beams` is a beam job."""
        jobs = {}
        for name, options in inputs.items():
            kind = "beam" if "num_beams" in options else "generation"
            job = jobs[name] = self.client.submit(kind, options, model=self.model)
            until(lambda job=job: includes(self.journal.arrivals(), job), 60, f"{name} did not reach the engine")
        return jobs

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

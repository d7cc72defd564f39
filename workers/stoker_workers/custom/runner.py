"""Runs the operator's class as jobs."""

import asyncio
import copy
import shutil
import time
from pathlib import Path

from stoker_schemas.codec import Json, dumps
from stoker_schemas.facts import ModelFacts, ModelLimits
from stoker_schemas.input_schema import input_schema_of
from stoker_schemas.kinds import RESULT_FILES
from stoker_workers.custom import schemas
from stoker_workers.custom.context import Context, Reporter
from stoker_workers.custom.inputs import build_input, fetch_files
from stoker_workers.custom.loading import find_class, revision_of, signature_of
from stoker_workers.custom.outputs import read_output, save_files
from stoker_workers.custom.scratch import claim_folder
from stoker_workers.custom.threads import ModelThreads, in_background, showing_life
from stoker_workers.runner import EngineDead, Runner, Setup, Work


class CustomRunner(Runner):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._threads = ModelThreads(setup.config.slots)
        self._slots = asyncio.Semaphore(setup.config.slots)
        self._stopping: dict[asyncio.Task[Json], float] = {}
        """Jobs that have been stopped, and whose code still runs, each with the time of its stop."""

    async def load(self) -> ModelFacts:
        self._folder = await asyncio.to_thread(claim_folder)
        self.setup.say(f"importing {self.setup.config.source}")
        facts: ModelFacts = await self._threads.call(self._import)
        self.setup.say(f"loading {self.setup.config.source}")
        await self._threads.call(self._model.load)
        return facts

    async def run(self, work: Work) -> None:
        # A thread cannot be stopped. So a job ends when it is told to, and its task keeps the slot until `run` returns.
        reporter = Reporter(work)
        if work.checkpoint is None:
            # Clients count on a `progress` in every event, also from a class that reports none.
            reporter.progress({"done": 0, "total": None, "unit": "steps"})
        task = asyncio.create_task(self._run_in_slot(work, reporter))
        try:
            update = await asyncio.shield(task)
        finally:
            reporter.close()
            if task.cancel():
                self._stopping[task] = time.monotonic()
                task.add_done_callback(self._stopping.pop)
        work.report(update)

    def check(self) -> dict[str, float]:
        limit = self.setup.config.stall_seconds
        if any(time.monotonic() - stopped_at > limit for stopped_at in self._stopping.values()):
            raise EngineDead(f"The model was still running a job {limit:g} s after it was stopped (stall_seconds).")
        return {"stopping": len(self._stopping)}

    async def close(self) -> None:
        await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)

    def _import(self) -> ModelFacts:
        config = self.setup.config
        model_class = find_class(config)
        self._signature = signature_of(model_class)
        input_schema = dumps(schemas.input_schema(self._signature.input))
        result_schema = dumps(schemas.result_schema(self._signature.output))
        self._input_schema = input_schema_of(input_schema)
        self._model = model_class()
        self._model.settings = copy.deepcopy(config.engine)
        return ModelFacts(
            revision=config.revision or revision_of(model_class),
            limits=ModelLimits(input_schema=input_schema, result_schema=result_schema),
        )

    async def _run_in_slot(self, work: Work, reporter: Reporter) -> Json:
        # The wait is for a stopped job's code, which `check` puts a limit on.
        await showing_life(work, self._slots.acquire())
        folder = self._folder / work.id
        try:
            return await self._run_in_folder(work, reporter, folder)
        finally:
            self._slots.release()
            await in_background(work, lambda: shutil.rmtree(folder, ignore_errors=True))

    async def _run_in_folder(self, work: Work, reporter: Reporter, folder: Path) -> Json:
        """Returns the job's last update."""
        context = Context(reporter, folder / "scratch", copy.deepcopy((work.checkpoint or {}).get("state")))
        context.folder.mkdir(parents=True)
        # The API may have had no schema, or an older one.
        checked = await in_background(work, self._input_schema.check, work.input.stored())
        local = await fetch_files(work, checked.files, folder / "inputs")
        built = await self._threads.call(build_input, self._signature.input, checked, local)
        returned = await self._threads.call(self._model.run, built, context)
        output = await self._threads.call(read_output, self._signature.output, returned)
        # In one update, so that no reader has the result without knowing which of its values are files.
        return {RESULT_FILES: [list(place) for place in output.files], "result": await save_files(work, output)}
